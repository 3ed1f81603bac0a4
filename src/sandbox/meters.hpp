// What the daemon counts, since it started.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <string_view>

#include "async/task.hpp"
#include "isolation/kind.hpp"

namespace cubby::sandbox {

struct Histogram {
  // In seconds.
  static constexpr std::array kBounds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                      0.25,  0.5,    1.0,   2.5,  5.0,   10.0, 30.0};

  std::array<std::uint64_t, kBounds.size() + 1> counts{};  // the last is of those above every bound
  double sum = 0;
};

struct Meters {
  // `operation` must be a literal.
  void time(std::string_view operation, isolation::Kind tier, Clock::time_point began) {
    const double seconds = std::chrono::duration<double>(Clock::now() - began).count();
    Histogram& histogram = latencies[{operation, tier}];
    ++histogram.counts.at(static_cast<std::size_t>(std::ranges::lower_bound(Histogram::kBounds, seconds) -
                                                   Histogram::kBounds.begin()));
    histogram.sum += seconds;
  }

  std::map<std::pair<std::string_view, isolation::Kind>, Histogram> latencies;
  std::uint64_t failed_saves = 0;
  std::uint64_t failed_restores = 0;
};

}  // namespace cubby::sandbox
