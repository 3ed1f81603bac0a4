#include "tree/tar_entry.hpp"

#include <algorithm>

#include "base/units.hpp"

namespace cubby::tree {

bool is_portable_attribute(std::string_view name) {
  return name.starts_with("user.") && !name.starts_with("user.overlay.");
}

bool is_kept_attribute(std::string_view name) {
  return is_portable_attribute(name) || name == "security.capability" || name == "system.posix_acl_access" ||
         name == "system.posix_acl_default";
}

std::uint64_t TarEntry::stored_size() const {
  std::uint64_t total = 0;
  for (const auto& [start, end] : data) total = std::min(total + std::min(end - start, kMaxSize), kMaxSize);
  return total;
}

}  // namespace cubby::tree
