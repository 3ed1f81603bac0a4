// Writes files as a pax tar stream, with modes, times and links. Devices and sockets are left out.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"
#include "tree/tar_entry.hpp"

namespace cubby::tree {

enum class Fidelity : std::uint8_t {
  copy,  // for another place: no owners, and only portable attributes
  root,  // for a root file system: owners, and all attributes that are kept
};

class TarWriter {
 public:
  explicit TarWriter(Sink sink, Fidelity fidelity = Fidelity::copy);
  ~TarWriter();

  // Adds `name` in `dir`, which `status` describes, as `path`. A directory's contents are not added.
  void add(int dir, const std::string& name, const struct stat& status, const std::string& path);
  // As add, with everything beneath it.
  void add_tree(int dir, const std::string& name, const std::string& path);
  // `contents` gives a regular file's bytes to the sink, with zeros for holes.
  void add(const TarEntry& entry, const std::function<void(const Sink&)>& contents);
  void add_text(const std::string& path, std::string_view contents);
  // Without this, the stream is left unfinished.
  void finish();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace cubby::tree
