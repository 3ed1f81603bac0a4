// The extended attributes of a running sandbox's files, from outside, for a kernel that cannot list or set
// them. Paths are resolved within the sandbox's root.
#pragma once

#include "engine/engine.hpp"

namespace cubby::engine {

// Each gets those that start with `prefix`.
Task<> read_attributes(Engine& engine, SandboxPtr sandbox, std::string prefix,
                       std::vector<wire::FileInfo>& files);
// These take the place of all that start with `prefix`.
Task<> replace_attributes(Engine& engine, SandboxPtr sandbox, std::string path, std::string prefix,
                          std::vector<wire::Attribute> attributes);

}  // namespace cubby::engine
