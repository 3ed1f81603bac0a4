// The second process of a microVM. It builds the sandbox's root, starts the guest there, and carries out the
// warden's orders.
//
// The guest is pid 1 of a namespace of its own, in a cgroup that holds the sandbox's limits and freezes it.
#pragma once

#include <string>

#include "base/fd.hpp"
#include "base/units.hpp"

namespace cubby::guest {

// Where pid 1 has mounted them.
constexpr const char* kHostFiles = "/host";
// Orders come as frames, cut into packets of at most this size. Each answer is one packet.
constexpr std::size_t kMaxOrderPacket = 16_KiB;

// Makes the directory if need be.
void mount_at(const std::string& path, const char* type, unsigned long flags = 0,
              const std::string& options = "");

// Exits when the guest has. It throws only until that has started.
[[noreturn]] void run_steward(Fd orders, Fd channel, Fd fuse);

}  // namespace cubby::guest
