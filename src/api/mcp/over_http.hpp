// MCP's Streamable HTTP. Every answer is one JSON document, and the server starts no stream.
#pragma once

#include "api/json_input.hpp"
#include "engine/engine.hpp"
#include "http/exchange.hpp"

namespace cubby::api::mcp {

struct Caller;

// Of a request from `cubby mcp`, which has a message as a string. Escaping can make that six times as long.
constexpr std::size_t kMaxProjectMessage = 7 * kMaxJsonSize;

class OverHttp {
 public:
  explicit OverHttp(engine::Engine& engine) : engine_(engine) {}

  // For a caller who has been identified.
  Task<> serve(http::Exchange& exchange, std::string owner);
  // A call may be running on another node than its cancellation comes to. `tell` has those call `cancel`.
  void tell_by(std::function<Task<>(std::string call)> tell) { tell_ = std::move(tell); }
  void cancel(const std::string& call);

 private:
  engine::Engine& engine_;
  std::function<Task<>(std::string)> tell_;
  std::multimap<std::string, Caller*> calls_;
};

}  // namespace cubby::api::mcp
