#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cubby::tree {

// Whether an extended attribute travels with a copied file. Overlay's own never do: they could be forged.
bool is_portable_attribute(std::string_view name);
// Whether it belongs in a root file system: those, access lists and capabilities.
bool is_kept_attribute(std::string_view name);

// A file as an archive has it.
struct TarEntry {
  std::string path;
  mode_t mode = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  timespec modified{};
  std::uint64_t size = 0;
  std::string symlink;
  std::string hard_link;  // the path of another entry
  // The start and end of each stretch that is not a hole.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> data;
  std::vector<std::pair<std::string, std::string>> attributes;

  // Bytes of data, not counting holes.
  std::uint64_t stored_size() const;
};

}  // namespace cubby::tree
