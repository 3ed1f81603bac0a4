// A whole sandbox as one file: its settings, its history and its journal.
#pragma once

#include "engine/engine.hpp"

namespace cubby::engine {

Task<> export_sandbox(Engine& engine, SandboxPtr sandbox, Download download);
// One checkpoint as an OCI image; with no reference, the files as they are now.
Task<> export_image(Engine& engine, SandboxPtr sandbox, std::optional<std::string> reference,
                    std::shared_ptr<build::Feed> feed, Download download);

struct Imported {
  SandboxPtr sandbox;
  std::vector<std::string> warnings;
};
// Without a name, it gets the one that it had. Mounts are never imported: a file must not grant the host's
// paths.
Task<Imported> import_sandbox(Engine& engine, std::string owner, std::optional<std::string> name,
                              Upload upload);

}  // namespace cubby::engine
