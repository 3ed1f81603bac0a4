#include "sandbox/services.hpp"

#include <algorithm>
#include <csignal>

namespace cubby::sandbox {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kFirstBackOff = 100ms;
constexpr Clock::duration kMaxBackOff = 30s;
// One that has run this long starts its back-off again.
constexpr auto kSteady = 10s;
constexpr auto kGrace = 3s;

}  // namespace

void Services::add(const Service& service, bool is_new) {
  const auto entry = entries_[service.name] =
      std::make_shared<Entry>(Entry{.service = service, .is_asked_for = is_new});
  tasks_.spawn("supervising a service", supervise(entry));
}

const Services::Status* Services::status(const std::string& name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second->status;
}

void Services::begin_afresh(Entry& entry) {
  ++entry.round;
  entry.due = {};
  entry.back_off = {};
  entry.status.problem.clear();
}

void Services::start() {
  is_on_ = true;
  for (const auto& [name, entry] : entries_) begin_afresh(*entry);
  changed_.notify();
}

void Services::pause() {
  is_on_ = false;
  for (const auto& [name, entry] : entries_) ++entry->round;
  changed_.notify();
}

Task<> Services::close() {
  for (const auto& [name, entry] : std::exchange(entries_, {})) entry->is_removed = true;
  changed_.notify();
  co_await tasks_.join();
}

Task<> Services::end_job(std::shared_ptr<Job> job, std::string reason) const {
  if (!job || !job->running()) co_return;
  job->interrupt(reason);
  job->running_task().send(wire::Signal{.number = SIGTERM});
  co_await job->task()->ended_by(Clock::now() + kGrace);
  co_await hooks_.kill(job);
}

Task<> Services::remove(std::string name) {
  const auto node = entries_.extract(name);
  if (!node) co_return;
  Entry& entry = *node.mapped();
  entry.is_removed = true;
  changed_.notify();
  co_await end_job(entry.status.job, "the service was removed");
  while (entry.is_supervised) co_await changed_.wait();
}

Task<> Services::restart(std::string name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) co_return;
  const std::shared_ptr<Entry> entry = found->second;
  entry->is_asked_for = true;
  begin_afresh(*entry);
  changed_.notify();
  co_await end_job(entry->status.job, "the service was restarted");
}

Task<> Services::run_once(Entry& entry) {
  const std::shared_ptr<Job> job = co_await hooks_.launch(entry.service);
  if (!job) {
    entry.due = Clock::now() + 250ms;
    co_return;
  }
  const std::uint64_t round = entry.round;
  entry.status.job = job;
  changed_.notify();
  if (entry.is_removed) co_await end_job(job, "the service was removed");
  co_await job->finished();
  // What it has left behind may hold its port.
  co_await hooks_.kill(job);
  const store::JobRecord& record = job->record();
  if (round != entry.round) co_return;
  if (entry.service.every.count() != 0 && record.status == store::JobStatus::exited && record.exit_code == 0)
    co_return;
  if (!record.reason.empty()) throw Error(Errc::unavailable, record.reason);
  fail(Errc::unavailable, "it exited with code {}{}", record.exit_code,
       record.exit_code == 0 ? ", and a service must stay in the foreground" : "");
}

// A run that is still going when the next is due takes its place, and those that a stop has missed are
// skipped.
Task<> Services::keep_schedule(Entry& entry) {
  const Millis every = entry.service.every;
  const auto next_after = [&](WallTime now) { return now + every - (now - entry.service.since) % every; };

  for (WallTime due = next_after(wall_now()); !entry.is_removed;) {
    if (wall_now() < due && !(is_on_ && std::exchange(entry.is_asked_for, false))) {
      co_await changed_.wait_until(Clock::now() + std::min<Millis>(due - wall_now(), 1min));
      continue;
    }
    try {
      co_await hooks_.wake();
      entry.status.problem.clear();
      if (is_on_) co_await run_once(entry);
    } catch (const Error& error) {
      entry.status.problem = error.what();
    }
    due = next_after(wall_now());
    changed_.notify();
  }
}

Task<> Services::supervise(std::shared_ptr<Entry> entry) {
  if (entry->service.every.count() != 0) co_await keep_schedule(*entry);
  while (!entry->is_removed) {
    if (!is_on_ || Clock::now() < entry->due) {
      const Clock::time_point due = is_on_ ? entry->due : Clock::time_point::max();
      co_await changed_.wait_until(due);
      continue;
    }
    const auto began = Clock::now();
    // Whatever comes of it, this is no busy loop.
    entry->due = began + 10ms;
    try {
      co_await run_once(*entry);
    } catch (const Error& error) {
      const bool was_steady = Clock::now() - began >= kSteady;
      entry->back_off =
          was_steady ? kFirstBackOff : std::clamp(entry->back_off * 2, kFirstBackOff, kMaxBackOff);
      entry->due = Clock::now() + entry->back_off;
      entry->status.problem = error.what();
      ++entry->status.restarts;
    }
    changed_.notify();
  }
  entry->is_supervised = false;
  changed_.notify();
}

}  // namespace cubby::sandbox
