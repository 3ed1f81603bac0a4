// An image that a tool has saved as files: an OCI layout, or what `docker save` writes. It blocks.
#pragma once

#include "image/documents.hpp"
#include "store/tree_editor.hpp"

namespace cubby::image {

struct SavedImage {
  Description description;
  std::vector<store::Entry> layers;
};

// Nothing if the files are neither. Of several images it takes the one that `wanted` names.
std::optional<SavedImage> find_saved_image(store::TreeEditor& files, const std::string& wanted);

}  // namespace cubby::image
