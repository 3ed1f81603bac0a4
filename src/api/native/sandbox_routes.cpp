#include "api/native/api.hpp"
#include "api/native/requests.hpp"
#include "api/native/views.hpp"
#include "sandbox/recording.hpp"

namespace cubby::api {
namespace {

Task<> list_sandboxes(Call& call) {
  std::vector<std::string> views;
  for (const engine::SandboxPtr& sandbox : co_await call.engine.list_everywhere(call.owner)) {
    views.push_back(sandbox_view(call.engine, *sandbox));
  }
  warn_of_gaps(call);
  co_await call.reply(200, array_view(views));
}

Task<> create_sandbox(Call& call) {
  RequestBody body(call.exchange);
  JsonInput json = co_await body.read_json();
  engine::NewSandbox request = co_await read_new_sandbox(json, body, call);
  const engine::SandboxPtr sandbox = co_await call.engine.create(std::move(request));
  call.warn(sandbox::determinism_warning(sandbox->settings()));
  if (sandbox->capabilities().is_emulated)
    call.warn("the microVM is emulated, which is no security boundary");
  co_await call.reply(201, sandbox_view(call.engine, *sandbox));
}

Task<> get_sandbox(Call& call) {
  co_await call.reply(200, sandbox_view(call.engine, *call.sandbox()));
}

Task<> remove_sandbox(Call& call) {
  co_await call.engine.remove(call.sandbox());
  co_await call.reply_done();
}

Task<> stop_sandbox(Call& call) {
  const engine::SandboxPtr sandbox = call.sandbox();
  co_await sandbox->stop();
  co_await call.reply(200, sandbox_view(call.engine, *sandbox));
}

}  // namespace

std::vector<Route> sandbox_routes() {
  return {{"GET", "/v1/sandboxes", list_sandboxes},
          {"POST", "/v1/sandboxes", create_sandbox},
          {"GET", "/v1/sandboxes/{sandbox}", get_sandbox},
          {"DELETE", "/v1/sandboxes/{sandbox}", remove_sandbox},
          {"POST", "/v1/sandboxes/{sandbox}/stop", stop_sandbox}};
}

}  // namespace cubby::api
