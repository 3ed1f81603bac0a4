// Puts the files of a tar archive, which may be hostile, into a tree. It may be compressed by gzip, zstd, xz
// or bzip2. Devices are dropped. Every call blocks.
#pragma once

#include "store/tree_editor.hpp"

namespace cubby::image {

struct Unpacking {
  std::string directory = "/";
  // Its whiteouts delete what earlier layers had. Another thread reads it, and calls `keep_going` too.
  bool is_layer = false;
  // Of the archive once it is decompressed.
  std::uint64_t max_bytes = kMaxSize;
  std::function<void(store::Entry&)> adjust;
  // Called often. It may throw to give up.
  std::function<void()> keep_going = [] {};
};

// Reads `archive` to its end, and returns the digest that it has once it is decompressed.
std::string unpack(const Source& archive, store::TreeEditor& tree, store::ObjectWriter& writer,
                   const Unpacking& how);

// Whether it starts as such an archive does.
bool is_archive(const Source& file);

}  // namespace cubby::image
