// Enforces disk limits where the file system has no quota.
//
// Measuring a sandbox means walking its files, so it is done rarely. The file system's own growth is cheap to
// read and bounds every sandbox's; only one whose bound passes its limit is measured. Deletions elsewhere can
// hide growth, so a busy sandbox is also measured now and then. With no busy sandbox, the watchdog sleeps.
#pragma once

#include <functional>
#include <memory>
#include <set>

#include "async/condition.hpp"
#include "async/workers.hpp"

namespace cubby::sandbox {

// One running machine's use of the disk.
class DiskAccount {
 public:
  struct Subject {
    std::uint64_t limit = 0;
    bool is_new = false;                     // has no files yet
    std::function<std::uint64_t()> measure;  // runs on a worker
    std::function<bool()> busy;
    std::function<void()> on_overflow;  // must end the writers
  };
  explicit DiskAccount(Subject subject);

  // The subject's functions are not called after this, except for a measurement that has begun.
  void close() { closed_ = true; }

 private:
  friend class DiskWatchdog;
  bool is_near_its_limit() const;

  Subject subject_;
  bool closed_ = false;
  std::uint64_t measured_ = 0;
  std::uint64_t growth_ = 0;  // of the file system since then, while this was watched
  // Above the limit while the sandbox is, so that a command can still run to delete something.
  std::uint64_t ceiling_;
  bool needs_baseline_;
  bool is_quick_ = true;  // to measure
  Clock::time_point next_measurement_;
  Clock::time_point rests_until_;
  Clock::time_point next_busy_check_;
  Turnstile measuring_;
};

class DiskWatchdog {
 public:
  // `directory` is any on the file system.
  explicit DiskWatchdog(int directory);

  // Call before anything starts that may write.
  void watch(const std::shared_ptr<DiskAccount>& account);
  // Enforces the limit now. It waits for a walk if the sandbox may be over, or is near it and cheap to walk.
  Task<> check(std::shared_ptr<DiskAccount> account);
  Task<> shut_down();

 private:
  Task<> patrol();
  void sample();
  void inspect(const std::shared_ptr<DiskAccount>& account, Clock::time_point now);
  Task<> measure(std::shared_ptr<DiskAccount> account, bool overdue);

  int directory_;
  std::uint64_t free_ = 0;
  std::set<std::shared_ptr<DiskAccount>> watched_;
  Workers workers_{4};
  Condition changed_;
  TaskGroup tasks_;
  bool stopping_ = false;
};

}  // namespace cubby::sandbox
