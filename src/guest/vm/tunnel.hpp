// One end of the tunnel that carries a microVM's connections and lookups over a serial port.
//
// The two ends are alike: each accepts connections, and the other dials the address that they were meant for.
// No packet of the machine's reaches the host's network stack. The warden's end treats its peer as hostile,
// and throws on what no honest one sends. Nothing here blocks.
#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <map>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "wire/guest_frames.hpp"
#include "wire/vm_protocol.hpp"

namespace cubby::guest {

class Tunnel {
 public:
  enum class End : std::uint8_t { machine, warden };
  // All are borrowed. The warden's `lookups` is connected to the name server, and the machine's is that
  // server.
  struct Sockets {
    int line = -1;
    int listener = -1;
    int lookups = -1;
  };

  Tunnel(End end, Sockets sockets, const std::string& nonce);

  void add_waits(std::vector<pollfd>& waits) const;
  // Takes the entries that add_waits appended.
  void on_ready(const pollfd* waits);

 private:
  struct Connection {
    Fd socket;
    std::string pending;  // from the peer, and not yet written
    std::size_t credit = wire::kTunnelWindow;
    std::size_t owed = 0;  // of credit, to the peer
    bool has_read_end = false;
    bool has_peer_ended = false;
    bool has_passed_end = false;
    bool is_broken = false;  // it takes no more, though it may have more to give
  };
  struct Asker {
    sockaddr_storage address{};
    std::array<char, 2> id{};
  };

  bool is_congested() const;
  void receive();
  void accept();
  void dial(const wire::TunnelOpen& open);
  void take(const wire::TunnelData& data);
  void pass_lookup();
  void take_lookup(std::string_view datagram);
  // Each of these is false once the connection is over.
  bool read(std::uint64_t id, Connection& connection);
  bool write(std::uint64_t id, Connection& connection);
  bool reset(std::uint64_t id);

  End end_;
  Sockets sockets_;
  wire::FrameReader inbox_{wire::kMaxFrame};
  std::string outbox_;
  bool has_met_peer_;
  std::map<std::uint64_t, Connection> connections_;
  std::uint64_t next_id_;
  std::vector<Asker> askers_;  // by the number that stands in for the id of their query
  std::size_t asked_ = 0;
};

}  // namespace cubby::guest
