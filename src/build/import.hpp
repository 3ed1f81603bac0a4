#pragma once

#include "async/bridge.hpp"
#include "build/library.hpp"

namespace cubby::build {

struct ImportRequest {
  std::string name;
  std::string selected;  // of several images in the archive; by default, the one that has the name
  Upload archive;  // a tar of an OCI layout or of a root, or one from `docker save`. It may be compressed.
};

Task<ImagePtr> import_image(Library& library, Order order, ImportRequest request);

}  // namespace cubby::build
