// How often one thing may be looked at for changes.
//
// A look is paid for with rest, in proportion to its processor time. Some of that may be owed, since a few
// costly looks say little of the next: those after a large write read what later ones only check.
#pragma once

#include <algorithm>
#include <chrono>

#include "async/task.hpp"

namespace cubby::fleet {

class Pace {
 public:
  static constexpr std::chrono::seconds kMinRest{1};

  // Counts a look that has ended `now`, and gives the time of the next.
  Clock::time_point after_look(Clock::duration cost, Clock::time_point now) {
    const Clock::duration price = std::min<Clock::duration>(cost * kRestFactor, kMaxRest);
    paid_ = std::min(std::max(paid_, now) + price, now + kCredit + kMaxRest);
    return std::max(paid_ - kCredit, now + kMinRest);
  }

 private:
  static constexpr int kRestFactor = 20;
  static constexpr std::chrono::minutes kMaxRest{1};
  static constexpr std::chrono::minutes kCredit{3};

  Clock::time_point paid_;  // when nothing will be owed
};

}  // namespace cubby::fleet
