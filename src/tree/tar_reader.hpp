// Reads a tar stream that may be hostile. It does not look at what the paths say.
#pragma once

#include <optional>

#include "tree/archive_input.hpp"
#include "tree/tar_entry.hpp"

namespace cubby::tree {

class TarReader {
 public:
  explicit TarReader(Source source);

  // Nothing at the end. A hard link counts as a regular file.
  std::optional<TarEntry> next();
  // Gives the last entry's contents in order, without its holes.
  void read(const std::function<void(std::uint64_t offset, std::string_view data)>& visit);

 private:
  std::optional<std::size_t> header_size_;  // so far, while one is being read
  ArchiveInput input_;
  std::uint64_t size_ = 0;
};

}  // namespace cubby::tree
