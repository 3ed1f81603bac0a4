#include "guest/determinism/logical_clock.hpp"

#include "guest/determinism/stream.hpp"
#include "support.hpp"

namespace cubby::guest::determinism {
namespace {

using namespace std::chrono_literals;

constexpr Nanos kStart = 1'000'000s;

TEST(LogicalClock, NeverGoesBackBetweenThreads) {
  LogicalClock clock(kStart, kStart);
  Nanos last{};
  for (int read = 0; read < 30'000; ++read) {
    const Nanos now = clock.read_steady(/*is_main_thread=*/read % 2500 == 0);
    ASSERT_GT(now, last);
    last = now;
  }
}

TEST(LogicalClock, KeepsReadsOfTheSteadyClockOutOfTheDate) {
  LogicalClock clock(kStart, kStart);
  for (int read = 0; read < 500; ++read) clock.read_steady(/*is_main_thread=*/read % 2 == 0);
  EXPECT_EQ(clock.read_wall(), kStart + 1us);
}

TEST(LogicalClock, CountsWaitsThatOverlapOnce) {
  LogicalClock clock(kStart, kStart);
  const Instant began = clock.now();
  clock.pass(began, 3s);
  clock.pass(began, 2s);
  EXPECT_EQ(clock.latest(), kStart + 3s);
}

// Recordings that users keep depend on it.
TEST(Stream, NeverChanges) {
  EXPECT_EQ(Stream(0).take(8), "\xAF\xCD\x1D\x7B\x39\xA8\x20\xE2");
}

TEST(Stream, BranchesDoNotDependOnWhatWasTaken) {
  Stream one(1);
  Stream other(1);
  one.take(100);
  const std::string first = one.branch().take(16);
  EXPECT_EQ(other.branch().take(16), first);
  EXPECT_NE(other.branch().take(16), first);
}

}  // namespace
}  // namespace cubby::guest::determinism
