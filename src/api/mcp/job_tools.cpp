// Running commands, and reading what they have written.
#include <algorithm>

#include "api/mcp/tools.hpp"
#include "async/alarm.hpp"
#include "base/rollback.hpp"
#include "engine/past.hpp"

namespace cubby::api::mcp {
namespace {

using namespace std::chrono_literals;
using engine::SandboxPtr;
using JobPtr = std::shared_ptr<sandbox::Job>;

constexpr std::size_t kHead = 4_KiB;
constexpr std::size_t kTail = 12_KiB;
constexpr std::size_t kPage = 24_KiB;
constexpr std::size_t kMaxChanges = 50;
constexpr std::uint64_t kUsualTimeout = 120;
constexpr std::uint64_t kMaxSeconds = 86400;
// Long enough for a server to fail, or to say where it listens.
constexpr auto kFirstWords = 500ms;

bool is_mid_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80;
}

// Where the character starts that has the byte `at`.
std::size_t character_start(std::string_view text, std::size_t at) {
  for (int steps = 0; steps < 3 && at > 0 && at < text.size() && is_mid_character(text[at]); ++steps) --at;
  return at;
}

// Both streams as a terminal would show them: all of it, or its head and its tail.
class Excerpt {
 public:
  void add(const sandbox::OutputPiece& piece) {
    end_ += piece.skipped + piece.data.size();
    text_ += piece.data;
    if (text_.size() > kHead + 4 * kTail) text_.erase(kHead + 4, text_.size() - kHead - 2 * kTail);
  }
  std::uint64_t end() const { return end_; }

  std::string text(const std::string& job) const {
    if (end_ <= kHead + kTail || text_.size() <= kHead + kTail) return text_;
    const std::size_t head = character_start(text_, kHead);
    const std::string tail = text_.substr(character_start(text_, text_.size() - kTail));
    return fmt::format(
        "{}\n[{} bytes are left out; `output` with job \"{}\" and offset {} reads those that were kept]\n{}",
        text_.substr(0, head), end_ - head - tail.size(), job, head, tail);
  }

