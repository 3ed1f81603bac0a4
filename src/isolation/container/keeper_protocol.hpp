// What the daemon says to the keeper, and to the processes that the keeper clones. Each message is one
// packet: a type byte, then the fields. Descriptors travel beside it, in the order given.
//
// Hold, Held and Retire also pass between a keeper and a later release's daemon, so they are a stored format.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "base/error.hpp"
#include "base/socket.hpp"
#include "wire/codec.hpp"

namespace cubby::isolation {

// The keeper's end of the socket to the daemon that started it.
constexpr int kKeeperDaemonFd = 3;

// Keep these open until the process ends. Descriptors: channel, pidfd. A keeper sends the same message to
// hand them over.
struct Hold {
  static constexpr char kType = 'h';
  std::string sandbox;
  std::uint32_t pid = 0;
  std::vector<std::string> cgroups;
  std::string programs;  // their build
  std::string tier;      // empty for a container
  static auto fields(auto& m) { return std::tie(m.sandbox, m.pid, m.cgroups, m.programs, m.tier); }
};

// Ends a hand-over. Descriptor: the keeper's user namespace.
struct Held {
  static constexpr char kType = 'H';
  static auto fields(auto& /*m*/) { return std::tie(); }
};

// Exit.
struct Retire {
  static constexpr char kType = 'r';
  static auto fields(auto& /*m*/) { return std::tie(); }
};

// Hand over to whoever connects here once this daemon is gone. Descriptor: a listening socket.
struct Listen {
  static constexpr char kType = 'l';
  static auto fields(auto& /*m*/) { return std::tie(); }
};

// Start a process in new namespaces. Descriptors: its control socket, and optionally a v2 cgroup.
struct Clone {
  static constexpr char kType = 'c';
  static auto fields(auto& /*m*/) { return std::tie(); }
};

// Descriptor: pidfd.
struct Cloned {
  static constexpr char kType = 'C';
  std::uint32_t pid = 0;
  static auto fields(auto& m) { return std::tie(m.pid); }
};

// To a cloned process, once its ids are mapped. Descriptors: mounts of the guest and of the client, any of
// the isolate's directory and program, then v1 cgroups' `tasks` files.
struct BootPlan {
  static constexpr char kType = 'b';
  std::string filter;              // a BPF program
  std::uint64_t capabilities = 0;  // a bit for each that is kept
  bool has_groups = false;
  std::uint64_t max_processes = 0;  // as an rlimit, if not 0
  std::string run_size;
  std::string shm_size;
  std::string rename_filter;  // if any, one whose listener goes to the guest
  bool is_deterministic = false;
  bool has_isolate = false;
  static auto fields(auto& m) {
    return std::tie(m.filter, m.capabilities, m.has_groups, m.max_processes, m.run_size, m.shm_size,
                    m.rename_filter, m.is_deterministic, m.has_isolate);
  }
};

// The process is about to become the guest, which closes the control socket. Descriptor: the channel.
struct Booted {
  static constexpr char kType = 'B';
  static auto fields(auto& /*m*/) { return std::tie(); }
};

// In place of any answer.
struct Failed {
  static constexpr char kType = 'F';
  Errc code = Errc::internal;
  std::string message;
  std::uint32_t os_error = 0;
  static auto fields(auto& m) { return std::tie(m.code, m.message, m.os_error); }
};

template <wire::Message T>
std::string packet_of(const T& message) {
  return T::kType + wire::encode(message);
}

template <wire::Message T>
void send_message(int socket, const T& message, const std::vector<int>& fds = {}) {
  send_packet(socket, packet_of(message), fds);
}

inline void send_failure(int socket, const Error& error) {
  send_message(socket, Failed{.code = error.code(),
                              .message = error.what(),
                              .os_error = static_cast<std::uint32_t>(error.os_error())});
}

template <wire::Message T>
bool is(const Packet& packet) {
  return packet.data.starts_with(T::kType);
}

// Throws the peer's failure, if that is what it sent.
template <wire::Message T>
T expect(const Packet& packet, std::size_t min_fds = 0) {
  if (is<T>(packet) && packet.fds.size() >= min_fds) {
    return wire::decode<T>(std::string_view(packet.data).substr(1));
  }
  if (!is<Failed>(packet)) fail(Errc::unavailable, "a helper process ended unexpectedly");
  const auto failed = wire::decode<Failed>(std::string_view(packet.data).substr(1));
  throw Error(failed.code, failed.message, static_cast<int>(failed.os_error));
}

}  // namespace cubby::isolation
