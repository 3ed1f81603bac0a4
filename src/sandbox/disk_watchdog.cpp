#include "sandbox/disk_watchdog.hpp"

#include <sys/statvfs.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/thread_meter.hpp"
#include "base/units.hpp"

namespace cubby::sandbox {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kSlack = 256_KiB;
constexpr auto kMinMeasurementGap = 10s;
constexpr auto kQuick = 20ms;
constexpr std::uint64_t kNear = 4_GiB;

}  // namespace

DiskAccount::DiskAccount(Subject subject)
    : subject_(std::move(subject)),
      ceiling_(subject_.limit),
      needs_baseline_(!subject_.is_new),
      next_measurement_(Clock::now() + (needs_baseline_ ? 0s : kMinMeasurementGap)) {}

bool DiskAccount::is_near_its_limit() const {
  return ceiling_ < measured_ + kNear;
}

DiskWatchdog::DiskWatchdog(int directory) : directory_(directory) {
  tasks_.spawn("the disk watchdog", patrol());
}

void DiskWatchdog::sample() {
  struct statvfs space{};
  if (::fstatvfs(directory_, &space) < 0) return;
  // An inode counts as disk_usage counts an empty file.
  const std::uint64_t free = space.f_bfree * space.f_frsize + space.f_ffree * 512;
  const std::uint64_t before = std::exchange(free_, free);
  if (free >= before) return;
  for (const auto& account : watched_) account->growth_ += before - free;
}

void DiskWatchdog::watch(const std::shared_ptr<DiskAccount>& account) {
  account->next_busy_check_ = Clock::now() + 500ms;
  if (watched_.contains(account)) return;
  sample();
  watched_.insert(account);
  if (watched_.size() == 1 || account->ceiling_ < kNear) changed_.notify();
}

Task<> DiskWatchdog::check(std::shared_ptr<DiskAccount> account) {
  sample();
  // What others free at the same moment hides growth.
  const bool is_due = account->is_quick_ && account->is_near_its_limit();
  if (is_due || account->measured_ + account->growth_ > account->ceiling_)
    co_await measure(std::move(account), is_due);
}

Task<> DiskWatchdog::measure(std::shared_ptr<DiskAccount> account, bool overdue) {
  const auto turn = co_await account->measuring_.enter();
  DiskAccount& it = *account;
  if (it.closed_ || (!overdue && it.measured_ + it.growth_ <= it.ceiling_)) co_return;
  const std::uint64_t before = it.measured_;
  const std::uint64_t growth = it.growth_;
  Clock::duration cost{};
  const auto walk = [&] {
    const auto metered = meter_thread(cost);
    return it.subject_.measure();
  };
  try {
    it.measured_ = co_await workers_.run(walk);
    it.growth_ -= growth;
  } catch (const Error& error) {
    if (!it.closed_) log::failure("measuring a sandbox's files", error);
    it.rests_until_ = Clock::now() + 250ms;
    co_return;
  }
  it.is_quick_ = cost < kQuick || it.measured_ < 1_MiB;
  it.next_measurement_ = Clock::now() + std::max<Clock::duration>(kMinMeasurementGap, cost * 100);
  // The growth was someone else's, and there is likely to be more of it.
  it.rests_until_ = Clock::now() + (it.measured_ <= before ? cost * 10 : Clock::duration());

  const std::uint64_t limit = it.subject_.limit;
  const std::uint64_t fitting = it.measured_ <= limit ? limit : it.measured_ + kSlack;
  if (std::exchange(it.needs_baseline_, false)) {
    it.ceiling_ = fitting;
  } else if (it.measured_ <= it.ceiling_) {
    it.ceiling_ = std::min(it.ceiling_, fitting);
  } else if (!it.closed_) {
    it.subject_.on_overflow();
    it.needs_baseline_ = true;
  }
}

// The patrol does not wait for the result, so that one sandbox's long walk cannot give another time to write.
void DiskWatchdog::inspect(const std::shared_ptr<DiskAccount>& account, Clock::time_point now) {
  const DiskAccount& it = *account;
  const bool overdue =
      now >= it.next_measurement_ && (it.growth_ > 0 || it.needs_baseline_ || it.is_near_its_limit());
  if (now < it.rests_until_ || (!overdue && it.measured_ + it.growth_ <= it.ceiling_) ||
      !it.measuring_.is_free()) {
    return;
  }
  tasks_.spawn("measuring a sandbox", measure(account, overdue));
}

Task<> DiskWatchdog::patrol() {
  while (!stopping_) {
    sample();
    std::uint64_t least_room = kMaxSize;
    const auto now = Clock::now();
    for (const auto& account : std::vector(watched_.begin(), watched_.end())) {
      bool leaves = account->closed_;
      if (!leaves && now >= account->next_busy_check_) {
        account->next_busy_check_ = now + 2s;
        leaves = !account->subject_.busy();
      }
      if (leaves) watched_.erase(account);
      if (leaves) {
        tasks_.spawn("measuring a sandbox", measure(account, false));
      } else {
        inspect(account, now);
        const std::uint64_t bound = std::min(account->ceiling_, account->measured_ + account->growth_);
        least_room = std::min(least_room, account->ceiling_ - bound);
      }
    }
    if (watched_.empty()) {
      co_await changed_.wait();
    } else {
      const auto pause = least_room < kNear ? 25ms : 500ms;
      co_await changed_.wait_until(Clock::now() + pause);
    }
  }
}

Task<> DiskWatchdog::shut_down() {
  stopping_ = true;
  changed_.notify();
  co_await tasks_.join();
  watched_.clear();
}

}  // namespace cubby::sandbox
