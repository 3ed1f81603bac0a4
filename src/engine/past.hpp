// Reading files as they were, which needs no machine.
#pragma once

#include "sandbox/sandbox.hpp"

namespace cubby::engine {

// Gives what the guest would, for read, list, stat or pack.
Task<> read_past(sandbox::Vault& vault, image::Ground ground, sandbox::Moment moment,
                 wire::Operation operation, std::string path, Download download);

struct DiffRequest {
  std::optional<std::string> from;  // by default, the sandbox's origin
  std::optional<std::string> to;    // and the present
  std::string path = "/";
  bool inside = false;
  // Turns one difference into output. It runs on another thread. With none, the output is a patch.
  std::function<std::string(snapshot::Change, const std::string& path)> format;
};
Task<> write_diff(sandbox::Vault& vault, std::shared_ptr<sandbox::Sandbox> sandbox, DiffRequest request,
                  Download download);

// What a job that has ended changed. Nothing if the sandbox keeps no history, or it is no longer known.
Task<std::optional<snapshot::ChangeList>> changes_of(std::shared_ptr<sandbox::Sandbox> sandbox,
                                                     std::shared_ptr<sandbox::Job> job);

// What to tell whoever goes on from a checkpoint, if the image beneath it has changed; otherwise empty.
Task<std::string> image_warning(sandbox::Vault& vault, store::Checkpoint checkpoint);

}  // namespace cubby::engine
