// The time that a job sees. It moves when it is read and when a wait runs out, and by nothing else.
//
// The wall clock and the steady clock count their reads apart, and only main threads move the steady clock
// by whole ticks. Runtimes read that clock from helper threads at moments that no program controls, which
// would otherwise show in every date.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <tuple>

namespace cubby::guest::determinism {

using Nanos = std::chrono::nanoseconds;

timespec to_timespec(Nanos time);
// Saturates at a century, so that sums of two cannot overflow.
Nanos from_timespec(timespec time);
Nanos real_time(clockid_t clock);

struct Instant {
  Nanos wall{};
  Nanos steady{};
};

class LogicalClock {
 public:
  // The process, the system call that set the timer, and its id there.
  using TimerId = std::tuple<pid_t, long, std::uint64_t>;

  LogicalClock(Nanos epoch, Nanos start);

  // Does not move the clock.
  Instant now();
  Nanos boot() const { return boot_; }
  Nanos read_wall();
  Nanos read_steady(bool is_main_thread);
  // Moves the steady clock past the next `span` that starts on a multiple of that, and returns its start.
  // `recall` is called once, before the clock next moves. Nothing is lent while a timer may move it unseen.
  std::optional<Nanos> lend_steady(Nanos span, std::function<void()> recall);
  void recall_loan();
  // How far a read moves a clock. It grows in a loop that only watches the time, which so ends about when it
  // would have.
  Nanos tick();

  // A wait of `length` that started at `began` has run out.
  void pass(Instant began, Nanos length);
  // A length of zero stops the timer. The clock moves once the real timer has expired.
  void set_timer(TimerId id, Nanos length, Nanos interval);
  void drop_timers(pid_t process);

  // No clock has shown a later time than this one, which is by the wall clock.
  Nanos latest();

 private:
  struct Timer {
    Instant began;
    Nanos real_began;
    Nanos length;
    Nanos interval;
  };

  void expire_timers();

  Nanos boot_;
  Nanos phase_;  // of the start, within its millisecond
  Instant now_;
  Nanos fraction_{};  // of a tick, which helper threads have added to the steady clock
  std::uint64_t reads_since_wait_ = 0;
  std::map<TimerId, Timer> timers_;
  std::function<void()> recall_;
};

}  // namespace cubby::guest::determinism
