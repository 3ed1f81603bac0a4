// Pid 1 of the container in which QEMU runs. It starts QEMU, serves the machine its files and its tunnel,
// pauses and saves it for the daemon, and ends with it.
//
// Both are confined as a container's processes are. QEMU has no capability besides, and a filter of its own.
#pragma once

#include "isolation/container/warden_protocol.hpp"
#include "wire/vm_protocol.hpp"

namespace cubby::isolation {

// A connection to this has one errand, and gets Done.
constexpr const char* kErrandSocket = "/errands.sock";

// The files of a saved machine, beside those of its node table.
constexpr const char* kShapeFile = "shape";
constexpr const char* kMemoryFile = "memory";
constexpr const char* kDevicesFile = "devices";

// QEMU's descriptors. Its stdin is the file of the machine's memory, which it cannot write to.
enum QemuFd : std::uint8_t {
  kQemuConsole = 2,
  kQemuChannel,
  kQemuFiles,
  kQemuTunnel,
  kQemuMonitor,
  kQemuSavedDevices,
  kQemuInput,  // the devices that are restored, or else the kernel
  kQemuInitialFiles,
};

// What a machine is booted with, and keeps.
struct Shape {
  std::string runtime;  // as in Needs
  std::uint64_t memory = 0;
  std::uint16_t cpus = 1;
  static auto fields(auto& m) { return std::tie(m.runtime, m.memory, m.cpus); }
};

// To a cloned process, which answers with Booted. Descriptors: a mount of /dev/kvm, or of /dev/null, then v1
// cgroups' `tasks`.
struct VmPlan {
  static constexpr char kType = 'v';
  bool has_groups = false;
  std::uint64_t capabilities = 0;
  std::string filter;         // a BPF program
  std::string rename_filter;  // if any, one whose listener a helper of the warden serves
  std::string memory_filter;  // one more, for QEMU alone
  static auto fields(auto& m) {
    return std::tie(m.has_groups, m.capabilities, m.filter, m.rename_filter, m.memory_filter);
  }
};

// Once the bundle is whole. It gets Done when the machine runs. Descriptors: the guest's end of the channel,
// a file that holds a wire::VmFurnish, and then a saved machine, or else a kernel and its initial files.
struct VmLaunch {
  static constexpr char kType = 'L';
  std::vector<std::string> argv;
  Shape shape;
  std::vector<std::uint64_t> own_mounts;
  std::uint64_t patience_ms = 0;
  bool splits_links = false;
  static auto fields(auto& m) {
    return std::tie(m.argv, m.shape, m.own_mounts, m.patience_ms, m.splits_links);
  }
};

// The errands. After this one, the host's files have all that was written through mappings.
struct Flush {
  static constexpr char kType = 'f';
  static auto fields(auto& /*m*/) { return std::tie(); }
};

// As Machine::refresh.
struct Refresh {
  static constexpr char kType = 'R';
  static auto fields(auto& /*m*/) { return std::tie(); }
};

// It throws only while `control` is open.
[[noreturn]] void run_vm_warden(Fd& control, Packet first);

}  // namespace cubby::isolation
