#include "blueprint/spelling.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace cubby::blueprint {
namespace {

constexpr std::size_t kMaxWord = 64;

// Two letters that have changed places count once.
std::size_t distance(std::string_view a, std::string_view b) {
  std::vector cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      cost[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      cost[i][j] = std::min(
          {cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost.back().back();
}

}  // namespace

std::string likely_meant(std::string_view word, const std::vector<std::string>& names) {
  std::string best;
  std::size_t least = word.size() <= 4 ? 2 : 3;
  for (const std::string& name : names) {
    if (std::max(word.size(), name.size()) > kMaxWord) continue;
    if (const std::size_t slips = distance(to_lower(word), name); slips < least) {
      least = slips;
      best = name;
    }
  }
  return best;
}

}  // namespace cubby::blueprint
