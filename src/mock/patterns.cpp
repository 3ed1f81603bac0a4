#include "mock/patterns.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>
#include <re2/re2.h>

#include "base/text.hpp"
#include "base/units.hpp"

// NOLINTBEGIN(misc-no-recursion): kMaxGroupDepth bounds it
namespace cubby::mock {
namespace {

constexpr std::size_t kMaxPattern = 4_KiB;
constexpr std::size_t kMaxSample = 16_KiB;
constexpr std::size_t kMaxGroupDepth = 32;

// Where JavaScript's syntax differs from RE2's.
std::string translated(std::string_view pattern) {
  std::string out;
  while (!pattern.empty()) {
    std::size_t taken = pattern.starts_with('\\') ? 2 : 1;
    if (pattern.starts_with("\\u") && pattern.size() >= 6 && pattern[2] != '{') {
      out += fmt::format("\\x{{{}}}", pattern.substr(2, 4));
      taken = 6;
    } else if (pattern.starts_with("\\u")) {
      out += "\\x";
    } else if (pattern.starts_with("(?<") && !pattern.starts_with("(?<=") && !pattern.starts_with("(?<!")) {
      out += "(?P<";
      taken = 3;
    } else {
      out += pattern.substr(0, taken);
    }
    pattern.remove_prefix(std::min(taken, pattern.size()));
  }
  return out;
}

// Writes a sample as it reads the pattern. A group is read once, and what it gave is repeated.
class Sampler {
 public:
  Sampler(const Patterns& patterns, std::string_view pattern, std::size_t growth, Dice& dice)
      : patterns_(patterns), rest_(pattern), growth_(growth), dice_(dice) {}

  std::string alternatives(std::size_t depth) {
    std::vector<std::string> found{""};
    const std::size_t growth = growth_;
    std::vector<std::size_t> growth_left;
    while (!rest_.empty() && !take(")")) {
      if (take("|")) {
        found.emplace_back();
        growth_left.push_back(std::exchange(growth_, growth));
      } else {
        append_repeated(found.back(), depth);
      }
    }
    growth_left.push_back(growth_);
    const std::size_t chosen = dice_.below(found.size());
    growth_ = growth_left[chosen];
    return found[chosen];
  }

 private:
  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  std::string_view take_first(std::size_t size) {
    const std::string_view first = rest_.substr(0, size);
    rest_.remove_prefix(first.size());
    return first;
  }

  std::string_view take_through(char last) {
    std::size_t end = 1;
    while (end < rest_.size() && rest_[end] != last) end += rest_[end] == '\\' ? 2U : 1U;
    return take_first(end + 1);
  }

  // The texts that the next atom may stand for, once.
  std::vector<std::string> atom(std::size_t depth) {
    if (take("^") || take("$") || take("\\b") || take("\\B") || take("\\A") || take("\\z") || take("\\Z"))
      return {""};
    if (take("(")) {
      const bool only_looks = take("?=") || take("?!") || take("?<=") || take("?<!");
      if (!only_looks && (rest_.starts_with("?<") || rest_.starts_with("?P<"))) take_through('>');
      if (!only_looks && take("?")) take_first(rest_.find_first_not_of("imsU-")), take(":");
      const std::size_t growth = growth_;
      const std::string inside = depth < kMaxGroupDepth ? alternatives(depth + 1) : "";
      if (only_looks) growth_ = growth;
      return {only_looks ? "" : inside};
    }
    if (rest_.starts_with('[')) return characters_of(take_through(']'));
    if (rest_.starts_with("\\p{") || rest_.starts_with("\\P{")) return characters_of(take_through('}'));
    if (rest_.starts_with("\\u")) return characters_of(take_first(6));
    if (rest_.starts_with("\\x")) return characters_of(take_first(4));
    if (rest_.starts_with('\\')) return characters_of(take_first(2));
    if (rest_.starts_with('.')) return characters_of(take_first(1));
    std::string literal(take_first(1));
    while (!rest_.empty() && (static_cast<unsigned char>(rest_[0]) & 0xc0U) == 0x80) literal += take_first(1);
    return {literal};
  }

  // RE2 knows what a class means, so it is asked, plainest characters first.
  std::vector<std::string> characters_of(std::string_view atom) const {
    static constexpr std::array<std::string_view, 5> kAlphabets{
        "a b c d e f g h i j k l m n o p q r s t u v w x y z", "1 2 3 4 5 6 7 8 9 0",
        "A B C D E F G H I J K L M N O P Q R S T U V W X Y Z",
        R"x(- _ . / : @ + = , ; ! ? * # $ % & ( ) [ ] { } < > | ~ ^ ` ' " \)x", "é α ж 中 あ \t \n \r"};
    std::vector<std::string> found;
    for (const std::string_view alphabet : kAlphabets) {
      for (const std::string_view character : split(alphabet, ' ')) {
        if (patterns_.matches(atom, character) == true) found.emplace_back(character);
      }
      if (!found.empty()) return found;
      if (alphabet.starts_with('-') && patterns_.matches(atom, " ") == true) break;
    }
    return {" "};
  }

  std::pair<std::size_t, std::size_t> repetition() {
    if (take("*")) return {0, kMaxSample};
    if (take("+")) return {1, kMaxSample};
    if (take("?")) return {0, 1};
    const std::size_t end = rest_.find('}');
    if (!rest_.starts_with('{') || end == std::string_view::npos) return {1, 1};
    const std::string_view range = rest_.substr(1, end - 1);
    const auto least = parse_number<std::size_t>(cut(range, ',').first);
    if (!least) return {1, 1};
    take_first(end + 1);
    const auto most = parse_number<std::size_t>(cut(range, ',').second);
    return {*least, most.value_or(range.ends_with(',') ? kMaxSample : *least)};
  }

  void append_repeated(std::string& out, std::size_t depth) {
    const std::vector<std::string> choices = atom(depth);
    const auto [least, most] = repetition();
    take("?");
    for (std::size_t count = 0; count < most && (count < least || growth_ > 0); ++count) {
      const std::string& choice = choices[dice_.below(choices.size())];
      if (choice.empty() || out.size() > kMaxSample) return;
      if (count >= least) growth_ -= std::min(growth_, choice.size());
      out += choice;
    }
  }

  const Patterns& patterns_;
  std::string_view rest_;
  std::size_t growth_;
  Dice& dice_;
};

}  // namespace

Patterns::Patterns() = default;
Patterns::~Patterns() = default;

std::optional<bool> Patterns::matches(std::string_view pattern, std::string_view text) const {
  if (pattern.size() > kMaxPattern) return std::nullopt;
  const RE2* compiled = nullptr;
  {
    const std::scoped_lock lock(mutex_);
    auto found = compiled_.find(pattern);
    if (found == compiled_.end()) {
      RE2::Options options(RE2::Quiet);
      options.set_max_mem(1_MiB);
      found = compiled_.emplace(pattern, std::make_unique<RE2>(translated(pattern), options)).first;
    }
    compiled = found->second.get();
  }
  if (!compiled->ok()) return std::nullopt;
  return RE2::PartialMatch({text.data(), text.size()}, *compiled);
}

std::string Patterns::sample(std::string_view pattern, std::size_t growth, Dice& dice) const {
  return Sampler(*this, pattern.substr(0, kMaxPattern), growth, dice).alternatives(0);
}

}  // namespace cubby::mock
// NOLINTEND(misc-no-recursion)
