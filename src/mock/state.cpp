#include "mock/state.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cubby::mock {
namespace {

constexpr std::size_t kBytesOfEntry = 128;

std::size_t size_of(const std::string& key, const State::Text& text) {
  return text ? kBytesOfEntry + key.size() + text->size() : 0;
}

}  // namespace

const std::string* State::find(const std::string& key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : found->second.get();
}

std::vector<std::pair<std::string, State::Text>> State::starting_with(const std::string& prefix) const {
  std::vector<std::pair<std::string, Text>> found;
  for (auto entry = entries_.lower_bound(prefix); entry != entries_.end() && entry->first.starts_with(prefix);
       ++entry)
    found.emplace_back(*entry);
  return found;
}

State::Text State::exchange(const std::string& key, Text text) {
  Text old = std::exchange(entries_[key], text);
  bytes_ += size_of(key, text) - size_of(key, old);
  if (!text) entries_.erase(key);
  return old;
}

void State::put(const std::string& key, std::string text) {
  const std::string* const old = find(key);
  if (bytes_ + text.size() > limit_ + (old != nullptr ? old->size() : 0))
    fail(Errc::no_space, "the mock holds its limit of {}; delete some objects", format_size(limit_));
  before_.emplace(key, exchange(key, std::make_shared<const std::string>(std::move(text))));
}

void State::remove(const std::string& key) {
  before_.emplace(key, exchange(key, nullptr));
}

std::uint64_t State::count(const std::string& key) {
  const std::string* const old = find(key);
  const std::uint64_t number = (old != nullptr ? parse_number<std::uint64_t>(*old).value_or(0) : 0) + 1;
  put(key, std::to_string(number));
  return number;
}

void State::keep_changes() {
  for (const auto& [key, old] : std::exchange(before_, {}))
    kept_[key] = entries_.contains(key) ? entries_.at(key) : nullptr;
}

void State::undo_changes() {
  for (const auto& [key, text] : std::exchange(before_, {})) exchange(key, text);
}

}  // namespace cubby::mock
