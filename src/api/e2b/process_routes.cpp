// A sandbox's commands and terminals. Each is a job, which clients know by its pid.
#include <algorithm>
#include <csignal>
#include <cstring>

#include "api/e2b/loan.hpp"
#include "api/e2b/rpc.hpp"

namespace cubby::api::e2b {
namespace {

using JobPtr = std::shared_ptr<sandbox::Job>;
using store::JobStatus;

constexpr int kSignalBase = 128;

// Its remark has what the journal does not keep. It comes back from the guest, which may have altered it.
Json remark_of(const sandbox::Job& job) {
  try {
    JsonInput remark = JsonInput::parse(job.remark());
    return {{"tag", remark.text("tag")}, {"envs", remark.strings_by_name("envs")}};
  } catch (const Error&) {
    return {{"tag", ""}, {"envs", Json::object()}};
  }
}

// Null unless it is running. `pid` is what it is known by.
JobPtr select_running(const Call& call, JsonInput& json, std::uint32_t& pid) {
  JsonInput selector = json.require("process");
  const std::string tag = selector.text("tag");
  pid = static_cast<std::uint32_t>(selector.count("pid", UINT32_MAX).value_or(0));
  for (const JobPtr& job : call.inside->journal().processes()) {
    if (tag.empty() ? job->task()->pid() != pid : remark_of(*job).at("tag") != tag) continue;
    pid = job->task()->pid();
    return job;
  }
  return nullptr;
}

[[noreturn]] void no_such_process(std::uint32_t pid) {
  fail(Errc::not_found, "process with pid {} not found", pid);
}

JobPtr select(const Call& call, JsonInput& json) {
  std::uint32_t pid = 0;
  JobPtr job = select_running(call, json, pid);
  if (!job) no_such_process(pid);
  return job;
}

wire::WindowSize read_window(JsonInput pty) {
  wire::WindowSize window;
  if (auto size = pty.find("size")) {
    window.rows = static_cast<std::uint16_t>(size->count("rows", UINT16_MAX).value_or(0));
    window.columns = static_cast<std::uint16_t>(size->count("cols", UINT16_MAX).value_or(0));
  }
  return window;
}

Json end_event(const store::JobRecord& job) {
  const bool exited = job.status == JobStatus::exited;
  const char* signal = ::sigdescr_np(job.exit_code - kSignalBase);
  std::string status = exited ? fmt::format("exit status {}", job.exit_code)
                              : "signal: " + to_lower(signal != nullptr ? signal : "killed");
  if (!job.reason.empty()) status += fmt::format(" ({})", job.reason);
  Json end{{"exitCode", exited ? job.exit_code : -1}, {"exited", exited}, {"status", status}};
  if (exited && job.exit_code == 0) return end;
  for (const store::Denial& denial :
       std::span(job.denials).first(std::min<std::size_t>(job.denials.size(), 3))) {
    if (!denial.was_allowed) status += fmt::format("; {} was refused: {}", denial.target, denial.reason);
  }
  end["error"] = status;
  return end;
}

Task<> send_events(Call& call, RpcStream& stream, JobPtr job, std::uint32_t pid,
                   sandbox::OutputReader& output) {
  const auto add = [&](const char* kind, Json event) { stream.add({{"event", {{kind, std::move(event)}}}}); };
  add("start", Json::object({{"pid", pid}}));
  for (bool is_first = true;; is_first = false) {
    if (!is_first || job->running()) co_await stream.flush();
    const std::vector<sandbox::OutputPiece> pieces = co_await output.next();
    if (pieces.empty()) break;
    for (const sandbox::OutputPiece& piece : pieces) {
      const char* name = piece.stream == wire::StreamId::out ? "stdout" : "stderr";
      add("data", Json::object({{job->record().terminal ? "pty" : name, base64_encode(piece.data)}}));
    }
  }
  if (output.cancelled()) co_return;
  co_await job->finished();
  if (job->record().status == JobStatus::timed_out) co_return stream.time_out();
  // That is how a client learns to ask whether the sandbox is gone.
  if (!call.engine.has(*call.inside)) co_return stream.break_off();
  add("end", end_event(job->record()));
}

Task<> follow(Call& call, RpcStream& stream, JobPtr job, std::uint32_t pid, sandbox::OutputReader& output) {
  return stream.answer(send_events(call, stream, std::move(job), pid, output), [&output] { output.cancel(); },
                       {{"event", {{"keepalive", Json::object()}}}});
}

Task<> start(Call& call) {
  RpcStream stream(call.exchange);
  JsonInput json = co_await stream.only();
  const Account account = co_await account_of(call);
  JsonInput process = json.require("process");
  sandbox::Command command{.argv = process.strings("args"),
                           .env = process.strings_by_name("envs"),
                           .directory = account.place(process.text("cwd")),
                           .user = account.name,
                           .timeout = stream.timeout()};
  command.argv.insert(command.argv.begin(), process.text("cmd"));
  command.remark = line({{"tag", json.text("tag")}, {"envs", command.env}});
  command.env.emplace("E2B_SANDBOX", "true");
  command.env.emplace("E2B_SANDBOX_ID", call.inside->record().id);
  command.env.emplace("E2B_TEMPLATE_ID", Loan::of(*call.inside).value_or(Loan()).template_id);
  if (const auto pty = json.find("pty")) command.terminal = read_window(*pty);
  command.has_input = !json.find("stdin") || json.flag("stdin");
  const auto started = co_await call.inside->start_job(std::move(command));
  co_await follow(call, stream, started.job, started.job->task()->pid(), *started.output);
}

Task<> connect(Call& call) {
  RpcStream stream(call.exchange);
  JsonInput json = co_await stream.only();
  std::uint32_t pid = 0;
  JobPtr job = select_running(call, json, pid);
  if (!job) {
    const std::string id = pid == 0 ? "" : call.inside->journal().job_with_pid(pid);
    if (id.empty()) no_such_process(pid);
    job = co_await call.inside->journal().find(id);
  }
  const auto output =
      call.inside->read_output(job, job->task() ? job->task()->output_size() : job->record().output_bytes);
  co_await follow(call, stream, job, pid, *output);
}

Task<> list(Call& call) {
  co_await call.read_json();
  std::vector<JobPtr> jobs = call.inside->journal().processes();
  std::ranges::sort(jobs, {}, [](const JobPtr& job) { return job->record().number; });
  Json processes = Json::array();
  for (const JobPtr& job : jobs) {
    const std::vector<std::string>& argv = job->record().command;
    const Json remark = remark_of(*job);
    if (argv.empty()) continue;
    Json& view = processes.emplace_back(Json{{"pid", job->task()->pid()},
                                             {"config",
                                              {{"cmd", argv[0]},
                                               {"args", std::vector(argv.begin() + 1, argv.end())},
                                               {"envs", remark.at("envs")},
                                               {"cwd", job->record().directory}}}});
    if (!remark.at("tag").get<std::string>().empty()) view["tag"] = remark.at("tag");
  }
  const std::string view = line({{"processes", processes}});
  co_await call.reply(200, view);
}

Task<> write_input(Call& call, JobPtr job, JsonInput input) {
  std::optional<std::string> data = base64_decode(input.text(input.find("pty") ? "pty" : "stdin"));
  if (!data) fail(Errc::invalid_argument, "the input is not base64");
  bool is_gone = false;
  const auto watch = call.exchange.on_hang_up([&] {
    is_gone = true;
    job->task()->wake();
  });
  bool is_taken = job->takes_input();
  if (is_taken) is_taken = co_await job->task()->write_input(std::move(*data), &is_gone);
  if (!is_taken) fail(Errc::conflict, "the process takes no input: its stdin is closed, or was not enabled");
}

Task<> send_input(Call& call) {
  JsonInput json = co_await call.read_json();
  co_await write_input(call, select(call, json), json.require("input"));
  co_await call.reply(200, "{}");
}

Task<> take_input(Call& call, RpcStream& stream) {
  JobPtr job;
  for (auto event = co_await stream.next(); event; event = co_await stream.next()) {
    if (auto first = event->find("start")) job = select(call, *first);
    auto data = event->find("data");
    if (data && !job) fail(Errc::invalid_argument, "input came before the event that names its process");
    if (data) co_await write_input(call, job, data->require("input"));
  }
  stream.add(Json::object());
}

Task<> nothing_more() {
  co_return;
}

Task<> stream_input(Call& call) {
  RpcStream stream(call.exchange);
  co_await take_input(call, stream);
  const std::function<void()> ignore = [] {};
  co_await stream.answer(nothing_more(), ignore, Json::object());
}

Task<> close_stdin(Call& call) {
  JsonInput json = co_await call.read_json();
  select(call, json)->close_input();
  co_await call.reply(200, "{}");
}

Task<> send_signal(Call& call) {
  JsonInput json = co_await call.read_json();
  const JobPtr job = select(call, json);
  const std::string name = json.require("signal").raw().dump();
  const bool kills = name == R"("SIGNAL_SIGKILL")" || name == "9";
  if (!kills && name != R"("SIGNAL_SIGTERM")" && name != "15")
    fail(Errc::invalid_argument, "the signal must be SIGNAL_SIGTERM or SIGNAL_SIGKILL");
  if (kills) {
    co_await call.inside->kill_job(job);
  } else {
    job->task()->send(wire::Signal{.number = SIGTERM});
  }
  co_await call.reply(200, "{}");
}

Task<> update(Call& call) {
  JsonInput json = co_await call.read_json();
  const JobPtr job = select(call, json);
  if (const auto pty = json.find("pty")) job->task()->send(wire::Resize{.window = read_window(*pty)});
  co_await call.reply(200, "{}");
}

}  // namespace

std::vector<Route> process_routes() {
  constexpr Proof kInside = Proof::sandbox_token;
  return {{"POST", "/process.Process/Start", start, kInside},
          {"POST", "/process.Process/Connect", connect, kInside},
          {"POST", "/process.Process/List", list, kInside},
          {"POST", "/process.Process/SendInput", send_input, kInside},
          {"POST", "/process.Process/StreamInput", stream_input, kInside},
          {"POST", "/process.Process/CloseStdin", close_stdin, kInside},
          {"POST", "/process.Process/SendSignal", send_signal, kInside},
          {"POST", "/process.Process/Update", update, kInside}};
}

}  // namespace cubby::api::e2b
