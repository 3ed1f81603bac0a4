// The programs that machines run, and what saved memory needs of them and of the CPU.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"

namespace cubby::isolation {

// The guest and the client. Each build of them stays in a directory of its own, so an upgrade changes nothing
// under a sandbox that is running or asleep.
class Programs {
 public:
  explicit Programs(std::string directory);

  const std::string& build() const { return build_; }
  // Detached and read-only: the guest, then the client. Throws if this home has never had that build.
  std::vector<Fd> mounts(const std::string& build) const;
  void require(const std::string& build) const;

 private:
  std::string directory_;
  std::string build_;
};

// The path of runsc or criu: where the installer puts it, or else on PATH.
std::optional<std::string> find_runtime(const std::string& name);
// Where the installer puts that file.
std::string runtime_path(const std::string& name);
// The path of a program that is built only if its libraries are there.
std::optional<std::string> find_optional_program(const std::string& name);
// What to do if one is missing.
std::string how_to_install(const std::string& name);

// A digest of an open program. It is read once. Blocks.
std::string build_of(int program);

std::string describe_cpu();
// Throws unless this CPU has all that the one with that description had.
void require_cpu(const std::string& wanted, const std::string& present = describe_cpu());

}  // namespace cubby::isolation
