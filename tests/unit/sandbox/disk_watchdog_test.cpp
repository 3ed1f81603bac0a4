#include "sandbox/disk_watchdog.hpp"

#include <atomic>
#include <thread>

#include "async/pause.hpp"
#include "base/thread_meter.hpp"
#include "base/units.hpp"
#include "support.hpp"

namespace cubby::sandbox {
namespace {

using namespace std::chrono_literals;

// Its first measurement waits, as on a busy disk, and finds it at its limit. The next finds it over.
struct Stalling {
  explicit Stalling(std::uint64_t limit) {
    const auto measure = [this, limit] {
      if (walks == 0) std::this_thread::sleep_for(500ms);
      return limit + walks++;
    };
    account =
        std::make_shared<DiskAccount>(DiskAccount::Subject{.limit = limit,
                                                           .is_new = true,
                                                           .measure = measure,
                                                           .busy = [] { return true; },
                                                           .on_overflow = [this] { is_stopped = true; }});
  }

  std::atomic<std::uint64_t> walks = 0;
  bool is_stopped = false;
  std::shared_ptr<DiskAccount> account;
};

Task<> end_two_jobs(std::shared_ptr<DiskAccount> account) {
  const Scratch scratch;
  DiskWatchdog watchdog(scratch.fd());
  co_await watchdog.check(account);
  co_await watchdog.check(account);
  co_await watchdog.shut_down();
}

TEST(DiskWatchdog, MeasuresAtTheEndOfAJobThoughTheLastWalkHadToWait) {
  const auto sandbox = std::make_unique<Stalling>(2_MiB);
  run_to_completion(end_two_jobs(sandbox->account));
  EXPECT_TRUE(sandbox->is_stopped);
}

TEST(DiskWatchdog, DoesNotRepeatACostlyWalkAtTheEndOfEachJob) {
  int walks = 0;
  const auto measure = [&] {
    for (const auto began = thread_time(); thread_time() - began < 30ms;) continue;
    ++walks;
    return 2_MiB;
  };
  run_to_completion(end_two_jobs(std::make_shared<DiskAccount>(DiskAccount::Subject{
      .limit = 3_GiB, .is_new = true, .measure = measure, .busy = {}, .on_overflow = {}})));
  EXPECT_EQ(walks, 1);
}

// Writes until the sandbox is stopped, or a neighbour whose walks never wait has had 100 since the stall.
Task<> write_beside_a_neighbour(Stalling* sandbox) {
  const Scratch scratch;
  std::atomic<int> walks = 0;
  const auto measure = [&]() -> std::uint64_t {
    if (sandbox->walks > 0) ++walks;
    return 0;
  };
  const auto neighbour = std::make_shared<DiskAccount>(DiskAccount::Subject{
      .is_new = true, .measure = measure, .busy = [] { return true; }, .on_overflow = {}});
  DiskWatchdog watchdog(scratch.fd());
  watchdog.watch(sandbox->account);
  watchdog.watch(neighbour);
  for (int file = 0; !sandbox->is_stopped && walks < 100; ++file) {
    write_file(scratch.fd(), std::to_string(file), "x");
    co_await pause_until(Clock::now() + 5ms);
  }
  co_await watchdog.shut_down();
}

TEST(DiskWatchdog, DoesNotLookAwayFromAWriterBecauseAWalkHadToWait) {
  Stalling sandbox(0);
  run_to_completion(write_beside_a_neighbour(&sandbox));
  EXPECT_TRUE(sandbox.is_stopped);
}

}  // namespace
}  // namespace cubby::sandbox
