// One command, from its start until its result is stored.
#pragma once

#include <memory>
#include <optional>

#include "sandbox/guest_task.hpp"
#include "snapshot/diff.hpp"
#include "store/records.hpp"

namespace cubby::sandbox {

class Job {
 public:
  // The files that it found when it started.
  struct Baseline {
    std::uint64_t generation = 0;
    std::shared_ptr<const store::Pin> tree;
  };

  // With no task, it is a job that ended earlier, or one that has slept since an earlier daemon.
  explicit Job(store::JobRecord record, std::shared_ptr<GuestTask> task = nullptr, bool has_input = false)
      : record_(std::move(record)), task_(std::move(task)), has_input_(has_input) {}

  const store::JobRecord& record() const { return record_; }
  const std::shared_ptr<GuestTask>& task() const { return task_; }
  bool running() const { return record_.status == store::JobStatus::running; }
  // Its result is final. With a key, that is once it has been committed, or could not be.
  bool is_finished() const { return !running() && (record_.key.empty() || is_settled_ || !task_); }
  bool takes_input() const { return running() && has_input_; }
  bool may_sleep() const { return may_sleep_; }
  void let_sleep() { may_sleep_ = true; }
  // For the calls that make sense only while it runs.
  GuestTask& running_task() const;

  // Throws if the guest refuses the command. It is then no job, and leaves no trace.
  Task<> started() const;
  Task<> finished();
  void close_input();
  // Whoever gave it input is gone. If some had come, or `was_promised`, a key must not count it as done.
  void lose_input(bool was_promised);

  // Cubby is about to end it, for a reason that is not the job's own.
  void interrupt(const std::string& reason);
  // The gateway has refused something while it ran.
  void note_denial(const store::Denial& denial);
  // A user has asked to end it.
  void note_kill() { was_killed_ = true; }
  bool was_killed() const { return was_killed_; }
  // Once the task has ended.
  void conclude(bool memory_ran_out);
  // For one with a key: its result is committed, or else this is why not.
  void settle(const std::string& problem);
  const std::string& remark() const { return remark_; }
  void set_remark(std::string remark) { remark_ = std::move(remark); }

  const Baseline& baseline() const { return baseline_; }
  void set_baseline(Baseline baseline) { baseline_ = std::move(baseline); }
  // Listing them has a cost, so it is done only if this is called while the job runs.
  void ask_for_changes() { wants_changes_ = wants_changes_ || running(); }
  void make_part_of_sync() { is_part_of_sync_ = true; }
  bool is_part_of_sync() const { return is_part_of_sync_; }
  bool wants_changes() const { return wants_changes_; }
  // Nothing if they cannot be known. Only the first call counts.
  void set_changes(std::optional<snapshot::ChangeList> changes);
  Task<std::optional<snapshot::ChangeList>> changes();

 private:
  store::JobRecord record_;
  std::shared_ptr<GuestTask> task_;
  bool has_input_;
  bool may_sleep_ = false;
  bool was_killed_ = false;
  bool is_settled_ = false;
  std::string remark_;
  std::string interruption_;
  Condition concluded_;
  Baseline baseline_;
  bool wants_changes_ = false;
  bool is_part_of_sync_ = false;
  bool knows_changes_ = false;
  std::optional<snapshot::ChangeList> changes_;
};

// As much of a command as a record keeps.
std::vector<std::string> abridged(const std::vector<std::string>& argv);
// For a job whose machine went away without a word.
void mark_lost(store::JobRecord& record, const std::string& reason);

}  // namespace cubby::sandbox
