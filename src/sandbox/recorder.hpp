// Decides when a sandbox's files are looked at, and turns what is found into checkpoints.
//
// Looks take turns, and so does whatever mounts or replaces the files. Whatever may write asks to be admitted
// first, and waits until the last command's changes have been read.
#pragma once

#include <vector>

#include "sandbox/context.hpp"
#include "sandbox/job.hpp"
#include "sandbox/timeline.hpp"
#include "sandbox/tracker.hpp"
#include "sandbox/write_clock.hpp"

namespace cubby::sandbox {

class Recorder {
 public:
  // How the files can be reached at one moment.
  struct Access {
    std::shared_ptr<isolation::Machine> machine;  // null if it is stopped
    std::function<tree::MountedRoot(const image::Image&)> open_files;
  };
  struct Hooks {
    std::function<Task<Access>()> reach;
    std::function<bool()> is_busy;  // whether any process runs
    std::function<std::vector<store::JobRecord>()> running_jobs;
    std::function<void()> before_first_record;
    std::function<store::Pin()> state;
  };
  struct Options {
    std::string sandbox;
    image::Ground ground = image::Ground::host;
    bool is_automatic = true;
    bool only_compares = false;  // when a job's changes are asked for, though it is not automatic
    std::uint64_t disk_limit = kMaxSize;
    std::set<std::string> excluded;
    // Its kernel keeps files open, so what was written through a mapping may have raised no event.
    bool holds_files = false;
    bool is_recorded = false;
    bool is_disposable = false;  // as in isolation::MachineSpec
  };

  // Keeps looks and writers out while it lives.
  struct Hold {
    Turnstile::Turn turn;
    std::shared_ptr<void> bar;
  };

  Recorder(const Context& context, Options options, Hooks hooks);

  // Follows these files from now on. Unless they are `fresh`, they may have changed since `head`.
  void follow(const store::SandboxFiles& files, store::Checkpoint head, bool fresh);
  void set_mode(const Options& options) {
    options_.is_automatic = options.is_automatic;
    options_.only_compares = options.only_compares;
  }
  const store::Checkpoint& head() const { return head_; }
  // Null unless the sandbox is recorded. Each checkpoint takes what is on it.
  const std::shared_ptr<replay::Tape>& tape() const { return tape_; }
  // Why the latest changes are in no checkpoint yet; empty if they are.
  const std::string& deferral() const { return deferral_; }
  bool is_automatic() const { return options_.is_automatic; }
  // Whether the last look or record failed, so that the head may not be what the files are.
  bool is_behind() const { return !deferral_.empty(); }
  bool has_newer_state() const { return hooks_.state().hash() != head_.state; }
  bool is_alone() const { return alone_; }
  // It grows whenever something starts that may write.
  std::uint64_t admissions() const { return admissions_; }
  // When the oldest write that is in no checkpoint may have been made. A write through a mapping counts only
  // from the look that finds it.
  std::optional<WallTime> unsaved_since() const { return is_quiet() ? std::nullopt : writes_.unsaved(); }
  // The same for the checkpoints that have been made since the last call.
  std::optional<WallTime> take_oldest_saved() { return writes_.take(); }
  const std::set<std::string>& excluded() const { return options_.excluded; }
  // Whether this is only a directory that Cubby made in order to mount something beneath it.
  bool is_scaffolding(snapshot::Change change, const std::string& path) const;

  // A machine has started, or one that was running has been taken over.
  void on_machine(bool has_processes);
  // Records what may have changed while nobody was looking.
  void catch_up();
  // Start the writer at once after this, and call one of the next three when it ends.
  Task<> admit();
  Job::Baseline begin_writer();
  void end_writer() { --writers_; }
  void end_job(const std::shared_ptr<Job>& job);
  void end_file_operation(std::vector<std::string> description, bool alone);
  // After end_writer, for a job that has a key: one durable write of its result and its checkpoint.
  Task<> commit(std::shared_ptr<Job> job, store::JobRecord result);

  Task<Turnstile::Turn> turn() { return turns_.enter(); }
  Task<Hold> hold();
  // The next five need a hold. After the first, tree() is the files at one instant since the call.
  Task<> look();
  // Makes tree() a checkpoint, unless it is as the head and `always` is false.
  Task<> record(store::Checkpoint checkpoint, bool always);
  // The same, for changes that nothing has claimed.
  Task<> record_unclaimed() { return write(unclaimed(), /*always=*/false); }
  // That, after a look.
  Task<> save_present();
  const store::Pin& tree() const { return tracker_->tree(); }

  // Call once it has stopped.
  Task<> rest();
  // Its files are about to be deleted.
  void abandon();
  Task<> close();

 private:
  // A checkpoint that is yet to be made. It has the documents of the moment that it stands for.
  struct Draft {
    store::Checkpoint checkpoint;
    store::Pin state;
    std::optional<store::JobRecord> result;
    replay::Tape::Mark mark;
  };

  Draft draft_of(store::Checkpoint checkpoint) const;
  Task<> write(Draft draft, bool always);
  void after_writer(store::Checkpoint checkpoint, bool alone, const std::shared_ptr<Job>& job);
  std::shared_ptr<void> raise_bar();
  Task<> run_look(Tracker::Look look);
  Task<> capture(Draft draft, std::shared_ptr<Job> job, std::shared_ptr<void> bar);
  Task<> try_capture(Draft draft, std::shared_ptr<Job> job, std::shared_ptr<void>& bar);
  snapshot::ChangeList changes_since(const store::Pin& start, const store::Pin& last,
                                     const snapshot::Capture* capture);
  Draft unclaimed() const;
  bool continues(const store::Checkpoint& checkpoint) const;
  bool is_quiet() const;
  bool is_due(Clock::time_point now);
  void start_ticking();
  Task<> tick();

  const Context& context_;
  Options options_;
  Hooks hooks_;
  std::shared_ptr<Tracker> tracker_;
  std::shared_ptr<replay::Tape> tape_;
  std::uint64_t generation_ = 0;
  store::Checkpoint head_;
  store::Pin head_pin_;
  // The tracker's tree as of the last look that has read all it needs. That look sets it when it ends.
  std::shared_ptr<store::Pin> settled_;
  std::vector<std::string> jobs_;  // that have ended since the head
  bool may_lag_ = false;
  WriteClock writes_;

  // No process is running, and none will start before it is admitted.
  bool alone_ = true;
  std::size_t writers_ = 0;
  std::uint64_t admissions_ = 0;
  std::uint64_t rested_at_ = 0;
  std::size_t bars_ = 0;
  bool is_held_ = false;
  Turnstile turns_;
  Condition changed_;

  std::string deferral_;
  Clock::time_point rests_until_;
  Clock::time_point last_look_;
  std::uint64_t unlayered_ = 0;
  std::uint64_t uncollected_ = 0;
  bool ticking_ = false;
  bool abandoned_ = false;
  bool closed_ = false;
  Condition closing_;
  TaskGroup tasks_;
};

}  // namespace cubby::sandbox
