// One message of `cubby mcp`. The daemon answers it, and may first ask for a step that only this machine can
// do.
#pragma once

#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "cli/output.hpp"

namespace cubby::cli {

class McpExchange {
 public:
  // Throws if the flags are wrong in a way that shows without a daemon.
  explicit McpExchange(Arguments flags);

  // A line, or nothing if the message takes no answer. It changes this process's stdout, and may block
  // SIGTERM.
  std::string answer(const std::string& message) const;

 private:
  void create(const Json& need) const;

  Arguments flags_;
  Json project_;
};

}  // namespace cubby::cli
