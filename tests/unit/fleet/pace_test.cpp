#include "fleet/pace.hpp"

#include "support.hpp"

namespace cubby::fleet {
namespace {

using namespace std::chrono_literals;

Pace::Duration settle(Pace& pace, Pace::Duration cost) {
  for (int look = 0; look < 1000; ++look) pace.rest_after(cost);
  return std::chrono::round<std::chrono::milliseconds>(pace.rest_after(cost));
}

TEST(Pace, RestsTwentyTimesTheUsualCostFromASecondToAMinute) {
  Pace pace;
  EXPECT_EQ(settle(pace, 100ms), 2s);
  EXPECT_EQ(settle(pace, 100s), 1min);
  EXPECT_EQ(settle(pace, 1ms), 1s);
}

TEST(Pace, TheTwoLooksThatReadALargeWriteAddUnderFourSeconds) {
  for (const auto usual : {1ms, 100ms, 1000ms}) {
    Pace pace;
    const auto before = settle(pace, usual);
    pace.rest_after(100s);
    EXPECT_LT(pace.rest_after(100s), before + 4s);
  }
}

TEST(Pace, CostlyLooksEarnTheirRestThoughEveryOtherIsCheap) {
  Pace pace;
  Pace::Duration rested{};
  for (int pair = 0; pair < 1000; ++pair) {
    rested += pace.rest_after(2s);
    rested += pace.rest_after(0s);
  }
  EXPECT_NEAR(rested / 2000.0s, 20, 0.5);
}

}  // namespace
}  // namespace cubby::fleet
