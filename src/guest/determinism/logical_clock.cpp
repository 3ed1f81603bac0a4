#include "guest/determinism/logical_clock.hpp"

#include <algorithm>
#include <ctime>
#include <utility>

namespace cubby::guest::determinism {
namespace {

using namespace std::chrono_literals;

constexpr Nanos kUptimeAtEpoch = 1000s;
constexpr Nanos kTick = 1us;
constexpr Nanos kBusyTick = 20us;
constexpr std::uint64_t kBusyAfterReads = 10'000;
constexpr std::chrono::seconds kLongest = std::chrono::years(100);

}  // namespace

timespec to_timespec(Nanos time) {
  return {.tv_sec = time / 1s, .tv_nsec = (time % 1s).count()};
}

Nanos from_timespec(timespec time) {
  return std::clamp(std::chrono::seconds(time.tv_sec), -kLongest, kLongest) + Nanos(time.tv_nsec) % 1s;
}

Nanos real_time(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return from_timespec(time);
}

LogicalClock::LogicalClock(Nanos epoch, Nanos start)
    : boot_(epoch - kUptimeAtEpoch), phase_(start % 1ms), now_{.wall = start, .steady = start - boot_} {}

Instant LogicalClock::now() {
  expire_timers();
  return now_;
}

Nanos LogicalClock::tick() {
  return ++reads_since_wait_ > kBusyAfterReads ? kBusyTick : kTick;
}

Nanos LogicalClock::read_wall() {
  expire_timers();
  return now_.wall += tick();
}

std::optional<Nanos> LogicalClock::lend_steady(Nanos span, std::function<void()> recall) {
  recall_loan();
  if (!timers_.empty()) return std::nullopt;
  recall_ = std::move(recall);
  const Nanos start = (now_.steady + fraction_ + span - 1ns) / span * span;
  now_.steady = start + span;
  fraction_ = {};
  return start;
}

void LogicalClock::recall_loan() {
  if (recall_) std::exchange(recall_, nullptr)();
}

Nanos LogicalClock::read_steady(bool is_main_thread) {
  recall_loan();
  expire_timers();
  if (!is_main_thread && ++fraction_ < kTick) return now_.steady + fraction_;
  fraction_ = {};
  return now_.steady += is_main_thread ? tick() : kBusyTick * kTick.count();
}

void LogicalClock::pass(Instant began, Nanos length) {
  recall_loan();
  // Ending a whole number of milliseconds after the start forgets how many reads came before.
  const auto end = [&](Nanos from) {
    return length < 1ms ? from + length
                        : std::chrono::ceil<std::chrono::milliseconds>(from + length - phase_) + phase_;
  };
  now_ = {.wall = std::max(now_.wall, end(began.wall)), .steady = std::max(now_.steady, end(began.steady))};
  reads_since_wait_ = 0;
}

void LogicalClock::set_timer(TimerId id, Nanos length, Nanos interval) {
  recall_loan();
  const Instant began = now();
  timers_.erase(id);
  if (length <= Nanos::zero()) return;
  timers_[id] = {
      .began = began, .real_began = real_time(CLOCK_MONOTONIC), .length = length, .interval = interval};
}

void LogicalClock::drop_timers(pid_t process) {
  expire_timers();
  std::erase_if(timers_, [&](const auto& entry) { return std::get<0>(entry.first) == process; });
}

void LogicalClock::expire_timers() {
  if (timers_.empty()) return;
  const Nanos real_now = real_time(CLOCK_MONOTONIC);
  for (auto entry = timers_.begin(); entry != timers_.end();) {
    Timer& timer = entry->second;
    const Nanos overdue = real_now - timer.real_began - timer.length;
    const bool repeats = timer.interval > Nanos::zero();
    if (overdue >= Nanos::zero()) {
      if (repeats) timer.length += overdue - overdue % timer.interval;
      pass(timer.began, timer.length);
      timer.length += timer.interval;
    }
    entry = overdue >= Nanos::zero() && !repeats ? timers_.erase(entry) : std::next(entry);
  }
}

Nanos LogicalClock::latest() {
  expire_timers();
  return std::max(now_.wall, boot_ + now_.steady);
}

}  // namespace cubby::guest::determinism
