#include "fleet/pace.hpp"

#include "support.hpp"

namespace cubby::fleet {
namespace {

using namespace std::chrono_literals;

struct Looks {
  // Looks when it is due, and gives the rest that follows.
  Clock::duration rest_after(Clock::duration cost) {
    const Clock::time_point ended = now + cost;
    now = pace.after_look(cost, ended);
    return now - ended;
  }

  Pace pace;
  Clock::time_point now;
};

TEST(Pace, TheLooksThatReadOneLargeWriteDoNotPutOffTheNext) {
  for (const auto cost : {1s, 3s, 100s}) {
    Looks looks;
    for (int look = 0; look < 3; ++look) EXPECT_EQ(looks.rest_after(cost), 1s);
    for (int look = 0; look < 10; ++look) EXPECT_EQ(looks.rest_after(1ms), 1s);
  }
}

TEST(Pace, LooksTakeATwentiethOfACoreThoughEveryOtherIsCheap) {
  Looks looks;
  for (int pair = 0; pair < 1000; ++pair) {
    looks.rest_after(2s);
    looks.rest_after(0s);
  }
  EXPECT_NEAR(2000.0s / looks.now.time_since_epoch(), 0.05, 0.001);
}

TEST(Pace, ARestIsAMinuteAtMostEvenAfterLooksThatWereNotDue) {
  Looks looks;
  for (int push = 0; push < 100; ++push) EXPECT_LE(looks.pace.after_look(100s, looks.now), looks.now + 1min);
  looks.now += 1min;
  EXPECT_EQ(looks.rest_after(1ms), 1s);
}

}  // namespace
}  // namespace cubby::fleet
