// What a mock remembers: texts by key. A copy shares the texts, so a fork costs little.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/units.hpp"

namespace cubby::mock {

class State {
 public:
  using Text = std::shared_ptr<const std::string>;
  // A null text is one that was removed.
  using Entries = std::map<std::string, Text>;

  const Entries& entries() const { return entries_; }

  // Null if there is none.
  const std::string* find(const std::string& key) const;
  std::vector<std::pair<std::string, Text>> starting_with(const std::string& prefix) const;

  // What was stored. It is no change.
  void load(const Entries& stored) {
    for (const auto& [key, text] : stored) exchange(key, text);
  }
  void set_limit(std::size_t bytes) { limit_ = bytes; }
  // Throws if it would then hold more than its limit.
  void put(const std::string& key, std::string text);
  void remove(const std::string& key);
  // Adds one to the number at that key, which starts from 0.
  std::uint64_t count(const std::string& key);

  // Since the last of these two calls.
  void keep_changes();
  void undo_changes();
  // Those that have been kept since the last call, for whoever stores them.
  Entries take_changes() { return std::exchange(kept_, {}); }

 private:
  // Returns what was there.
  Text exchange(const std::string& key, Text text);

  Entries entries_;
  Entries before_;  // of those that have changed
  Entries kept_;
  std::size_t bytes_ = 0;
  std::size_t limit_ = 64_MiB;
};

}  // namespace cubby::mock
