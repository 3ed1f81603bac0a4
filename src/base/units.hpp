// Sizes, durations and times as people write them.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace cubby {

constexpr std::size_t operator""_KiB(unsigned long long count) {
  return count << 10U;
}
constexpr std::size_t operator""_MiB(unsigned long long count) {
  return count << 20U;
}
constexpr std::size_t operator""_GiB(unsigned long long count) {
  return count << 30U;
}

using Millis = std::chrono::milliseconds;
using WallTime = std::chrono::sys_time<Millis>;

// Both keep sums and conversions far from overflow.
constexpr std::uint64_t kMaxSize = std::uint64_t{1} << 60U;
constexpr Millis kMaxDuration = std::chrono::years(100);

// `512M`, `512m`, `512MiB`, `512MB`, `1.5G`. Units are powers of 1024, and a bare number is bytes.
std::uint64_t parse_size(std::string_view text);
// `500ms`, `30s`, `5m`, `1h30m`, `7d`. A bare number is seconds.
Millis parse_duration(std::string_view text);
// The same, or `off`, which gives zero.
Millis parse_idle(std::string_view text);
// A plain decimal number such as `2` or `0.5`.
double parse_decimal(std::string_view text);

std::string format_size(std::uint64_t bytes);
std::string format_duration(Millis duration);
// RFC 3339, in UTC.
std::string format_time(WallTime time);

WallTime wall_now();
// As times are stored.
inline std::uint64_t to_epoch_ms(WallTime time) {
  return static_cast<std::uint64_t>(time.time_since_epoch().count());
}

}  // namespace cubby
