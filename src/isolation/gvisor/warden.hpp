// Pid 1 of the container in which runsc runs. It starts runsc, pauses and saves the sandbox for the daemon,
// and ends with it.
//
// So gVisor's processes are an unprivileged user's, in a network with no way out, and see only the sandbox's
// own files.
#pragma once

#include "isolation/container/warden_protocol.hpp"

namespace cubby::isolation {

// As the warden sees it.
constexpr const char* kRunsc = "/runsc";

// To a cloned process, which answers with Booted. Descriptors: a mount of runsc, then v1 cgroups' `tasks`.
struct WardenPlan {
  static constexpr char kType = 'w';
  bool has_groups = false;
  std::uint64_t memory = 0;   // that the sandbox is told it has, if not the host's
  std::string filter;         // if any, a BPF program
  std::string rename_filter;  // if any, one whose listener a helper of the warden serves
  static auto fields(auto& m) { return std::tie(m.has_groups, m.memory, m.filter, m.rename_filter); }
};

// Once the bundle is whole. Descriptors: the guest's end of the channel, and any image to restore.
struct Launch {
  static constexpr char kType = 'L';
  static auto fields(auto& /*m*/) { return std::tie(); }
};

// It throws only while `control` is open.
[[noreturn]] void run_warden(Fd& control, Packet first);

}  // namespace cubby::isolation
