// Calls that read a clock or set a timer.
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/times.h>

#include "guest/determinism/deadline.hpp"
#include "guest/determinism/job.hpp"
#include "guest/determinism/vdso.hpp"

namespace cubby::guest::determinism {
namespace {

using namespace std::chrono_literals;

constexpr Nanos kUserTick = 10ms;

timeval to_timeval(Nanos time) {
  return {.tv_sec = time / 1s, .tv_usec = time % 1s / 1us};
}

Nanos read_wall(Call& call) {
  publish_naps(call);
  return call.job.clock.read_wall();
}

Nanos read_steady(Call& call) {
  return call.job.clock.read_steady(call.thread.is_main()) + call.thread.naps;
}

// A process that keeps reading gets the next readings in advance, unless other threads of it could take them.
Nanos read_or_borrow_steady(Call& call) {
  constexpr std::uint64_t kReadsBeforeLoans = 32;
  const std::shared_ptr<ThreadGroup> group = call.thread.group;
  if (group->loan_address == 0 || group->threads > 1 || ++group->steady_reads <= kReadsBeforeLoans)
    return read_steady(call);
  const auto recall = [group, address = group->loan_address] {
    // Otherwise it has ended, or runs another program.
    if (group->threads > 0 && group->steady_reads > kReadsBeforeLoans)
      write_memory(group->id, address, Call::bytes_of(std::uint64_t{0}));
  };
  const std::optional<Nanos> start = call.job.clock.lend_steady(Nanos(kLoanSpan), recall);
  if (!start) return read_steady(call);
  call.put(group->loan_address, static_cast<std::uint64_t>(start->count()) + 2 * kLoanStep);
  return *start + Nanos(kLoanStep);
}

Nanos read_cpu(Call& call) {
  return call.thread.group->cpu_time += call.job.clock.tick();
}

std::optional<Nanos> read_clock(Call& call, clockid_t clock) {
  switch (clock) {
    case CLOCK_REALTIME:
    case CLOCK_REALTIME_COARSE:
    case CLOCK_REALTIME_ALARM:
    case CLOCK_TAI:
      return read_wall(call);
    case CLOCK_MONOTONIC:
      return read_or_borrow_steady(call);
    case CLOCK_MONOTONIC_COARSE:
    case CLOCK_MONOTONIC_RAW:
    case CLOCK_BOOTTIME:
    case CLOCK_BOOTTIME_ALARM:
      return read_steady(call);
    case CLOCK_PROCESS_CPUTIME_ID:
    case CLOCK_THREAD_CPUTIME_ID:
      return read_cpu(call);
    default:
      // Negative numbers name the CPU clocks of given processes and threads.
      return clock < 0 ? std::optional(read_cpu(call)) : std::nullopt;
  }
}

void on_clock_gettime(Call& call) {
  const auto time = read_clock(call, call.int_argument(0));
  if (time) call.put(call.argument(1), to_timespec(*time));
  call.answer(time ? 0 : -EINVAL);
}

void on_gettimeofday(Call& call) {
  if (call.argument(0) != 0) call.put(call.argument(0), to_timeval(read_wall(call)));
  if (call.argument(1) != 0) call.put(call.argument(1), std::uint64_t{0});
  call.answer(0);
}

void on_time(Call& call) {
  const time_t now = read_wall(call) / 1s;
  if (call.argument(0) != 0) call.put(call.argument(0), now);
  call.answer(now);
}

void on_times(Call& call) {
  if (call.argument(0) != 0) call.put(call.argument(0), tms{.tms_utime = read_cpu(call) / kUserTick});
  call.answer(read_steady(call) / kUserTick);
}

void on_getrusage(Call& call) {
  const int who = call.int_argument(0);
  if (who != RUSAGE_SELF && who != RUSAGE_THREAD && who != RUSAGE_CHILDREN) return;
  rusage usage{};
  if (who != RUSAGE_CHILDREN) usage.ru_utime = to_timeval(read_cpu(call));
  call.put(call.argument(1), usage);
  call.answer(0);
}

template <std::size_t kUsage>
void on_wait_for_child(Call& entered) {
  entered.then([](Call& call) {
    if (call.result() >= 0) call.put(call.argument(kUsage), rusage{});
  });
}

// Set before the kernel's, so that ours has expired by the time that the program hears of it.
void set_timer(Call& call, long kind, std::uint64_t id, Nanos length, Nanos interval = {}) {
  call.job.clock.set_timer({call.thread.group->id, kind, id}, length, interval);
}

void on_alarm(Call& call) {
  set_timer(call, SYS_setitimer, 0, std::chrono::seconds(static_cast<unsigned>(call.argument(0))));
}

void on_setitimer(Call& call) {
  if (call.int_argument(0) != ITIMER_REAL) return;
  const auto timer = call.argument(1) == 0 ? itimerval{} : call.get<itimerval>(call.argument(1));
  set_timer(call, SYS_setitimer, 0, from_timeval(timer.it_value), from_timeval(timer.it_interval));
}

// timerfd_settime has the same arguments, and the same flag for a deadline.
void on_timer_settime(Call& call) {
  auto timer = call.get<itimerspec>(call.argument(2));
  Nanos length = from_timespec(timer.it_value);
  if ((call.argument(1) & TIMER_ABSTIME) != 0 && length > Nanos::zero() && is_valid(timer.it_value)) {
    const Deadline deadline = translate_deadline(call.job.clock.now(), timer.it_value);
    length = deadline.left;
    timer.it_value = deadline.real;
    call.point_argument_at(2, Call::bytes_of(timer));
  }
  set_timer(call, call.number(), call.argument(0), length, from_timespec(timer.it_interval));
}

void on_timer_delete(Call& call) {
  set_timer(call, SYS_timer_settime, call.argument(0), {});
}

}  // namespace

std::vector<Rule> time_rules() {
  using enum Rule::When;
  return {{SYS_clock_gettime, on_clock_gettime},
          {SYS_gettimeofday, on_gettimeofday},
          {SYS_time, on_time},
          {SYS_times, on_times},
          {SYS_getrusage, on_getrusage},
          {SYS_wait4, on_wait_for_child<3>, non_null, 3},
          {SYS_waitid, on_wait_for_child<4>, non_null, 4},
          {SYS_alarm, on_alarm},
          {SYS_setitimer, on_setitimer},
          {SYS_timer_settime, on_timer_settime},
          {SYS_timerfd_settime, on_timer_settime},
          {SYS_timer_delete, on_timer_delete}};
}

}  // namespace cubby::guest::determinism
