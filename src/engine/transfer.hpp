// A whole sandbox as one file: its settings, its history and its journal.
#pragma once

#include "engine/engine.hpp"

namespace cubby::engine {

// It has the memory of the checkpoints that have any, and that of the present if it is hibernated or
// `with_memory`.
Task<> export_sandbox(Engine& engine, SandboxPtr sandbox, bool with_memory, Download download);
// One checkpoint as an OCI image; with no reference, the files as they are now.
Task<> export_image(Engine& engine, SandboxPtr sandbox, std::optional<std::string> reference,
                    std::shared_ptr<build::Feed> feed, Download download);

// Gives those checkpoints their new ids, wherever they are named.
void rename_checkpoints(const std::map<std::string, std::string>& renamed,
                        std::vector<store::Checkpoint>& history, std::vector<store::JobRecord>& journal,
                        std::string& head);

struct Import {
  std::string owner;
  std::optional<std::string> name;
  std::optional<isolation::Kind> isolation;
  // CRIU restores memory as the host's root, so whoever wrote that controls the host.
  bool trusts_memory = false;
};

struct Imported {
  SandboxPtr sandbox;
  std::vector<std::string> warnings;
};
// Without a name, it gets the one that it had. Mounts are never imported: a file must not grant the host's
// paths.
Task<Imported> import_sandbox(Engine& engine, Import request, Upload upload);

}  // namespace cubby::engine
