#include "base/units.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cubby {
namespace {

constexpr std::string_view kDigits = "0123456789.";

// Takes a decimal number, without sign or exponent, off the front of `text`.
std::optional<double> take_decimal(std::string_view& text) {
  const std::size_t size = std::min(text.find_first_not_of(kDigits), text.size());
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.begin() + size, value);
  if (error != std::errc() || end != text.begin() + size) return std::nullopt;
  text.remove_prefix(size);
  return value;
}

std::optional<double> size_unit(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const std::size_t power = std::string_view("kmgtp").find(unit[0]);
  unit.remove_prefix(1);
  if (power == std::string_view::npos || !(unit.empty() || unit == "b" || unit == "i" || unit == "ib")) {
    return std::nullopt;
  }
  return std::pow(1024.0, static_cast<double>(power + 1));
}

std::optional<double> duration_unit(std::string_view unit) {
  constexpr auto kUnits = std::to_array<std::pair<std::string_view, double>>(
      {{"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"h", 3600e3}, {"d", 86400e3}});
  for (const auto& [name, millis] : kUnits) {
    if (name == unit) return millis;
  }
  return std::nullopt;
}

}  // namespace

std::uint64_t parse_size(std::string_view text) {
  std::string_view rest = text;
  const auto number = take_decimal(rest);
  const auto unit = size_unit(to_lower(rest));
  if (!number || !unit) {
    fail(Errc::invalid_argument, "{} is not a size; write it like 512M or 1.5G", in_quotes(text));
  }
  const double bytes = *number * *unit;
  if (bytes > static_cast<double>(kMaxSize)) {
    fail(Errc::invalid_argument, "size {} is too large", in_quotes(text));
  }
  return static_cast<std::uint64_t>(bytes);
}

Millis parse_duration(std::string_view text) {
  const bool bare = text.find_first_not_of(kDigits) == std::string_view::npos;
  double millis = 0;
  std::string_view rest = text;
  do {
    const auto number = take_decimal(rest);
    const std::string_view name = rest.substr(0, rest.find_first_of(kDigits));
    const auto unit = duration_unit(bare ? "s" : name);
    if (!number || !unit) {
      fail(Errc::invalid_argument, "{} is not a duration; write it like 500ms, 30s, 5m or 1h30m",
           in_quotes(text));
    }
    millis += *number * *unit;
    rest.remove_prefix(name.size());
  } while (!rest.empty());
  if (millis > static_cast<double>(kMaxDuration.count())) {
    fail(Errc::invalid_argument, "duration {} is longer than 100 years", in_quotes(text));
  }
  return Millis(std::llround(millis));
}

Millis parse_idle(std::string_view text) {
  if (text == "off") return Millis(0);
  const Millis idle = parse_duration(text);
  if (idle.count() == 0) fail(Errc::invalid_argument, "it must be 1ms or more, or `off` for never");
  return idle;
}

double parse_decimal(std::string_view text) {
  std::string_view rest = text;
  const auto number = take_decimal(rest);
  if (!number || !rest.empty()) {
    fail(Errc::invalid_argument, "{} is not a number; write it like 2 or 0.5", in_quotes(text));
  }
  return *number;
}

std::string format_size(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::string_view kPrefixes = "KMGTPE";
  double value = static_cast<double>(bytes) / 1024;
  std::size_t prefix = 0;
  for (; value >= 1024; ++prefix) value /= 1024;
  const bool whole = value >= 100 || value == std::floor(value);
  return fmt::format("{:.{}f} {}iB", value, whole ? 0 : 1, kPrefixes[prefix]);
}

std::string format_duration(Millis duration) {
  const auto millis = duration.count();
  const auto seconds = millis / 1000;
  if (seconds < 1) return fmt::format("{}ms", millis);
  if (seconds < 60) return fmt::format("{:.3g}s", static_cast<double>(millis) / 1000);
  if (seconds < 3600) return fmt::format("{}m{}s", seconds / 60, seconds % 60);
  if (seconds < 86400) return fmt::format("{}h{}m", seconds / 3600, seconds / 60 % 60);
  return fmt::format("{}d{}h", seconds / 86400, seconds / 3600 % 24);
}

std::string format_time(WallTime time) {
  const auto day = std::chrono::floor<std::chrono::days>(time);
  const std::chrono::year_month_day date(day);
  const std::chrono::hh_mm_ss clock(time - day);
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()),
                     clock.hours().count(), clock.minutes().count(), clock.seconds().count(),
                     clock.subseconds().count());
}

WallTime wall_now() {
  return std::chrono::floor<Millis>(std::chrono::system_clock::now());
}

}  // namespace cubby
