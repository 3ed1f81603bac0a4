// What a fresh clone does first, whichever tier it is for.
#pragma once

#include <sys/mount.h>

#include <array>
#include <span>
#include <string>

#include "isolation/container/mounts.hpp"

namespace cubby::isolation {

constexpr unsigned kPlain = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
constexpr unsigned kInert = kPlain | MOUNT_ATTR_NOEXEC;

inline constexpr std::array kDevices{"null", "zero", "full", "random", "urandom", "tty"};

void join_cgroups(std::span<const Fd> task_files);
void become_sandbox_root(bool has_groups);

Fd mount_new(int dir, const std::string& name, const char* type, const MountOptions& options,
             unsigned attributes);
void bind_file(int mount, int dir, const std::string& name);
// A `dev` in `dir`, with the host's harmless devices.
Fd mount_dev(int dir);
// Makes that mount the root, and leaves the host's behind.
void enter_for_good(int stage);

// Returns the filter's listener, if the flags ask for one.
int load_filter(const std::string& filter, unsigned flags = 0);
// That of a filter which holds every rename.
int load_rename_filter(const std::string& filter);

}  // namespace cubby::isolation
