// MCP's messages, whichever way they travel. It keeps nothing between them, so it serves the revisions that
// have a handshake and the one that has none alike. A request of the second kind has its revision in _meta.
#pragma once

#include "api/mcp/tools.hpp"

namespace cubby::api::mcp {

enum class Fault : std::int16_t {
  not_json = -32700,
  bad_request = -32600,
  no_method = -32601,
  bad_parameters = -32602,
  header_mismatch = -32020,
  bad_revision = -32022,
};

struct Answer {
  unsigned status = 200;  // over HTTP
  std::string text;       // empty if there is to be none
};

struct Message {
  // It does not throw. What is wrong is in `refusal`.
  static Message parse(std::string_view text);
  Answer refuse(Fault fault, std::string_view why, unsigned status = 400, const Json& data = {}) const;

  Json id;  // null for a notification
  std::string method;
  JsonInput parameters = JsonInput::parse("");
  std::string revision;
  std::optional<Answer> refusal;
};

bool has_handshake(std::string_view revision);
// It may throw a Need.
Task<Answer> answer(Caller& caller, Message message);

}  // namespace cubby::api::mcp
