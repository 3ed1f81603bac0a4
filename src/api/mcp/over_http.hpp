// MCP's Streamable HTTP. Every answer is one JSON document, and the server starts no stream.
#pragma once

#include "engine/engine.hpp"
#include "http/exchange.hpp"

namespace cubby::api::mcp {

struct Caller;

class OverHttp {
 public:
  explicit OverHttp(engine::Engine& engine) : engine_(engine) {}

  // For a caller who has been identified.
  Task<> serve(http::Exchange& exchange, std::string owner);

 private:
  engine::Engine& engine_;
  // By owner, session and id. A session is only a name, which keeps two clients' ids apart.
  std::multimap<std::tuple<std::string, std::string, std::string>, Caller*> calls_;
};

}  // namespace cubby::api::mcp
