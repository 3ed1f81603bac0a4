// Process ids that follow from a job's key. The kernel gives out the first free id after the last, and a
// deterministic sandbox's guest may say which was the last.
#pragma once

#include <unistd.h>

#include <string>

#include "guest/determinism/stream.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::guest::determinism {

inline void choose_next_pid(pid_t pid) {
  const std::string last = std::to_string(pid - 1);
  check(::pwrite(wire::kGuestPidsFd, last.data(), last.size(), 0), "choose a process id");
}

class PidRange {
 public:
  PidRange(pid_t first, pid_t end, std::uint64_t key)
      : first_(first), size_(static_cast<std::uint64_t>(end - first)), next_(mix(key, size_) % size_) {}
  pid_t take() { return first_ + static_cast<pid_t>(next_++ % size_); }

 private:
  pid_t first_;
  std::uint64_t size_;
  std::uint64_t next_;
};

// Each kind has a range, so that the threads of a runtime do not shift the ids of the processes after it.
inline pid_t shepherd_pid(const wire::Start& start) {
  return start.operation == wire::Operation::command ? PidRange(100, 290, start.determinism.key).take() : 2;
}

inline PidRange process_ids(std::uint64_t key) {
  return {300, 20'000, key};
}

inline PidRange thread_ids(std::uint64_t key) {
  return {20'000, 32'000, key};
}

}  // namespace cubby::guest::determinism
