// What a sandbox's root is made of, before anything is written to it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace cubby::image {

// Files that Cubby supplies at each start. An image links to them, so they are never among a sandbox's own.
constexpr const char* kSuppliedDir = "/run/cubby";
inline constexpr std::array kSuppliedInEtc{"hostname", "hosts", "machine-id", "resolv.conf"};

// What a sandbox's trees lie on. An OCI image is itself a tree, on the bare image.
enum class Ground : std::uint8_t { host, bare };

struct Layer {
  std::string path;
  // A directory of the machine itself, whose files belong to the host's users rather than the sandbox's.
  bool from_host = false;
  // Only directories, owned by the sandbox's root. It goes on top when the host's root cannot be mapped to
  // it.
  bool is_skeleton = false;
};

// One overlay. Its layers are listed from the top down.
struct Part {
  std::string name;  // names its writable directory, so it never changes
  std::string target;
  std::vector<Layer> layers;
};

struct Image {
  std::string fingerprint;
  // The first is the root.
  std::vector<Part> parts;
};

}  // namespace cubby::image
