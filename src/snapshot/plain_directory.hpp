// Keeps a tree in step with a directory that is no overlay and that nothing watches. Its files may change
// meanwhile, so the tree is not of one instant; the next look mends it. write_layer makes the directory
// again.
#pragma once

#include <map>

#include "image/root_builder.hpp"
#include "store/entry.hpp"
#include "store/object_store.hpp"

namespace cubby::snapshot {

class PlainDirectory {
 public:
  // Who writes its files: the daemon, which only appends, or any program.
  enum class Writers : std::uint8_t { daemon, any };

  explicit PlainDirectory(Writers writers = Writers::daemon) : writers_(writers) {}

  // Blocks. It reads only the files that have changed since it gave `last`, if it is given that.
  store::Entry look(store::ObjectWriter& writer, int directory, image::IdRange ids, const store::Entry* last);

 private:
  Writers writers_;
  std::int64_t looked_ = 0;  // by the file clock
  // A file's times do not change when a directory above it is renamed.
  std::map<std::string, ino_t> directories_;
};

}  // namespace cubby::snapshot
