#include <csignal>
#include <cstring>

#include "api/native/job_relay.hpp"
#include "api/native/requests.hpp"
#include "api/native/views.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "sandbox/recording.hpp"

namespace cubby::api {
namespace {

using sandbox::Job;

Task<std::shared_ptr<Job>> find_job(Call& call, engine::SandboxPtr sandbox) {
  const std::shared_ptr<Job> job = co_await sandbox->reach_job(call.parameters.at("job"));
  call.warn(sandbox->take_notice());
  co_return job;
}

// `before_answer` runs just before the result is sent, or for a detached job, its id.
Task<> start_and_answer(Call& call, RequestBody& body, engine::SandboxPtr sandbox, JobRequest request,
                        std::function<void()> before_answer) {
  request.command.wants_changes = !request.detach && !accepts_frames(call);
  auto started = co_await sandbox->start_job(request.command);
  call.warn(sandbox->take_notice());
  // The input was the first request's to give.
  if (started.is_repeat) request.input.reset();
  if (request.detach) {
    started.output.reset();
    if (request.input) {
      co_await started.job->task()->write_input(std::move(*request.input));
      started.job->close_input();
    }
    if (!started.job->running()) co_await started.job->finished();
    if (before_answer) before_answer();
    co_return co_await call.reply(202, job_view(*sandbox, started.job->record()));
  }
  Relay relay{.sandbox = sandbox,
              .job = started.job,
              .output = std::move(started.output),
              .input = std::move(request.input),
              .owns_input = request.command.input_is_tied && !started.is_repeat,
              .ignores_input = started.is_repeat,
              .before_result = std::move(before_answer)};
  co_await relay_job(call, body, relay);
}

Task<> exec(Call& call) {
  RequestBody body(call.exchange);
  JsonInput json = co_await body.read_json();
  json.require("command");
  JobRequest request = read_job_request(json, body);
  json.expect_no_more();
  co_await start_and_answer(call, body, call.sandbox(), std::move(request), nullptr);
}

Task<> run(Call& call) {
  RequestBody body(call.exchange);
  JsonInput json = co_await body.read_json();
  RunRequest wanted = co_await read_run_request(json, body, call);
  JobRequest& request = wanted.job;
  const engine::SandboxPtr sandbox = co_await call.engine.create(std::move(wanted.sandbox));
  call.warn(sandbox::determinism_warning(sandbox->settings()));
  Rollback discard{[&] { call.engine.discard(sandbox); }};
  if (request.detach) sandbox->journal().enroll_now();
  const std::function<void()> before_answer = [&, detach = request.detach] {
    discard.dismiss();
    if (detach) {
      call.engine.discard_when_done(sandbox);
    } else {
      call.engine.discard(sandbox);
    }
  };
  co_await start_and_answer(call, body, sandbox, std::move(request), before_answer);
}

Task<> attach(Call& call) {
  RequestBody body(call.exchange);
  Relay relay{.sandbox = call.sandbox()};
  const std::uint64_t offset = call.query_number("offset", 0, kMaxSize);
  relay.job = co_await find_job(call, relay.sandbox);
  if (!accepts_frames(call)) relay.job->ask_for_changes();
  relay.output = relay.sandbox->read_output(relay.job, offset);
  co_await relay_job(call, body, relay);
}

Task<> list_jobs(Call& call) {
  const engine::SandboxPtr sandbox = call.sandbox();
  std::vector<std::string> views;
  for (const store::JobRecord& job :
       co_await sandbox->journal().recent(call.query_number("last", 50, 1000))) {
    views.push_back(job_view(*sandbox, job));
  }
  co_await call.reply(200, array_view(views));
}

Task<> get_job(Call& call) {
  const engine::SandboxPtr sandbox = call.sandbox();
  const auto job = co_await sandbox->journal().find(call.parameters.at("job"));
  if (!job->running()) co_await job->finished();
  co_await call.reply(200, job_view(*sandbox, job->record()));
}

Task<> kill_job(Call& call) {
  const engine::SandboxPtr sandbox = call.sandbox();
  const auto job = co_await find_job(call, sandbox);
  co_await sandbox->kill_job(job);
  co_await call.reply(200, job_view(*sandbox, job->record()));
}

Task<> write_input(Call& call) {
  const bool closes = call.query_flag("close");
  const auto job = co_await find_job(call, call.sandbox());
  sandbox::GuestTask& task = job->running_task();
  bool gone = false;
  const auto watch = call.exchange.on_hang_up([&] {
    gone = true;
    task.wake();
  });
  for (std::string part = co_await call.exchange.read(); !part.empty();
       part = co_await call.exchange.read()) {
    if (!job->takes_input() || !co_await task.write_input(std::move(part), &gone)) {
      fail(Errc::conflict, "job {} takes no input: its stdin is closed, or it was started without one",
           job->record().id);
    }
  }
  if (closes) job->close_input();
  co_await call.reply_done();
}

std::uint8_t signal_number(const std::string& name) {
  for (int number = 1; number < SIGRTMIN; ++number) {
    const char* known = ::sigabbrev_np(number);
    if (known != nullptr &&
        (name == known || name == std::string("SIG") + known || name == std::to_string(number))) {
      return static_cast<std::uint8_t>(number);
    }
  }
  fail(Errc::invalid_argument, "{} is not a signal; use a name such as TERM, INT or HUP", in_quotes(name));
}

template <wire::Message T>
Task<> tell_job(Call& call, T message) {
  const auto job = co_await find_job(call, call.sandbox());
  job->running_task().send(message);
  co_await call.reply_done();
}

Task<> signal_job(Call& call) {
  JsonInput json = co_await call.read_json();
  const wire::Signal signal{.number = signal_number(json.require("signal").string())};
  json.expect_no_more();
  co_await tell_job(call, signal);
}

Task<> resize_job(Call& call) {
  const JsonInput json = co_await call.read_json();
  const wire::Resize resize{.window = read_window(json)};
  co_await tell_job(call, resize);
}

Task<> close_output(Call& call) {
  JsonInput json = co_await call.read_json();
  const std::string name = json.require("stream").string();
  json.expect_no_more();
  if (name != "stdout" && name != "stderr") fail(Errc::invalid_argument, "'stream' must be stdout or stderr");
  const wire::CloseOutput close{.stream = name == "stdout" ? wire::StreamId::out : wire::StreamId::err};
  co_await tell_job(call, close);
}

Task<> get_logs(Call& call) {
  const engine::SandboxPtr sandbox = call.sandbox();
  const auto follower = call.query_flag("follow") ? sandbox->journal().follow() : nullptr;
  call.exchange.begin(200, "application/x-ndjson");
  for (std::uint64_t after = 0;;) {
    const std::vector<store::JobRecord> page = co_await sandbox->journal().page(after, 256);
    std::string lines;
    for (const store::JobRecord& job : page) {
      lines += job_view(*sandbox, job);
      if (follower) {
        std::erase_if(follower->ended, [&](const store::JobRecord& ended) { return ended.id == job.id; });
      }
      after = job.number;
    }
    if (!co_await call.exchange.write(std::move(lines))) co_return;
    if (page.empty()) break;
  }
  if (follower) {
    const auto watch = call.exchange.on_hang_up([&] { follower->close(); });
    while (const auto job = co_await follower->next()) co_await call.exchange.write(job_view(*sandbox, *job));
    if (follower->fell_behind) {
      co_await call.exchange.write(
          error_view(Errc::unavailable, "the reader fell too far behind the journal"));
    }
  }
  co_await call.exchange.finish();
}

}  // namespace

std::vector<Route> job_routes() {
  return {{"POST", "/v1/run", run},
          {"POST", "/v1/sandboxes/{sandbox}/jobs", exec},
          {"GET", "/v1/sandboxes/{sandbox}/jobs", list_jobs, {"last"}},
          {"GET", "/v1/sandboxes/{sandbox}/jobs/{job}", get_job},
          {"POST", "/v1/sandboxes/{sandbox}/jobs/{job}/attach", attach, {"offset"}},
          {"POST", "/v1/sandboxes/{sandbox}/jobs/{job}/input", write_input, {"close"}},
          {"POST", "/v1/sandboxes/{sandbox}/jobs/{job}/signal", signal_job},
          {"POST", "/v1/sandboxes/{sandbox}/jobs/{job}/resize", resize_job},
          {"POST", "/v1/sandboxes/{sandbox}/jobs/{job}/close-output", close_output},
          {"POST", "/v1/sandboxes/{sandbox}/jobs/{job}/kill", kill_job},
          {"GET", "/v1/sandboxes/{sandbox}/logs", get_logs, {"follow"}}};
}

}  // namespace cubby::api
