// A sandbox's rules and log, and the ways in to its ports.
#include "api/native/api.hpp"
#include "api/native/network_views.hpp"
#include "api/native/requests.hpp"
#include "api/native/views.hpp"
#include "base/text.hpp"

namespace cubby::api {
namespace {

Task<> allow(Call& call) {
  JsonInput json = co_await call.read_json();
  const engine::SandboxPtr sandbox = call.sandbox();
  sandbox::NetworkSettings more = read_network(json, call);
  if (more.empty()) fail(Errc::invalid_argument, "there is nothing to allow");
  co_await engine::allow(call.engine, sandbox, std::move(more));
  co_await call.reply(200, network_view(sandbox->settings().network));
}

Task<> revoke(Call& call) {
  JsonInput json = co_await call.read_json();
  const engine::SandboxPtr sandbox = call.sandbox();
  json.require("rules");
  std::vector<std::string> rules = json.strings("rules");
  json.expect_no_more();
  co_await sandbox->revoke(std::move(rules));
  co_await call.reply(200, network_view(sandbox->settings().network));
}

Task<> get_log(Call& call) {
  std::vector<std::string> views;
  for (const gateway::Record& record : call.sandbox()->network().log()) views.push_back(record_view(record));
  co_await call.reply(200, array_view(views));
}

Task<> share(Call& call) {
  JsonInput json = co_await call.read_json();
  const bool is_public = json.flag("public");
  const std::optional<Millis> ttl = read_duration(json, "ttl_ms");
  json.expect_no_more();
  const std::uint16_t port = parse_port(call.parameters.at("port"));
  const engine::Shared shared = co_await engine::share(call.engine, call.sandbox(), port, is_public, ttl);
  co_await call.reply(201, share_view(shared));
}

Task<> unshare(Call& call) {
  const std::uint16_t port = parse_port(call.parameters.at("port"));
  co_await engine::unshare(call.engine, call.sandbox(), port);
  co_await call.reply_done();
}

Task<> connect_to_port(Call& call) {
  const std::uint16_t port = parse_port(call.parameters.at("port"));
  if (to_lower(call.exchange.head().get("upgrade")) != "tcp") {
    fail(Errc::invalid_argument, "this route needs the header Upgrade: tcp");
  }
  const engine::SandboxPtr sandbox = call.sandbox();
  co_await call.exchange.read_all(0);
  const std::unique_ptr<Stream> server = co_await sandbox->dial(port);
  http::Connection* client = co_await call.exchange.switch_protocols("tcp");
  client->on_cut = [&] { server->abort(); };
  const std::string early = std::exchange(client->input, {});
  co_await server->write_all(early);
  Traffic traffic;
  co_await tunnel(client->stream, *server, traffic);
  client->on_cut = nullptr;
}

}  // namespace

std::vector<Route> network_routes() {
  return {{"POST", "/v1/sandboxes/{sandbox}/network/allow", allow},
          {"POST", "/v1/sandboxes/{sandbox}/network/revoke", revoke},
          {"GET", "/v1/sandboxes/{sandbox}/network/log", get_log},
          {"POST", "/v1/sandboxes/{sandbox}/ports/{port}/share", share},
          {"DELETE", "/v1/sandboxes/{sandbox}/ports/{port}/share", unshare},
          {"POST", "/v1/sandboxes/{sandbox}/ports/{port}/connect", connect_to_port}};
}

}  // namespace cubby::api
