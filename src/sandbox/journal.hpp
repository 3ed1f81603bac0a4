// A sandbox's jobs, running and past.
//
// A job is the guest's until its output and result are stored, and only then released. So whenever the daemon
// dies, each job is either in the catalog or offered again by the guest, and storing it twice is harmless.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>

#include "sandbox/context.hpp"
#include "sandbox/job.hpp"
#include "sandbox/recorder.hpp"
#include "sandbox/settings.hpp"

namespace cubby::sandbox {

class Journal {
 public:
  // What a job's result depends on, besides the guest's word.
  struct Probes {
    std::function<std::uint64_t()> out_of_memory_kills;
    std::function<Task<>()> check_disk;
    std::function<bool()> is_hibernated;
    // Null unless the job is a step of a recording.
    std::function<std::shared_ptr<replay::StepTake>(wire::Start&, const Command&)> begin_take;
  };

  // Collects the jobs that end while it lives.
  struct Follower {
    std::deque<store::JobRecord> ended;
    bool fell_behind = false;
    bool closed = false;
    Condition changed;

    // Nothing once it is closed and empty.
    Task<std::optional<store::JobRecord>> next();
    void close();
  };

  Journal(const Context& context, std::string sandbox, Recorder& recorder, Probes probes)
      : context_(context), sandbox_(std::move(sandbox)), recorder_(recorder), probes_(std::move(probes)) {}

  // After a restart: load, then resume for each job that a guest still has, then close_abandoned.
  Task<> load();
  void resume(const std::shared_ptr<GuestTask>& task, const std::string& note);
  Task<> close_abandoned(std::string reason);
  // The daemon is stopping, and the jobs that now lose their guest go on in its saved memory.
  void leave_running() { is_leaving_ = true; }
  // Before those jobs go on from saved memory, whose copy is in `directory`. One of them that has ended since
  // keeps its result and its output, under a new id.
  Task<> revive(std::vector<std::string> jobs, int directory);

  // Most throwaway sandboxes are gone before anything could need their record. `enroll` adds the sandbox to
  // the catalog, on its thread, once a job has lasted a moment.
  void defer_enrolment(std::function<void()> enroll) { enroll_ = std::move(enroll); }
  // False if it is too late.
  bool cancel_enrolment() { return std::exchange(enroll_, nullptr) != nullptr; }
  void enroll_now();

  // Open a reader before awaiting anything, and then await Job::started. A command that has a key needs the
  // checkpoint that claims it.
  std::shared_ptr<Job> start(GuestLink& link, std::vector<std::string> environment, const Command& command,
                             const store::Checkpoint* claim = nullptr);
  void interrupt_running(const std::string& reason);
  void note_denial(const store::Denial& denial);
  // Null if it has no job that is running.
  std::shared_ptr<Job> running_service(const std::string& name) const;
  std::shared_ptr<Job> unfinished(const std::string& id) const;
  // The jobs that are running, and have a pid.
  std::vector<std::shared_ptr<Job>> processes() const;
  // Its id, or empty. Of jobs that have ended, it knows the last few that had a remark.
  std::string job_with_pid(std::uint32_t pid) const;
  std::size_t running() const;
  // When a job last kept the sandbox awake. Any does that someone is attached to.
  Clock::time_point last_wakeful(const std::function<bool(const Job&)>& may_sleep) const;
  std::vector<store::JobRecord> running_jobs() const;
  Task<> all_concluded();
  // Waits until everything is stored, and ends the followers.
  Task<> close();

  Task<std::shared_ptr<Job>> find(std::string id);
  // Oldest first, starting after the job with the number `after`.
  Task<std::vector<store::JobRecord>> page(std::uint64_t after, std::size_t limit);
  // The last `count` jobs, and older ones that still run.
  Task<std::vector<store::JobRecord>> recent(std::size_t count);
  std::shared_ptr<Follower> follow();

 private:
  void adopt(const std::shared_ptr<Job>& job, std::uint64_t kills_before);
  Task<> supervise(std::shared_ptr<Job> job, std::unique_ptr<GuestTask::Cursor> cursor,
                   std::uint64_t kills_before);
  Task<> log_output(std::shared_ptr<Job> job, std::unique_ptr<GuestTask::Cursor> cursor,
                    std::uint64_t& disk_size);
  Task<> commit(std::shared_ptr<Job> job, std::uint64_t log_bytes);
  bool ran_out_of_memory(const Job& job, std::uint64_t kills_before);
  Task<> store(store::JobRecord record);
  void announce(const store::JobRecord& record);

  const Context& context_;
  std::string sandbox_;
  Recorder& recorder_;
  Probes probes_;
  std::function<void()> enroll_;
  bool is_leaving_ = false;
  Clock::time_point last_end_;
  std::uint64_t last_number_ = 0;
  std::uint64_t kills_explained_ = 0;
  std::uint64_t logged_since_shedding_ = 0;
  std::map<std::string, std::shared_ptr<Job>> live_;  // until stored
  std::vector<std::pair<std::uint32_t, std::string>> ended_;
  std::vector<std::weak_ptr<Follower>> followers_;
  Condition concluded_;
  TaskGroup tasks_;
};

// A job's id is its task's, in base 36.
std::optional<wire::TaskId> task_id_of(const std::string& job);

}  // namespace cubby::sandbox
