// Seeded random bytes (SplitMix64). Whoever knows the seed can predict them. Recordings depend on the exact
// sequence, so it never changes.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace cubby::guest::determinism {

constexpr std::uint64_t kGoldenRatio = 0x9E37'79B9'7F4A'7C15;

constexpr std::uint64_t scramble(std::uint64_t value) {
  value = (value ^ (value >> 30U)) * 0xBF58'476D'1CE4'E5B9;
  value = (value ^ (value >> 27U)) * 0x94D0'49BB'1331'11EB;
  return value ^ (value >> 31U);
}

constexpr std::uint64_t mix(std::uint64_t key, std::uint64_t value) {
  return scramble(scramble(key + kGoldenRatio) ^ value);
}

constexpr std::uint64_t mix(std::uint64_t key, std::string_view text) {
  for (const char c : text) key = (key ^ static_cast<unsigned char>(c)) * 0x100'0000'01B3;
  return mix(key, text.size());
}

class Stream {
 public:
  explicit Stream(std::uint64_t key) : key_(key), state_(key) {}

  std::string take(std::size_t count) {
    std::string bytes((count + 7) / 8 * 8, '\0');
    for (std::size_t at = 0; at < bytes.size(); at += 8) {
      const std::uint64_t word = scramble(state_ += kGoldenRatio);
      std::memcpy(bytes.data() + at, &word, sizeof word);
    }
    bytes.resize(count);
    return bytes;
  }

  // A stream for the next child. It does not depend on what has been taken from this one.
  Stream branch() { return Stream(mix(key_, ++branches_)); }

 private:
  std::uint64_t key_;
  std::uint64_t state_;
  std::uint64_t branches_ = 0;
};

}  // namespace cubby::guest::determinism
