// Directories in the order of their names. A listing is taken when a program starts to read, so it may remove
// entries as it goes. Each listing has a range of positions of its own.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "guest/determinism/file_numbers.hpp"

namespace cubby::guest::determinism {

class Listings {
 public:
  // The last position that every file system lets a directory have.
  static constexpr std::uint32_t kEnd = 0x7FFF'FFFF;

  struct Part {
    std::string records;
    std::uint32_t next = kEnd;
  };

  // Returns the position of the first entry.
  std::uint32_t add(int dir, const FileNumbers& numbers);
  // As getdents64 gives them, or else getdents. Throws what the call should fail with.
  Part read(std::uint32_t position, std::size_t room, bool is_old_format);

 private:
  struct Entry {
    std::string name;
    std::uint64_t inode = 0;
    unsigned char type = 0;
  };
  struct Listing {
    std::vector<Entry> entries;
    bool is_read = false;
  };

  void make_room();

  std::map<std::uint32_t, Listing> listings_;  // by first position
  std::uint32_t next_ = 1;
};

}  // namespace cubby::guest::determinism
