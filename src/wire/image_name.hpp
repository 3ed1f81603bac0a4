// An image's name, read as Docker reads it.
#pragma once

#include <string>
#include <string_view>

namespace cubby::wire {

// The image that needs no name of this kind.
constexpr std::string_view kHostImage = "host";
// Where a name with no registry leads.
constexpr std::string_view kDefaultRegistry = "docker.io";

struct ImageName {
  std::string registry;  // HOST or HOST:PORT
  std::string repository;
  std::string tag;  // empty only if there is a digest
  std::string digest;

  // [REGISTRY/]REPOSITORY[:TAG][@DIGEST]
  static ImageName parse(std::string_view text);
  // The shortest that means the same, with its tag. A digest takes the place of the tag.
  std::string text() const;
};

// sha256: and 64 hexadecimal digits.
bool is_digest(std::string_view text);
// The registry that a key of Docker's config file stands for. It may be a URL.
std::string registry_of_key(std::string_view key);

}  // namespace cubby::wire
