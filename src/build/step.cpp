#include "build/step.hpp"

#include "base/rollback.hpp"
#include "base/text.hpp"

namespace cubby::build {
namespace {

constexpr std::size_t kMaxTail = 4_KiB;
constexpr std::size_t kMaxDenials = 5;

std::string describe_failure(const store::JobRecord& job) {
  std::string text = fmt::format("it exited with code {}", job.exit_code);
  if (job.status == store::JobStatus::out_of_memory)
    text = "it ran out of memory; --memory sets a higher limit";
  if (!job.reason.empty()) text = "it was interrupted: " + job.reason;
  for (const store::Denial& denial :
       std::span(job.denials).first(std::min(job.denials.size(), kMaxDenials))) {
    text += fmt::format("; {} was {} ({})", denial.target, denial.was_allowed ? "not reached" : "refused",
                        denial.reason);
  }
  return text;
}

// Returns the end of it.
Task<std::string> relay_output(sandbox::OutputReader& output, Feed& feed) {
  std::string tail;
  for (auto pieces = co_await output.next(); !pieces.empty(); pieces = co_await output.next()) {
    for (sandbox::OutputPiece& piece : pieces) {
      tail += piece.data;
      tail.erase(0, tail.size() - std::min(tail.size(), kMaxTail));
      co_await feed.write_output(std::move(piece.data));
    }
  }
  co_return tail;
}

}  // namespace

Task<StepResult> run_step(Library& library, Order order, StepRun run) {
  Feed& feed = *order.feed;
  const auto lease = library.vault().layers().lease(run.tree.hash());
  co_await library.vault().make_layers_on(run.tree.hash(), run.near);
  feed.keep_going();
  run.settings.throwaway = true;
  run.settings.history = false;
  const Library::SandboxPtr sandbox =
      co_await library.hooks().open_sandbox(order.owner, run.settings, run.tree.hash());
  feed.on_cancel = [&] { library.hooks().discard_sandbox(sandbox); };
  const Rollback discard{[&] { std::exchange(feed.on_cancel, nullptr)(); }};
  feed.keep_going();

  sandbox::Sandbox::StartedJob started = co_await sandbox->start_job(run.command);
  const std::string tail = co_await relay_output(*started.output, feed);
  // What it has left running must not write while its files are read.
  co_await started.job->finished();
  co_await sandbox->kill_job(started.job);
  feed.keep_going();
  const store::JobRecord& job = started.job->record();
  if (job.status != store::JobStatus::exited || job.exit_code != 0) {
    fail(Errc::conflict, "{}{}", describe_failure(job),
         feed.has_reader() || tail.empty() ? "" : "; its output ends: " + tail);
  }
  StepResult result;
  result.tree = co_await sandbox->present();
  if (run.settings.image) result.directories_in_run = co_await sandbox->directories_in_run();
  co_return result;
}

}  // namespace cubby::build
