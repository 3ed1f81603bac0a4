#include "api/native/api.hpp"
#include "api/native/progress.hpp"
#include "api/native/replay_views.hpp"
#include "api/native/requests.hpp"
#include "sandbox/recording.hpp"

namespace cubby::api {
namespace {

Task<engine::ReplayRequest> read_replay(Call& call) {
  JsonInput json = co_await call.read_json();
  engine::ReplayRequest request{.ignored = read_ignored(json)};
  if (const auto from = json.find("from")) request.from = from->string();
  json.expect_no_more();
  co_return request;
}

template <typename Report>
Task<std::string> view_of(Task<Report> work, Json (*view)(const Report&)) {
  const Report report = co_await std::move(work);
  co_return line(view(report));
}

Task<> replay_sandbox(Call& call) {
  const engine::ReplayRequest request = co_await read_replay(call);
  const LongWork work = [&](const build::Order& order) {
    return view_of(engine::replay_sandbox(call.engine, order, call.sandbox(), request), replay_view);
  };
  co_await answer_with_progress(call, work);
}

Task<> replay_environment(Call& call) {
  const engine::ReplayRequest request = co_await read_replay(call);
  const engine::EnvironmentPtr environment =
      call.engine.environments().get(call.owner, call.parameters.at("environment"));
  const LongWork work = [&](const build::Order& order) {
    return view_of(engine::replay_environment(call.engine, order, environment, request), replay_view);
  };
  co_await answer_with_progress(call, work);
}

Task<> export_har(Call& call) {
  const std::shared_ptr<const replay::Script> script =
      co_await engine::read_recording(call.engine.vault(), call.sandbox());
  const std::function<void(const Sink&)> write = [&](const Sink& sink) { write_har(*script, sink); };
  co_await drain_writer(write, call.download(kJson));
  co_await call.end_download(kJson);
}

Task<> repeat(Call& call) {
  RequestBody body(call.exchange);
  JsonInput json = co_await body.read_json();
  engine::RepeatRequest request{.runs = json.require("count").integer(kMaxSize),
                                .ignored = read_ignored(json)};
  RunRequest run = co_await read_run_request(json, body, call);
  const sandbox::Command& command = run.job.command;
  if (run.job.detach || command.terminal || (command.has_input && !run.job.input) || run.sandbox.name ||
      (run.sandbox.copy && run.sandbox.copy->archive)) {
    fail(Errc::invalid_argument,
         "a command that is repeated has no 'detach', 'terminal' or 'name', all of its 'stdin' in the "
         "request, and its files by 'archive_key'");
  }
  call.warn(sandbox::determinism_warning(run.sandbox.settings));
  request.sandbox = std::move(run.sandbox);
  request.command = command;
  request.input = run.job.input.value_or("");
  const LongWork work = [&](const build::Order& order) {
    return view_of(engine::repeat(call.engine, order, request), repeat_view);
  };
  co_await answer_with_progress(call, work);
}

}  // namespace

std::vector<Route> replay_routes() {
  return {{"POST", "/v1/sandboxes/{sandbox}/replay", replay_sandbox},
          {"GET", "/v1/sandboxes/{sandbox}/har", export_har},
          {"POST", "/v1/environments/{environment}/replay", replay_environment},
          {"POST", "/v1/repeat", repeat}};
}

}  // namespace cubby::api
