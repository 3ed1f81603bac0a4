// A stretch of a recording, read back. An import may have supplied it, so nothing in it is trusted.
#pragma once

#include <array>

#include "replay/entry.hpp"
#include "store/contents.hpp"

namespace cubby::replay {

class Script {
 public:
  struct Item {
    Entry entry;
    std::array<store::Entry, kParts> parts;
  };

  // Blocks. It has the entries from number `first` on.
  Script(const store::ObjectSource& objects, store::Pin recording, std::uint64_t first);

  const std::vector<Item>& items() const { return items_; }
  // These block.
  Source source(const Item& item, std::size_t part) const;
  std::string read(const Item& item, std::size_t part, std::size_t limit) const;

 private:
  const store::ObjectSource& objects_;
  store::Pin recording_;
  std::vector<Item> items_;
};

}  // namespace cubby::replay
