// The cost of work, for pacing it. By the wall clock, one stall would look like work and earn a long rest.
#pragma once

#include <chrono>
#include <ctime>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/rollback.hpp"

namespace cubby {

inline std::chrono::nanoseconds thread_time() {
  timespec time{};
  check(::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time), "read the clock");
  return std::chrono::nanoseconds(nanoseconds(time));
}

// Adds the processor time that this thread spends while the result lives.
inline auto meter_thread(std::chrono::nanoseconds& total) {
  return Rollback([&total, began = thread_time()] { total += thread_time() - began; });
}

}  // namespace cubby
