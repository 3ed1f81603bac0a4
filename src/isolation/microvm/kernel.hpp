// A kernel for microVMs, and the initial file system that it boots with.
#pragma once

#include <optional>
#include <string>

#include "base/fd.hpp"

namespace cubby::isolation {

// Any thread may call it, and every call blocks.
class Kernel {
 public:
  // A bzImage, or a vmlinux that has a PVH entry. Throws if it is neither.
  explicit Kernel(const std::string& path);

  // A copy that may be handed to QEMU.
  Fd image() const;
  const std::string& build() const { return build_; }
  // Its lib/modules/RELEASE, if there is one in its directory or in the one above.
  std::optional<std::string> modules() const { return modules_; }
  const std::string& release() const { return release_; }
  // `init` is the contents of the guest's program.
  Fd initial_files(const std::string& init) const;

 private:
  Fd file_;
  std::string build_;
  std::string release_;
  std::optional<std::string> modules_;
};

}  // namespace cubby::isolation
