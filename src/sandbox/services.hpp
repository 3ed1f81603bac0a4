// Keeps a sandbox's services running while it has a machine. Each run of one is a job like any other, so it
// outlives the daemon, and the next daemon goes on from the job that it finds.
#pragma once

#include <map>

#include "sandbox/job.hpp"
#include "sandbox/settings.hpp"

namespace cubby::sandbox {

class Services {
 public:
  struct Hooks {
    // The service's job that is running, or else a new one. Null if there is no machine.
    std::function<Task<std::shared_ptr<Job>>(Service)> launch;
    // Ends all that a job has started.
    std::function<Task<>(std::shared_ptr<Job>)> kill;
    // A schedule is due while there is no machine.
    std::function<Task<>()> wake;
  };

  struct Status {
    std::shared_ptr<Job> job;  // the latest
    std::string problem;       // why it last ended, or could not start
    std::uint64_t restarts = 0;
    bool is_running() const { return job && job->running(); }
  };

  explicit Services(Hooks hooks) : hooks_(std::move(hooks)) {}

  // If it has a schedule, a new one also runs at once.
  void add(const Service& service, bool is_new = false);
  // These two return when its processes have ended.
  Task<> remove(std::string name);
  Task<> restart(std::string name);
  // Null once it is removed.
  const Status* status(const std::string& name) const;
  // Returns when any status may have changed, or at the deadline.
  Task<bool> wait_until(Clock::time_point deadline) { return changed_.wait_until(deadline); }

  // A machine has started, or is about to end.
  void start();
  void pause();
  Task<> close();

 private:
  struct Entry {
    Service service;
    Status status;
    Clock::time_point due;
    Clock::duration back_off{};
    std::uint64_t round = 0;    // changes when its job is ended on purpose
    bool is_asked_for = false;  // a run ahead of its schedule
    bool is_removed = false;
    bool is_supervised = true;
  };

  Task<> supervise(std::shared_ptr<Entry> entry);
  Task<> keep_schedule(Entry& entry);
  Task<> run_once(Entry& entry);
  Task<> end_job(std::shared_ptr<Job> job, std::string reason) const;
  static void begin_afresh(Entry& entry);

  Hooks hooks_;
  std::map<std::string, std::shared_ptr<Entry>> entries_;
  bool is_on_ = false;
  Condition changed_;
  TaskGroup tasks_;
};

}  // namespace cubby::sandbox
