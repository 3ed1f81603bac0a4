// Times as programs give them to the kernel.
#pragma once

#include <sys/time.h>

#include <algorithm>

#include "guest/determinism/logical_clock.hpp"

namespace cubby::guest::determinism {

inline bool is_valid(timespec time) {
  return time.tv_sec >= 0 && time.tv_nsec >= 0 && time.tv_nsec < 1'000'000'000;
}

inline Nanos from_timeval(timeval time) {
  return from_timespec({.tv_sec = time.tv_sec, .tv_nsec = time.tv_usec % 1'000'000 * 1000});
}

struct Deadline {
  Nanos left;
  timespec real;  // as far from the kernel's present
};

// A deadline's size tells which clock it is by, which saves knowing the clock of every timer.
inline Deadline translate_deadline(Instant now, timespec logical) {
  const Nanos time = from_timespec(logical);
  const bool is_wall = time > now.wall / 2;
  const Nanos left = std::max(time - (is_wall ? now.wall : now.steady), Nanos::zero());
  return {.left = left, .real = to_timespec(real_time(is_wall ? CLOCK_REALTIME : CLOCK_MONOTONIC) + left)};
}

}  // namespace cubby::guest::determinism
