#pragma once

#include "build/library.hpp"
#include "image/registry.hpp"

namespace cubby::build {

// Fetches what the registry has under that name now. Only an admin reaches a private address.
Task<ImagePtr> pull(Library& library, Order order, std::string name, image::Login login);
// Pulls it, with no login, only if the owner lacks it.
Task<ImagePtr> find_or_pull(Library& library, Order order, std::string name);

}  // namespace cubby::build