 private:
  std::string text_;
  std::uint64_t end_ = 0;
};

// Until its end, the deadline, the caller's cancelling, or `take` being false.
Task<> read_output(Caller& caller, sandbox::OutputReader& output, Clock::time_point deadline,
                   std::function<bool(const sandbox::OutputPiece&)> take) {
  const Alarm alarm(deadline, [&] { output.cancel(); });
  caller.on_cancel = [&] { output.cancel(); };
  const Rollback leave{[&] { caller.on_cancel = nullptr; }};
  while (!caller.is_cancelled) {
    const std::vector<sandbox::OutputPiece> pieces = co_await output.next();
    if (pieces.empty() || !std::ranges::all_of(pieces, take)) break;
  }
}

std::string status_line(const store::JobRecord& job) {
  if (job.status == store::JobStatus::running) return fmt::format("job \"{}\" is still running", job.id);
  if (job.status == store::JobStatus::timed_out)
    return "timed out, and was ended; raise timeout_seconds, or use background: true";
  return fmt::format("exit code {}{}", job.exit_code, job.reason.empty() ? "" : ": " + job.reason);
}

// Those in the project come first.
void add_changes(const std::optional<snapshot::ChangeList>& changes, Result& result) {
  Json& listed = result.structured["changed"] = Json::array();
  if (!changes) return;
  std::map<std::string, snapshot::Change> shown;
  for (const auto& [path, change] : changes->paths()) {
    const std::string git = git_directory_of(path);
    shown.emplace(git.empty() ? path : git, git.empty() || git == path ? change : snapshot::Change::modified);
  }
  std::vector<std::pair<std::string, snapshot::Change>> paths(shown.begin(), shown.end());
  const auto rank = [](const auto& entry) {
    return std::pair(!entry.first.starts_with(sandbox::kWorkspace), std::string_view(entry.first));
  };
  std::ranges::sort(paths, {}, rank);
  for (const auto& [path, change] : std::span(paths).first(std::min(paths.size(), kMaxChanges))) {
    listed.push_back({{"change", to_string(change)}, {"path", path}});
    result.text += fmt::format("\n[{} {}]", to_string(change), printable(path));
  }
  if (const std::size_t more = paths.size() + changes->omitted() - listed.size(); more > 0) {
    result.structured["changed_omitted"] = more;
    result.text += fmt::format("\n[{} more paths changed; `diff` lists them]", more);
  }
}

void add_denials(const store::JobRecord& job, Result& result) {
  Json& refused = result.structured["denied"] = Json::array();
  for (const store::Denial& denial : job.denials) {
    if (!denial.was_allowed) refused.push_back(denial.target);
    result.text += fmt::format("\n[{} {}: {}]", denial.was_allowed ? "could not reach" : "refused",
                               denial.target, denial.reason);
  }
  if (!refused.empty())
    result.text += "\n[Only the user can allow a host, with --allow. Ask them if you need it.]";
}

Task<Result> report(Use& use, SandboxPtr sandbox, JobPtr job, std::string output, std::uint64_t next_offset) {
  std::optional<snapshot::ChangeList> changes;
  if (!job->running()) changes = co_await engine::changes_of(sandbox, job);
  const store::JobRecord& record = job->record();
  Result result{.text = fmt::format("{}{}[{}]", output, output.empty() || output.ends_with('\n') ? "" : "\n",
                                    status_line(record)),
                .structured = {{"sandbox", sandbox->record().name},
                               {"job", record.id},
                               {"status", to_string(record.status)},
                               {"exit_code", job->running() ? Json() : Json(record.exit_code)},
                               {"output", output},
                               {"next_offset", next_offset}}};
  if (!record.reason.empty()) result.structured["reason"] = record.reason;
  if (job->running() || next_offset < record.output_bytes)
    result.text += fmt::format("\n[`output` with job \"{}\" and offset {} reads on]", record.id, next_offset);
  if (const std::string notice = sandbox->take_notice(); !notice.empty())
    result.text += fmt::format("\n[{}]", notice);
  add_changes(changes, result);
  add_denials(record, result);
  if (const std::string line = use.apply_line(*sandbox); !line.empty()) result.structured["apply"] = line;
  result.text += use.apply_hint(*sandbox);
  co_return result;
}

Task<std::string> shell_of(SandboxPtr sandbox) {
  if (!sandbox->settings().image) co_return "bash";
  sandbox::FileRequest request{.operation = wire::Operation::stat, .path = "/bin/bash"};
  const auto operation = co_await sandbox->start_file_operation(std::move(request));
  const std::exception_ptr lack = co_await attempt(operation->finish());
  co_return lack ? "sh" : "bash";
}

Task<Result> run(Use& use) {
  JsonInput& arguments = use.arguments;
  const std::string line = arguments.require("command").string();
  const bool is_background = arguments.flag("background");
  const auto seconds = arguments.count("timeout_seconds", kMaxSeconds);
  const std::optional<JsonInput> input = arguments.find("stdin");
  if (input && input->string().size() > wire::kInputCredit)
    fail(Errc::too_large, "stdin can have {}; write a file instead", format_size(wire::kInputCredit));
  const SandboxPtr sandbox = co_await use.synced_sandbox();

  sandbox::Command command{
      .has_input = input.has_value(), .input_is_tied = true, .wants_changes = !is_background};
  const std::string shell = co_await shell_of(sandbox);
  command.argv = {shell, "-c", line};
  if (use.caller.project) command.env = use.caller.project->env;
  command.directory = use.place(*sandbox, arguments.text("directory", "."));
  if (seconds || !is_background) command.timeout = std::chrono::seconds(seconds.value_or(kUsualTimeout));
  if (use.caller.is_cancelled) fail(Errc::unavailable, "the call was cancelled");
  auto started = co_await sandbox->start_job(std::move(command));
  if (input) co_await started.job->task()->write_input(input->string());
  started.job->close_input();

  Excerpt excerpt;
  const auto take = [&](const sandbox::OutputPiece& piece) {
    excerpt.add(piece);
    return true;
  };
  const auto until = Clock::now() + (is_background ? kFirstWords : kMaxDuration);
  co_await read_output(use.caller, *started.output, until, take);
  const bool has_ended = !started.output->cancelled();
  started.output.reset();
  if (use.caller.is_cancelled) co_await sandbox->kill_job(started.job);
  if (has_ended) co_await started.job->finished();
  co_return co_await report(use, sandbox, started.job, excerpt.text(started.job->record().id), excerpt.end());
}

Task<Result> output(Use& use) {
  const std::string id = use.arguments.require("job").string();
  std::uint64_t offset = use.arguments.count("offset", kMaxSize).value_or(0);
  const auto wait = std::chrono::seconds(use.arguments.count("wait_seconds", 3600).value_or(0));
  const SandboxPtr sandbox = co_await use.sandbox();
  const JobPtr job = co_await sandbox->reach_job(id);
  if (!job->running() && offset > job->record().output_bytes)
    fail(Errc::invalid_argument, "the job's output ends at offset {}", job->record().output_bytes);
  std::string text;
  const auto take = [&](const sandbox::OutputPiece& piece) {
    if (piece.skipped > 0) text += fmt::format("[{} bytes were not kept]\n", piece.skipped);
    const std::size_t room = kPage - std::min(kPage, text.size());
    const std::size_t size =
        piece.data.size() <= room ? piece.data.size() : character_start(piece.data, room);
    text.append(piece.data, 0, size);
    offset += piece.skipped + size;
    return size == piece.data.size();
  };
  auto reader = sandbox->read_output(job, offset);
  // What has been written already is read, however short the wait.
  const Millis patience = job->running() ? std::max<Millis>(wait, 200ms) : Millis(1h);
  co_await read_output(use.caller, *reader, Clock::now() + patience, take);
  reader.reset();
  if (job->task() && job->task()->has_ended()) co_await job->finished();
  co_return co_await report(use, sandbox, job, std::move(text), offset);
}

Task<Result> kill(Use& use) {
  const std::string id = use.arguments.require("job").string();
  const SandboxPtr sandbox = co_await use.sandbox();
  const JobPtr job = co_await sandbox->reach_job(id);
  co_await sandbox->kill_job(job);
  co_return Result{
      .text = fmt::format("Job {} and all that it started have ended: {}.", id, status_line(job->record()))};
}

}  // namespace

Tools job_tools() {
  return {{"run", run}, {"output", output}, {"kill", kill}};
}

}  // namespace cubby::api::mcp
