#include "api/native/api.hpp"
#include "api/native/network_views.hpp"
#include "api/native/requests.hpp"
#include "api/native/views.hpp"

namespace cubby::api {
namespace {

using sandbox::Service;

constexpr const char* kBytes = "application/octet-stream";

Task<> list_services(Call& call) {
  const engine::SandboxPtr sandbox = call.sandbox();
  const std::vector<Service> services = sandbox->settings().services;
  std::vector<std::string> views;
  for (const Service& service : services) {
    const bool answers = service.port != 0 && co_await sandbox->answers(service.port);
    views.push_back(service_view(*sandbox, service, answers));
  }
  co_await call.reply(200, array_view(views));
}

Task<> add_service(Call& call) {
  JsonInput json = co_await call.read_json();
  const Service service = read_service(json);
  const engine::SandboxPtr sandbox = call.sandbox();
  co_await sandbox->add_service(service);
  co_await call.reply(201, service_view(*sandbox, service, /*answers=*/true));
}

Task<> restart_service(Call& call) {
  const engine::SandboxPtr sandbox = call.sandbox();
  const Service service = sandbox->service(call.parameters.at("service"));
  co_await sandbox->restart_service(service.name);
  co_await call.reply(200, service_view(*sandbox, service, /*answers=*/true));
}

Task<> remove_service(Call& call) {
  const engine::SandboxPtr sandbox = call.sandbox();
  co_await sandbox->remove_service(call.parameters.at("service"));
  co_await call.reply_done();
}

// False once the client has gone.
Task<bool> send_output(Call& call, engine::SandboxPtr sandbox, std::shared_ptr<sandbox::Job> job,
                       bool follows) {
  const std::unique_ptr<sandbox::OutputReader> reader = sandbox->read_output(job, 0);
  const auto watch = call.exchange.on_hang_up([&] { reader->cancel(); });
  std::uint64_t so_far = job->record().output_bytes;
  if (job->running()) so_far = job->task() ? job->task()->output_size() : kMaxSize;
  for (std::uint64_t offset = 0; follows || offset < so_far;) {
    const std::vector<sandbox::OutputPiece> pieces = co_await reader->next();
    if (pieces.empty()) break;
    std::string text;
    for (const sandbox::OutputPiece& piece : pieces) {
      if (piece.skipped > 0)
        text += fmt::format("\n[cubby: {} bytes of output were not kept]\n", piece.skipped);
      text += piece.data;
      offset += piece.skipped + piece.data.size();
    }
    if (!co_await call.exchange.write(std::move(text))) co_return false;
  }
  co_return !reader->cancelled();
}

Task<> get_logs(Call& call) {
  const engine::SandboxPtr sandbox = call.sandbox();
  const std::string name = call.parameters.at("service");
  const bool follows = call.query_flag("follow");
  std::shared_ptr<sandbox::Job> job = co_await sandbox->last_job_of(name);
  call.exchange.begin(200, kBytes);
  bool goes_on = co_await call.exchange.write("");
  if (job) goes_on = co_await send_output(call, sandbox, job, follows);
  while (follows && goes_on && !call.exchange.is_abandoned()) {
    const sandbox::Services::Status* status = sandbox->services().status(name);
    if (status == nullptr) break;
    if (status->job && status->job != job) {
      job = status->job;
      goes_on = co_await send_output(call, sandbox, job, follows);
    } else {
      co_await sandbox->services().wait_until(Clock::now() + std::chrono::seconds(1));
    }
  }
  co_await call.exchange.finish();
}

}  // namespace

std::vector<Route> service_routes() {
  return {{"GET", "/v1/sandboxes/{sandbox}/services", list_services},
          {"POST", "/v1/sandboxes/{sandbox}/services", add_service},
          {"DELETE", "/v1/sandboxes/{sandbox}/services/{service}", remove_service},
          {"POST", "/v1/sandboxes/{sandbox}/services/{service}/restart", restart_service},
          {"GET", "/v1/sandboxes/{sandbox}/services/{service}/logs", get_logs, {"follow"}}};
}

}  // namespace cubby::api
