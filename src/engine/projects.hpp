// A folder of the client's machine, and its round trip through a sandbox.
#pragma once

#include "sandbox/sandbox.hpp"

namespace cubby::engine {

// The contents of /workspace.
struct Copy {
  Upload archive;  // a tar stream; if there is none, an earlier one with this key is used
  std::string key;
  std::string user = "root";  // or UID:GID
};

// A tree that has only /workspace.
struct Ingested {
  store::Pin tree;
  snapshot::LayerCache::Lease layer;
  std::uint64_t stored = 0;
};

Task<bool> has_copy(sandbox::Vault& vault, std::string owner, Copy copy);
// With `to_mount`, the unpacked files stay, as its layer.
Task<Ingested> ingest(sandbox::Vault& vault, std::string owner, Copy copy, std::uint64_t max_bytes,
                      bool to_mount);
// Throws if a mount would hide some of it.
Task<> check_beside_mounts(sandbox::Vault& vault, store::Pin tree, std::vector<isolation::Mount> mounts);

struct Exchange {
  std::string folder;  // names it, so that each has its own common ground with the sandbox
  Copy copy;
  // In the syntax of .gitignore: what else the client leaves out, and what it takes though it is ignored.
  std::string ignored;
  std::string included;
};

// What to do to the folder so that it has the sandbox's changes.
struct ApplyPlan {
  image::Ground ground;
  store::Checkpoint checkpoint;
  store::Pin before;
  store::Pin after;
};
// These two throw Errc::conflict, naming the paths, if both sides have changed the same thing.
Task<ApplyPlan> plan_apply(sandbox::Vault& vault, std::shared_ptr<sandbox::Sandbox> sandbox,
                           Exchange exchange);
Task<snapshot::ChangeList> sync(sandbox::Vault& vault, std::shared_ptr<sandbox::Sandbox> sandbox,
                                Exchange exchange);

// Blocks. Paths are relative to the folder. With an `archive`, that gets a tar of what is added or modified.
void describe_plan(sandbox::Vault& vault, const ApplyPlan& plan,
                   const std::function<void(snapshot::Change, const std::string&)>& on_change,
                   const Sink& archive);
// The client has carried out the plan that was made from this checkpoint.
Task<> confirm_apply(sandbox::Vault& vault, std::shared_ptr<sandbox::Sandbox> sandbox, std::string folder,
                     std::string checkpoint);

}  // namespace cubby::engine
