#include "api/native/api.hpp"

#include <algorithm>

#include "api/embedded.hpp"
#include "api/native/views.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/version.hpp"
#include "engine/past.hpp"
#include "fleet/node.hpp"

namespace cubby::api {
namespace {

Task<> get_openapi(Call& call) {
  co_await call.reply(200, std::string(openapi_document()));
}

Task<> get_daemon(Call& call) {
  co_await call.reply(200, daemon_view(call.engine, call.owner, call.daemon.home, call.daemon.listen));
}

Task<> stop_daemon(Call& call) {
  if (const fleet::Node* node = call.daemon.node; node != nullptr && node->has_remote()) {
    if (const std::string problem = node->remote()->backlog().problem; !problem.empty())
      call.warn("some work may stay on this disk alone until the daemon runs again; " + problem);
  }
  call.daemon.request_stop();
  co_await call.reply(202, daemon_view(call.engine, call.owner, call.daemon.home, call.daemon.listen));
}

void check_call(const Call& call, const Route& route) {
  if (call.is_inside() && route.audience != Audience::owners_and_sandboxes) {
    fail(Errc::permission_denied,
         "inside a sandbox there are only checkpoint, history, diff, undo and restore");
  }
  if (route.audience == Audience::admins && !call.is_admin()) {
    fail(Errc::permission_denied, "that needs an admin key");
  }
  // Any client may ask a daemon who it is, and stop it.
  const std::string client = call.exchange.head().get("cubby-version");
  if (!client.empty() && !serves_client(client) && !route.path.starts_with("/v1/daemon")) {
    fail(Errc::version_mismatch,
         "the client is version {} and the running daemon is {}; `cubby daemon stop` makes way for the new "
         "one, and keeps every sandbox's files",
         in_quotes(client), version());
  }
  for (const auto& [name, value] : call.request.query) {
    if (std::ranges::find(route.query, name) == route.query.end()) {
      fail(Errc::invalid_argument, "{} {} has no query parameter {}", route.method, route.path,
           in_quotes(name));
    }
  }
}

}  // namespace

engine::SandboxPtr Call::sandbox() const {
  const std::string& name = parameters.at("sandbox");
  if (!caller) return engine.find(owner, name);
  if (name == "self" || name == caller->record().name || name == caller->record().id) return caller;
  fail(Errc::permission_denied, "this is the sandbox {}, which can reach no other", caller->record().name);
}

void Call::warn(const std::string& text) const {
  if (!text.empty()) exchange.add_header("Cubby-Warning", percent_encode(text.substr(0, 2000)));
}

Task<> Call::warn_of_image(store::Checkpoint checkpoint) const {
  warn(co_await engine::image_warning(engine.vault(), std::move(checkpoint)));
}

const std::vector<Route>& all_routes() {
  static const std::vector<Route> routes = [] {
    std::vector<Route> all{{"GET", "/v1/openapi.json", get_openapi},
                           {"GET", "/v1/daemon", get_daemon},
                           {"POST", "/v1/daemon/stop", stop_daemon, {}, Audience::admins}};
    for (const auto& group :
         {job_routes(), sandbox_routes(), file_routes(), history_routes(), project_routes(), image_routes(),
          network_routes(), service_routes(), credential_routes(), state_routes(), agent_routes(),
          sleep_routes(), blueprint_routes(), environment_routes(), replay_routes(), metrics_routes(),
          bucket_routes()}) {
      all.insert(all.end(), group.begin(), group.end());
    }
    return all;
  }();
  return routes;
}

Task<> NativeApi::handle(http::Exchange& exchange) {
  return serve(exchange, caller_ ? caller_->record().owner : engine::kLocalOwner);
}

Task<> NativeApi::serve(http::Exchange& exchange, std::string owner) {
  const http::Request request(exchange.head());
  exchange.add_header("Cubby-Version", std::string(version()));
  std::vector<std::string> allowed;
  for (const Route& route : all_routes()) {
    auto parameters = match_path(route.path, request.path);
    if (!parameters) continue;
    if (route.method != exchange.head().method) {
      allowed.emplace_back(route.method);
      continue;
    }
    Call call{{exchange, request, std::move(*parameters)}, engine_, daemon_, owner, caller_};
    check_call(call, route);
    co_return co_await route.handler(call);
  }
  const std::string path = in_quotes("/" + join(request.path, "/"));
  if (allowed.empty()) {
    fail(Errc::not_found, "daemon {} has no route {}; /v1/openapi.json lists them", version(), path);
  }
  exchange.add_header("Allow", join(allowed, ", "));
  co_await exchange.respond(
      405, kJson, error_view(Errc::invalid_argument, fmt::format("{} takes {}", path, join(allowed, ", "))));
}

Task<> NativeApi::refuse(http::Exchange& exchange, std::exception_ptr error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& thrown) {
    const Errc code = code_of(thrown);
    if (code == Errc::internal) log::failure("a request", thrown);
    return exchange.respond(status_for(code), kJson, error_view(code, thrown.what()));
  }
}

}  // namespace cubby::api
