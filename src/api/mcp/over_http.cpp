#include "api/mcp/over_http.hpp"

#include "api/call.hpp"
#include "api/mcp/protocol.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"

namespace cubby::api::mcp {
namespace {

std::string plain_header(const http::Head& head, std::string_view name) {
  constexpr std::string_view kStart = "=?base64?";
  constexpr std::string_view kEnd = "?=";
  std::string value = head.get(name);
  if (!value.starts_with(kStart) || !value.ends_with(kEnd) || value.size() < kStart.size() + kEnd.size())
    return value;
  return base64_decode(value.substr(kStart.size(), value.size() - kStart.size() - kEnd.size())).value_or("");
}

// A proxy may have acted on the headers, so they must say what the body does.
std::optional<Answer> check_headers(const http::Head& head, const Message& message) {
  const std::string revision = head.get("mcp-protocol-version");
  if (message.refusal || message.id.is_null()) return message.refusal;
  if (message.revision.empty()) {
    if (revision.empty() || has_handshake(revision)) return std::nullopt;
    return message.refuse(Fault::bad_parameters,
                          "with that MCP-Protocol-Version, the request must have its revision in _meta");
  }
  const nlohmann::json& parameters = message.parameters.raw();
  const bool names_agree = message.method != "tools/call" ||
                           (head.count("mcp-name") > 0 &&
                            parameters.value("name", nlohmann::json()) == plain_header(head, "mcp-name"));
  if (revision == message.revision && head.get("mcp-method") == message.method && names_agree)
    return std::nullopt;
  return message.refuse(Fault::header_mismatch,
                        "MCP-Protocol-Version, Mcp-Method and Mcp-Name must agree with the body");
}

// A session is only a name, which keeps two clients' ids apart.
std::string name_of_call(const std::string& owner, const std::string& session, const nlohmann::json& id) {
  return fmt::format("{}\n{}\n{}", owner, session, id.dump());
}

}  // namespace

void OverHttp::cancel(const std::string& call) {
  const auto [first, last] = calls_.equal_range(call);
  for (auto at = first; at != last; ++at) at->second->cancel();
}

Task<> OverHttp::serve(http::Exchange& exchange, std::string owner) {
  const http::Head& head = exchange.head();
  if (head.method != "POST") {
    exchange.add_header("Allow", "POST");
    co_return co_await exchange.respond(405, "", "");
  }
  const std::string body = co_await exchange.read_all(kMaxJsonSize);
  Message message = Message::parse(body);
  message.refusal = check_headers(head, message);
  const std::string session = head.get("mcp-session-id");
  if (message.method == "initialize" && message.revision.empty())
    exchange.add_header("Mcp-Session-Id", random_hex(32));
  if (const nlohmann::json& given = message.parameters.raw();
      message.method == "notifications/cancelled" && given.contains("requestId")) {
    const std::string call = name_of_call(owner, session, given["requestId"]);
    cancel(call);
    if (tell_) co_await tell_(call);
  }

  Caller caller{.engine = engine_, .owner = owner};
  const auto place = calls_.emplace(name_of_call(owner, session, message.id), &caller);
  const Rollback leave{[&] { calls_.erase(place); }};
  const auto watch = exchange.on_hang_up([&] { caller.cancel(); });
  Answer given = co_await answer(caller, std::move(message));
  const std::string type = given.text.empty() ? "" : kJson;
  co_await exchange.respond(given.status, type, std::move(given.text));
}

}  // namespace cubby::api::mcp
