// All that the tracer knows of one job.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "guest/determinism/call.hpp"
#include "guest/determinism/file_numbers.hpp"
#include "guest/determinism/file_times.hpp"
#include "guest/determinism/listings.hpp"
#include "guest/determinism/logical_clock.hpp"
#include "guest/determinism/stream.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::guest::determinism {

struct ThreadGroup {
  pid_t id = 0;
  Stream random;
  std::weak_ptr<ThreadGroup> parent;
  unsigned children = 0;  // that live
  unsigned threads = 0;
  Nanos cpu_time{};
  std::uint64_t loan_address = 0;  // if it has our vDSO
  std::uint64_t steady_reads = 0;
  // While it has a random device open, all its calls stop: the filter cannot tell one read from another.
  bool has_random_device = false;
  // It has our ids, capabilities and root, so a path leads us where it leads the process.
  bool is_like_us = true;
};

struct Wait {
  Instant began;
  Nanos length{};
};

struct Thread {
  pid_t id = 0;
  std::shared_ptr<ThreadGroup> group;
  std::optional<Sequel> sequel;
  // A wait that a signal has cut short, and what the kernel said was left of it.
  std::optional<Wait> interrupted;
  Nanos left{};
  Nanos naps{};          // short sleeps that no other thread has seen yet
  Nanos real_waiting{};  // in the waits that ended early since one last ran out

  bool is_main() const { return id == group->id; }
};

struct Job {
  // In nanoseconds. Some programs, such as mktemp, take the clock's last digits for random.
  static constexpr std::uint64_t kPhases = 100'000;

  explicit Job(const wire::Determinism& given)
      : terms(given),
        clock(Nanos(given.epoch), Nanos(given.clock + given.key % kPhases)),
        numbers(given.shared),
        times(given, clock) {}

  wire::Determinism terms;
  LogicalClock clock;
  FileNumbers numbers;
  FileTimes times;
  Listings listings;
  std::map<pid_t, Thread> threads;
};

// Lets the other threads see a helper's naps.
void publish_naps(Call& call);

// Looks at the process's descriptors, and sets `has_random_device`.
void look_for_random_device(Call& call);
// For each stop of such a process, before a call and after it.
void watch_random_device(Call& call);
// After exec: replaces the vDSO, and seeds AT_RANDOM.
void prepare_program(Call& call);

// Whether a file of that name may be one that `stand_in_for` knows.
bool may_have_stand_in(std::string_view name);
// What the job reads in place of a file in which the kernel describes the machine.
std::optional<std::string> stand_in_for(Call& call, std::string_view path);

}  // namespace cubby::guest::determinism
