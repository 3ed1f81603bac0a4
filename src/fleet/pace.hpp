// How often one thing may be looked at for changes.
//
// A look is paid for with rest, in proportion to its processor time. That is spread over the looks that
// follow, since a few costly ones say little of the next: they read a large write that later ones only check.
#pragma once

#include <algorithm>
#include <chrono>

namespace cubby::fleet {

class Pace {
 public:
  using Duration = std::chrono::nanoseconds;

  Duration rest_after(Duration cost) {
    average_ += (std::min(cost * kRestFactor, kMaxRest) - average_) / kSpread;
    return std::max(average_, kMinRest);
  }

 private:
  static constexpr int kRestFactor = 20;
  static constexpr int kSpread = 32;
  static constexpr Duration kMinRest = std::chrono::seconds(1);
  static constexpr Duration kMaxRest = std::chrono::minutes(1);

  Duration average_{};
};

}  // namespace cubby::fleet
