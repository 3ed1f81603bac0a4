#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cubby::isolation {

// The tiers, the weakest first. Only their names are stored.
enum class Kind : std::uint8_t { container, gvisor };

inline constexpr std::array kKinds{Kind::container, Kind::gvisor};

constexpr std::string_view to_string(Kind kind) {
  return kind == Kind::container ? "container" : "gvisor";
}

inline Kind parse_kind(std::string_view name) {
  for (const Kind kind : kKinds) {
    if (name == to_string(kind)) return kind;
  }
  fail(Errc::invalid_argument, "{} is not an isolation tier; use container or gvisor", in_quotes(name));
}

}  // namespace cubby::isolation
