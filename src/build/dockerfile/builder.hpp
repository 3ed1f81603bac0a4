// Building an image from a Dockerfile.
#pragma once

#include "build/dockerfile/words.hpp"
#include "build/library.hpp"

namespace cubby::build {

struct BuildRequest {
  std::string dockerfile;
  Variables arguments;
  std::string target;  // a stage; by default, the last
  std::string name;
  store::Pin context;          // a tree that has it as /workspace
  sandbox::Settings settings;  // the limits and the network of each step
  bool uses_cache = true;
};

// The images that it would start or copy from. It throws for every fault that shows without building.
std::vector<std::string> images_needed(const BuildRequest& request);
Task<ImagePtr> build_image(Library& library, Order order, BuildRequest request);

}  // namespace cubby::build
