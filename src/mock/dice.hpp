#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cubby::mock {

// Numbers that depend on their seed alone, in every release and on every machine (SplitMix64).
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : state_(seed) {}

  // Other dice for each name, whatever else has been thrown with those that it made before.
  Dice named(std::string_view name) const {
    Dice other = *this;
    for (const char c : name) other.state_ = other.next() ^ static_cast<unsigned char>(c);
    other.state_ = other.next();
    return other;
  }

  std::uint64_t below(std::uint64_t limit) { return limit == 0 ? 0 : next() % limit; }

  std::string text(std::size_t size, std::string_view alphabet) {
    std::string text;
    while (text.size() < size) text += alphabet[below(alphabet.size())];
    return text;
  }

 private:
  std::uint64_t next() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30U)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27U)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31U);
  }

  std::uint64_t state_;
};

}  // namespace cubby::mock
