// What a new sandbox starts with: an image, dependencies on that, and a project on top.
#pragma once

#include "build/dependencies/install.hpp"
#include "engine/engine.hpp"

namespace cubby::engine {

struct FirstFiles {
  store::Pin tree;
  store::Pin project;  // a tree that has only /workspace
  snapshot::LayerCache::Lease layers;
};

// It also gives `settings` what follows from the image and the dependencies.
Task<FirstFiles> gather_first_files(build::Library& library, const NewSandbox& request,
                                    sandbox::Settings& settings);

// For Copy::user: that user of the image, or with none, the one that its commands run as.
Task<std::string> owner_of_copy(sandbox::Vault& vault, build::ImagePtr image, std::string user);

// Puts the image's entry point in front of a throwaway sandbox's command, and its own command in the place of
// a missing one. Another `entrypoint` replaces both.
void complete_run(const NewSandbox& request, const std::optional<std::vector<std::string>>& entrypoint,
                  sandbox::Command& command);

}  // namespace cubby::engine
