#pragma once

#include "build/library.hpp"

namespace cubby::build {

constexpr const char* kEverydayUser = "user";
constexpr const char* kEverydayHome = "/home/user";

// The files of an image, or with none those that lie on the host image, once `user` has a home there, a sudo
// that needs no password, and a /usr/local to write to. With a `single_id`, all of that is root's.
Task<store::Pin> add_everyday_user(sandbox::Vault& vault, ImagePtr image, bool single_id);

}  // namespace cubby::build
