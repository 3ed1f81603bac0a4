// What lies beneath the tree of an OCI image: mount points, /tmp, /workspace, and the links to supplied
// files.
#pragma once

#include <memory>

#include "image/image.hpp"
#include "image/root_builder.hpp"

namespace cubby::image {

constexpr std::string_view kBareFingerprint = "bare";
inline constexpr std::array<std::pair<const char*, mode_t>, 7> kBareDirectories{{{"dev", 0755},
                                                                                 {"etc", 0755},
                                                                                 {"proc", 0755},
                                                                                 {"run", 0755},
                                                                                 {"sys", 0755},
                                                                                 {"tmp", 01777},
                                                                                 {"workspace", 0777}}};

// It is generated in `directory` if it is not there. Blocks.
std::shared_ptr<const Image> open_bare_image(const std::string& directory, IdRange ids);

}  // namespace cubby::image
