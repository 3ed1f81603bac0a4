#include "engine/roaming.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace cubby::engine {

constexpr auto kKindNames = std::to_array<std::string_view>({"sandbox", "environment", "volume", "space"});

std::string_view to_string(Name::Kind kind) {
  return kKindNames.at(static_cast<std::size_t>(kind));
}

Name::Kind parse_kind(std::string_view name) {
  const auto* const found = std::ranges::find(kKindNames, name);
  if (found == kKindNames.end())
    fail(Errc::invalid_argument, "{} is not sandbox, environment, volume or space", in_quotes(name));
  return static_cast<Name::Kind>(found - kKindNames.begin());
}

std::string Name::text() const {
  return fmt::format("{} {}", to_string(kind), printable(name));
}

}  // namespace cubby::engine
