// Merges one directory three ways, between a sandbox and a folder of the host.
//
// Only a file's type, permissions and contents count. `.git` is skipped, and so is a path that either side's
// ignore files name, unless the host's tree has it. A sandbox's `.cubbyignore` never goes to the host.
#pragma once

#include <set>

#include "snapshot/folder.hpp"

namespace cubby::snapshot {

constexpr std::size_t kMaxMergedFile = 32_MiB;

struct MergeRequest {
  std::string directory;  // directly beneath the root
  store::Hash base;       // what both sides have in common
  // Absolute paths for which that is in another tree.
  std::vector<std::pair<std::string, store::Hash>> other_bases;
  store::Hash host;
  store::Hash sandbox;
  // What the sandbox started with. Its image's files go to the host only once they have changed.
  store::Hash first;
  bool into_host = false;
  // Refuses a host that has none of the names of the base.
  bool checks_kinship = false;
  // In the syntax of .gitignore.
  std::string ignored;
  std::string included;
  std::set<std::string> mounts;  // absolute paths, which are skipped too
};

struct Conflict {
  std::string path;  // relative to the directory
  std::string cause;
};

struct Merged {
  store::Hash tree;    // the destination's, with the other side's changes
  store::Hash shared;  // the other side's, but for what was skipped: the next merge's base
  std::vector<Conflict> conflicts;
};

// The backdrop's objects must be the writer.
Merged merge(const Backdrop& backdrop, store::ObjectWriter& writer, const MergeRequest& request);

}  // namespace cubby::snapshot
