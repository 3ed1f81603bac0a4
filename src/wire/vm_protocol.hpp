// What a microVM's pid 1 and its warden on the host say to each other. A saved machine meets the wardens of
// later releases, so this is a stored format, framed like the guest's channel.
//
// The machine has one device, with three serial ports: the guest's channel, the files, and the tunnel. On the
// files' port the machine sends FUSE requests, one at a time, and the warden sends orders, each of which gets
// an Obeyed. Between the Obeyed of a Hold and the next order that port is silent, and only then is a machine
// saved.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/units.hpp"

namespace cubby::wire {

enum class VmPort : std::uint8_t { channel = 1, files = 2, tunnel = 3 };

// The most that one request reads or writes, and the most that it or its reply takes in all.
constexpr std::size_t kMaxFuseData = 512_KiB;
constexpr std::size_t kMaxFuseMessage = kMaxFuseData + 8_KiB;
// The payload of such a message is a request or a reply, as it passes through /dev/fuse.
constexpr std::uint8_t kFuseType = 1;

// ---- In the initial file system, whose /init is the guest's program

// Kernel modules, to be loaded in the order of their names.
constexpr const char* kVmModules = "modules";
// A VmNetwork.
constexpr const char* kVmNetwork = "network";

struct Netlink {
  std::uint32_t protocol = 0;
  std::string messages;
  static auto fields(auto& m) { return std::tie(m.protocol, m.messages); }
};

struct VmNetwork {
  std::vector<Netlink> steps;
  static auto fields(auto& m) { return std::tie(m.steps); }
};

// ---- Orders

// Freezes the sandbox's processes, and then does as Flush.
struct VmHold {
  static constexpr std::uint8_t kType = 2;
  static auto fields(auto& /*m*/) { return std::tie(); }
};

// Writes out what has been written through shared mappings.
struct VmFlush {
  static constexpr std::uint8_t kType = 3;
  static auto fields(auto& /*m*/) { return std::tie(); }
};

// Sets the clock and reseeds the kernel's generator, and only then lets the processes go on.
struct VmWake {
  static constexpr std::uint8_t kType = 4;
  std::uint64_t time_ns = 0;
  std::string entropy;
  static auto fields(auto& m) { return std::tie(m.time_ns, m.entropy); }
};

// The first order of each warden. The tunnel starts afresh, and sends the bare nonce ahead of all else.
struct VmFurnish {
  static constexpr std::uint8_t kType = 5;
  std::string nonce;
  std::string hostname;
  std::uint64_t memory = 0;
  std::uint64_t pids = 0;  // 0 for no limit
  // These two are only for a sandbox that is starting.
  std::string directories;          // as in kRunDirectories
  std::vector<std::string> mounts;  // beneath /run, where the machine's own file system covers the host's
  static auto fields(auto& m) {
    return std::tie(m.nonce, m.hostname, m.memory, m.pids, m.directories, m.mounts);
  }
};

struct StaleName {
  std::uint64_t parent = 0;
  std::string name;
  static auto fields(auto& m) { return std::tie(m.parent, m.name); }
};

// What has changed behind the kernel's cache.
struct VmRefresh {
  static constexpr std::uint8_t kType = 6;
  std::vector<StaleName> names;
  std::vector<std::uint64_t> nodes;
  bool has_new_names = false;  // that it may remember as missing
  static auto fields(auto& m) { return std::tie(m.names, m.nodes, m.has_new_names); }
};

struct VmObeyed {
  static constexpr std::uint8_t kType = 64;
  std::string problem;
  static auto fields(auto& m) { return std::tie(m.problem); }
};

// ---- On the tunnel, in both directions. The machine's connections have odd numbers, and the warden's even.

// Data is at most this much ahead of the last Credit.
constexpr std::size_t kTunnelWindow = 256_KiB;
constexpr std::size_t kMaxTunnelData = 32_KiB;

// A connection was accepted that was meant for that address. The other side dials it.
struct TunnelOpen {
  static constexpr std::uint8_t kType = 1;
  std::uint64_t connection = 0;
  std::uint32_t address = 0;
  std::uint16_t port = 0;
  static auto fields(auto& m) { return std::tie(m.connection, m.address, m.port); }
};

struct TunnelData {
  static constexpr std::uint8_t kType = 2;
  std::uint64_t connection = 0;
  std::string_view data;
  std::uint64_t credit = 0;  // bytes that the sender has passed on
  bool is_last = false;
  bool is_reset = false;
  static auto fields(auto& m) { return std::tie(m.connection, m.data, m.credit, m.is_last, m.is_reset); }
};

// For the name server, or from it.
struct TunnelLookup {
  static constexpr std::uint8_t kType = 3;
  std::string_view datagram;
  static auto fields(auto& m) { return std::tie(m.datagram); }
};

}  // namespace cubby::wire
