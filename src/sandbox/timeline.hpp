// Reading one sandbox's checkpoints.
#pragma once

#include "sandbox/vault.hpp"

namespace cubby::sandbox {

// A checkpoint whose files can be read for as long as this lives.
struct Moment {
  store::Checkpoint checkpoint;
  store::Pin tree;
  store::Pin state;
  store::Pin memory;
};

// The command of the checkpoint that follows a sync's own, if that brought commits too.
constexpr const char* kSyncOfCommits = "sync-commits";

// What a folder of the host and a sandbox last had in common.
struct CommonGround {
  store::Pin tree;
  // Paths that have since been put back to an earlier time, each with the tree of that time. Oldest first.
  std::vector<std::pair<std::string, store::Pin>> restored;
};

class Timeline {
 public:
  // With `own_only`, it starts at the sandbox's origin, and not with what a fork inherits.
  Timeline(Vault& vault, const store::SandboxRecord& sandbox, image::Ground ground, bool own_only)
      : vault_(vault), ground_(ground), id_(sandbox.id), name_(sandbox.name), own_only_(own_only) {}

  // Oldest first.
  Task<std::vector<store::Checkpoint>> list() const;
  // By label, or by a prefix of its id that no other has. It throws if it has been thinned.
  Task<Moment> find(std::string reference) const;
  Task<Moment> origin() const;

  struct Undoing {
    store::Checkpoint change;
    Moment before;
  };
  // The last change that led to `head`; with `paths`, the last to one of those.
  Task<Undoing> last_change(store::Checkpoint head, std::vector<std::string> paths) const;

  Task<CommonGround> shared_with(std::string folder, store::Checkpoint head) const;
  // That of the `create` from which `head` descends.
  Task<store::Pin> first_tree(store::Checkpoint head) const;
  // What a job that has ended changed. Nothing if that is no longer known.
  Task<std::optional<snapshot::ChangeList>> changes_of(std::string job) const;

 private:
  std::vector<store::Checkpoint> list(store::Checkpoints& checkpoints) const;
  store::Checkpoint resolve(store::Checkpoints& checkpoints, const std::string& reference) const;
  Moment open(store::Checkpoint checkpoint) const;
  std::optional<store::Checkpoint> first_change(store::Checkpoints& checkpoints,
                                                const std::string& from) const;
  Undoing last_change(store::Checkpoints& checkpoints, const std::string& from) const;

  Vault& vault_;
  image::Ground ground_;
  std::string id_;
  std::string name_;
  bool own_only_;
};

// The automatic checkpoints of `history` whose contents may go. The newest `keep` stay. Of older ones, the
// last of each hour stays for a week, and after that the last of each day. Beyond `max_bytes` of stored data,
// the oldest go whatever their number.
std::vector<std::string> choose_to_thin(const std::vector<store::Checkpoint>& history,
                                        const std::set<std::string>& spared, WallTime now, std::size_t keep,
                                        std::uint64_t max_bytes);

}  // namespace cubby::sandbox
