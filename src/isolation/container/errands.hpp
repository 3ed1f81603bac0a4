// What a restore needs done by a process that has one thread. The keeper's program does it, by its arguments.
#pragma once

#include <string>
#include <vector>

namespace cubby::isolation {

// COUNT FILE... -- COMMAND...: joins the cgroups by those files, and becomes the command in a mount namespace
// where that many mounts, which it has from descriptor 5 on, are each at its restore_place.
constexpr const char* kPrepareRestore = "--prepare-restore";
// PID: lets nothing in that process's user namespace make another.
constexpr const char* kForbidNamespaces = "--forbid-namespaces";

// A sandbox's root must be able to reach it, which rules out the home.
constexpr const char* kRestoreStage = "/dev/shm";
inline std::string restore_place(std::size_t number) {
  return std::string(kRestoreStage) + "/" + std::to_string(number);
}

void run_errand(const std::vector<std::string>& arguments);

}  // namespace cubby::isolation
