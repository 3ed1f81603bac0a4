#pragma once

#include "snapshot/folder.hpp"

namespace cubby::snapshot {

// Is told how large the layer has grown, before anything is written. It may throw to give up.
using Progress = std::function<void(std::uint64_t bytes)>;

// Writes a tree on the bare image as a tar of an OCI layout with one layer, which `docker load` takes too.
// `config` is the member of that name in the image's document, and `scratch` an empty file. Blocks.
void write_oci_image(const Backdrop& backdrop, const store::Hash& tree, const std::string& name,
                     const std::string& config, int scratch, const Progress& progress, const Sink& sink);

}  // namespace cubby::snapshot
