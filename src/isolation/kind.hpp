#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cubby::isolation {

// The tiers, the weakest first. Only their names are stored.
enum class Kind : std::uint8_t { container, isolate, gvisor, microvm };

inline constexpr std::array kKinds{Kind::container, Kind::isolate, Kind::gvisor, Kind::microvm};

constexpr std::string_view to_string(Kind kind) {
  constexpr std::array<std::string_view, kKinds.size()> kNames{"container", "isolate", "gvisor", "microvm"};
  return kNames.at(static_cast<std::size_t>(kind));
}

inline Kind parse_kind(std::string_view name) {
  for (const Kind kind : kKinds) {
    if (name == to_string(kind)) return kind;
  }
  fail(Errc::invalid_argument, "{} is not an isolation tier; use container, gvisor, microvm or isolate",
       in_quotes(name));
}

// Where a sandbox goes if its tier is below `least`. That is never an isolate, which runs no Linux command.
constexpr Kind raised(Kind kind, Kind least) {
  return kind >= least ? kind : std::max(least, Kind::gvisor);
}

}  // namespace cubby::isolation
