// Bytes that wait for the next checkpoint. Spools share a file with no name, which goes with the last of
// them.
#pragma once

#include <memory>
#include <vector>

#include "store/contents.hpp"

namespace cubby::replay {

struct SpoolFile {
  Fd fd;
  std::uint64_t size = 0;
};

class Spool {
 public:
  // Every call must give the same file.
  void append(std::shared_ptr<SpoolFile> file, std::string_view data);
  const std::shared_ptr<SpoolFile>& file() const { return file_; }
  std::uint64_t size() const { return size_; }
  // Blocks.
  void store(store::ObjectWriter& writer, store::Entry& entry) const;

 private:
  std::shared_ptr<SpoolFile> file_;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> stretches_;  // offset, size
  std::uint64_t size_ = 0;
};

}  // namespace cubby::replay
