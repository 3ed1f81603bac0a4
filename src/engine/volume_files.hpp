// A volume's files, reached with no sandbox. Every call blocks.
//
// Sandboxes may be changing them meanwhile, so every path is resolved as if the volume were the root, and
// nothing is opened for its contents until it is known to be a regular file.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <vector>

#include "base/fd.hpp"
#include "image/root_builder.hpp"

namespace cubby::engine {

class VolumeFiles {
 public:
  // Ids are as a sandbox sees them.
  struct Entry {
    std::string path;
    struct stat status;
    std::string link_target;
  };
  struct Attributes {
    std::optional<id_t> uid;
    std::optional<id_t> gid;
    std::optional<mode_t> mode;
  };

  VolumeFiles(Fd root, image::IdRange ids) : root_(std::move(root)), ids_(ids) {}

  Entry describe(const std::string& given) const;
  std::vector<Entry> list(const std::string& given, std::size_t depth) const;
  void read(const std::string& path, const Sink& sink) const;
  // With `force`, these two make missing parents, and what exists already is no conflict. A file keeps its
  // old contents until the new ones are whole, and `room` bounds those.
  Entry write(const std::string& given, const Source& source, const Attributes& attributes, bool force,
              std::uint64_t room) const;
  Entry make_directory(const std::string& given, const Attributes& attributes, bool force) const;
  Entry change(const std::string& path, const Attributes& attributes) const;
  void remove(const std::string& given) const;
  std::uint64_t size() const;

 private:
  Fd parent_of(const std::string& path) const;
  Entry entry_at(int dir, const std::string& name, std::string path, struct stat status) const;
  void apply(int file, const Attributes& attributes, const std::string& path) const;

  Fd root_;
  image::IdRange ids_;
};

}  // namespace cubby::engine
