#pragma once

#include "snapshot/folder.hpp"
#include "tree/tar_writer.hpp"

namespace cubby::snapshot {

// Writes a checkpoint's files as tar, as the guest writes live ones.
class Archiver {
 public:
  explicit Archiver(Sink sink, tree::Fidelity fidelity = tree::Fidelity::copy)
      : tar_(std::move(sink), fidelity) {}

  // A directory's contents are not added.
  void add(const Folder& folder, const File& file, const std::string& path);
  void add_tree(const Located& top, const std::string& path);
  void finish() { tar_.finish(); }

 private:
  tree::TarWriter tar_;
  std::map<std::uint64_t, std::string> first_names_;
};

}  // namespace cubby::snapshot
