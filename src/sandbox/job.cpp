#include "sandbox/job.hpp"

#include <algorithm>
#include <csignal>

#include "base/text.hpp"

namespace cubby::sandbox {

using store::JobStatus;

constexpr int kTimedOut = 124;
constexpr int kOwnFailure = 125;
constexpr int kSignalBase = 128;

std::vector<std::string> abridged(const std::vector<std::string>& argv) {
  std::vector<std::string> kept;
  std::size_t room = 32_KiB;
  for (const std::string& argument : argv) {
    if (argument.size() >= room) {
      kept.push_back(argument.substr(0, room) + "...");
      break;
    }
    room -= kept.emplace_back(argument).size() + 1;
  }
  return kept;
}

void mark_lost(store::JobRecord& record, const std::string& reason) {
  record.status = JobStatus::interrupted;
  record.exit_code = kSignalBase + SIGKILL;
  record.reason = reason;
}

GuestTask& Job::running_task() const {
  if (!running()) fail(Errc::conflict, "job {} has ended", record_.id);
  if (!task_) fail(Errc::unavailable, "job {} is asleep; try again", record_.id);
  return *task_;
}

Task<> Job::started() const {
  if (task_) co_await task_->started();
}

Task<> Job::finished() {
  while (!is_finished()) co_await concluded_.wait();
}

void Job::settle(const std::string& problem) {
  if (!problem.empty() && record_.status != JobStatus::interrupted) mark_lost(record_, problem);
  is_settled_ = true;
  concluded_.notify();
}

void Job::set_changes(std::optional<snapshot::ChangeList> changes) {
  if (std::exchange(knows_changes_, true)) return;
  changes_ = std::move(changes);
  concluded_.notify();
}

Task<std::optional<snapshot::ChangeList>> Job::changes() {
  while (!knows_changes_) co_await concluded_.wait();
  co_return changes_;
}

void Job::close_input() {
  if (!takes_input()) return;
  task_->close_input();
  has_input_ = record_.terminal;
}

void Job::lose_input(bool was_promised) {
  if (!record_.key.empty() && task_->takes_input() && (was_promised || task_->has_had_input()))
    interrupt("its input was cut off");
  close_input();
}

void Job::interrupt(const std::string& reason) {
  if (running() && interruption_.empty()) interruption_ = reason;
}

void Job::note_denial(const store::Denial& denial) {
  constexpr std::size_t kMaxDenials = 100;
  std::vector<store::Denial>& all = record_.denials;
  const auto is_the_same = [&](const store::Denial& old) {
    return old.target == denial.target && old.was_allowed == denial.was_allowed;
  };
  if (running() && all.size() < kMaxDenials && std::ranges::none_of(all, is_the_same)) {
    all.push_back(denial);
  }
}

void Job::conclude(bool memory_ran_out) {
  record_.output_bytes = task_->output_size();
  if (const auto& exit = task_->exit()) {
    const bool signaled = exit->ending == wire::Ending::signaled;
    record_.status = signaled ? JobStatus::signaled : JobStatus::exited;
    record_.exit_code = signaled ? kSignalBase + exit->code % kSignalBase : exit->code;
    record_.duration_us = std::min(exit->duration_us, kMaxSize);
    record_.cpu_us = std::min(exit->cpu_us, kMaxSize);
    record_.peak_memory = std::min(exit->peak_memory, kMaxSize);
    if (exit->ending == wire::Ending::timed_out) {
      record_.status = JobStatus::timed_out;
      record_.exit_code = kTimedOut;
    } else if (exit->ending == wire::Ending::failed) {
      mark_lost(record_, printable(exit->message.substr(0, 1000)));
      record_.exit_code = kOwnFailure;
    }
  } else {
    mark_lost(record_, "the sandbox stopped");
    record_.duration_us =
        static_cast<std::uint64_t>(std::max(wall_now() - record_.started, Millis(0)).count()) * 1000;
  }

  if (!interruption_.empty()) {
    const int own_code = record_.exit_code;
    mark_lost(record_, interruption_);
    if (own_code != 0) record_.exit_code = own_code;
  } else if (memory_ran_out && (task_->exit() || record_.key.empty())) {
    record_.status = JobStatus::out_of_memory;
    record_.reason = "the sandbox went over its memory limit";
  }
  concluded_.notify();
}

}  // namespace cubby::sandbox
