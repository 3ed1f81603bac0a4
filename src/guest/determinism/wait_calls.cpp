// Calls that wait for a limited time. They really wait, so that a timeout gives a server as long as it says.
// One that runs out moves the clock by its length, and one that ends early does not move it.
#include <linux/futex.h>
#include <sys/syscall.h>

#include "guest/determinism/deadline.hpp"
#include "guest/determinism/job.hpp"

namespace cubby::guest::determinism {
namespace {

using namespace std::chrono_literals;

constexpr long kFutexWaitv = 449;
constexpr long kFutexWait = 455;
constexpr int kFutexLockPi2 = 13;
// Results that only a tracer sees: the kernel will start the call again, unless a handler runs.
constexpr long kFirstRestart = -516;
constexpr long kLastRestart = -512;
constexpr Nanos kKeenestNap = 20us;
constexpr Nanos kLongestNap = 10ms;
constexpr Nanos kMostNaps = 1s;

bool was_interrupted(const Call& call) {
  return call.result() >= kFirstRestart && call.result() <= kLastRestart;
}

Wait wait_from_now(Call& call, Nanos length) {
  return {.began = call.job.clock.now(), .length = length};
}

// `ran_out` is the call's result when nothing came. `after` follows in any case.
void follow(Call& entered, Wait wait, long ran_out, std::function<void(Call&)> after = {}) {
  entered.thread.interrupted.reset();
  entered.then(
      [wait, ran_out, after = std::move(after), real_began = real_time(CLOCK_MONOTONIC)](Call& call) {
        Thread& thread = call.thread;
        // Otherwise a loop that waits for the rest of its time would never end while events keep coming.
        thread.real_waiting += real_time(CLOCK_MONOTONIC) - real_began;
        if (was_interrupted(call)) {
          thread.interrupted = wait;
          thread.left = {};
        } else if (call.result() == ran_out || thread.real_waiting >= wait.length) {
          call.job.clock.pass(wait.began, wait.length);
          thread.real_waiting = {};
        }
        if (after) after(call);
      });
}

template <std::size_t kIndex, long kRanOut>
void wait_for(Call& call) {
  const auto length = call.get<timespec>(call.argument(kIndex));
  if (is_valid(length) && from_timespec(length) > 0ns)
    follow(call, wait_from_now(call, from_timespec(length)), kRanOut);
}

template <std::size_t kIndex, long kRanOut>
void wait_until(Call& call) {
  const auto logical = call.get<timespec>(call.argument(kIndex));
  if (!is_valid(logical)) return;
  const Deadline deadline = translate_deadline(call.job.clock.now(), logical);
  call.point_argument_at(kIndex, Call::bytes_of(deadline.real));
  follow(call, wait_from_now(call, deadline.left), kRanOut);
}

template <std::size_t kIndex>
void wait_millis(Call& call) {
  follow(call, wait_from_now(call, std::chrono::milliseconds(call.int_argument(kIndex))), 0);
}

// These calls write back how much real time was left.
template <std::size_t kIndex, typename Time, Nanos (*kLength)(Time)>
void wait_counting_down(Call& entered) {
  const auto given = entered.get<Time>(entered.argument(kIndex));
  if (kLength(given) <= 0ns) return;
  follow(entered, wait_from_now(entered, kLength(given)), 0, [given](Call& call) {
    if (call.result() > 0) call.put(call.argument(kIndex), given);
  });
}

// A program that sleeps again for just what was left is finishing the same sleep.
template <std::size_t kIndex>
void sleep_for(Call& entered) {
  const Nanos length = from_timespec(entered.get<timespec>(entered.argument(kIndex)));
  const Thread& thread = entered.thread;
  const Wait wait =
      thread.interrupted && thread.left == length ? *thread.interrupted : wait_from_now(entered, length);
  follow(entered, wait, 0, [](Call& call) {
    const std::uint64_t left = call.argument(kIndex + 1);
    if (was_interrupted(call) && left != 0) call.thread.left = from_timespec(call.get<timespec>(left));
  });
}

// Go's monitor thread naps like this for as long as the program runs.
void on_nanosleep(Call& call) {
  const Nanos length = from_timespec(call.get<timespec>(call.argument(0)));
  if (call.thread.is_main() || length > kLongestNap || length < 0ns) return sleep_for<0>(call);
  call.thread.naps += length;
  if (call.thread.naps >= kMostNaps) publish_naps(call);
  // At its keenest, that thread takes any call that we have slowed down for a blocked one. It then moves the
  // goroutine to another thread, which has other random numbers.
  if (length != kKeenestNap || call.argument(1) != 0) return;
  static const timespec longer = to_timespec(kLongestNap);
  call.point_argument_at(0, Call::bytes_of(longer));
}

void on_clock_nanosleep(Call& call) {
  const int clock = call.int_argument(0);
  if (clock < 0 || clock == CLOCK_PROCESS_CPUTIME_ID) return;
  call.job.times.stamp_written();
  if ((call.argument(1) & TIMER_ABSTIME) != 0) return wait_until<2, 0>(call);
  sleep_for<2>(call);
}

void on_futex(Call& call) {
  switch (call.int_argument(1) & FUTEX_CMD_MASK) {
    case FUTEX_WAIT:
      return wait_for<3, -ETIMEDOUT>(call);
    case FUTEX_WAIT_BITSET:
    case FUTEX_WAIT_REQUEUE_PI:
    case FUTEX_LOCK_PI:
    case kFutexLockPi2:
      return wait_until<3, -ETIMEDOUT>(call);
    default:
      return;  // the argument is no time
  }
}

// The kernel goes on with an interrupted wait. Having run out, it has also taken its length in real time.
void on_restart(Call& call) {
  if (call.thread.interrupted) follow(call, *call.thread.interrupted, -ETIMEDOUT);
}

}  // namespace

void publish_naps(Call& call) {
  if (call.thread.naps > 0ns) call.job.clock.pass(call.job.clock.now(), std::exchange(call.thread.naps, {}));
}

std::vector<Rule> wait_rules() {
  using enum Rule::When;
  return {{SYS_nanosleep, on_nanosleep},
          {SYS_clock_nanosleep, on_clock_nanosleep},
          {SYS_restart_syscall, on_restart},
          {SYS_exit, publish_naps},
          {SYS_futex, on_futex, non_null, 3},
          {kFutexWaitv, wait_until<3, -ETIMEDOUT>, non_null, 3},
          {kFutexWait, wait_until<4, -ETIMEDOUT>, non_null, 4},
          {SYS_poll, wait_millis<2>, positive, 2},
          {SYS_epoll_wait, wait_millis<3>, positive, 3},
          {SYS_epoll_pwait, wait_millis<3>, positive, 3},
          {SYS_epoll_pwait2, wait_for<3, 0>, non_null, 3},
          {SYS_select, wait_counting_down<4, timeval, from_timeval>, non_null, 4},
          {SYS_pselect6, wait_counting_down<4, timespec, from_timespec>, non_null, 4},
          {SYS_ppoll, wait_counting_down<2, timespec, from_timespec>, non_null, 2},
          {SYS_rt_sigtimedwait, wait_for<2, -EAGAIN>, non_null, 2},
          {SYS_semtimedop, wait_for<3, -EAGAIN>, non_null, 3},
          {SYS_io_getevents, wait_for<4, 0>, non_null, 4},
          {SYS_mq_timedsend, wait_until<4, -ETIMEDOUT>, non_null, 4},
          {SYS_mq_timedreceive, wait_until<4, -ETIMEDOUT>, non_null, 4}};
}

}  // namespace cubby::guest::determinism
