// A schema's regular expressions. RE2 runs them, so no pattern and no input can make a match slow.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "mock/dice.hpp"

namespace re2 {
class RE2;
}

namespace cubby::mock {

// Any thread may use it.
class Patterns {
 public:
  Patterns();
  ~Patterns();

  // Nothing if RE2 cannot run the pattern, as when it looks ahead or refers back.
  std::optional<bool> matches(std::string_view pattern, std::string_view text) const;
  // A text that is likely to match. Repetitions go past their least until it has grown by `growth`.
  std::string sample(std::string_view pattern, std::size_t growth, Dice& dice) const;

 private:
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::unique_ptr<re2::RE2>, std::less<>> compiled_;
};

}  // namespace cubby::mock
