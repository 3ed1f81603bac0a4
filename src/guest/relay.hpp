// Joins a sandbox's loopback to the host, where the two are on different kernels. A server then sees its
// visitors come from loopback, as it does on every other tier. Nothing here blocks.
#pragma once

#include <poll.h>

#include <array>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "base/inet.hpp"

namespace cubby::guest {

class Relay {
 public:
  void listen();
  void forward(const std::vector<std::uint16_t>& ports);

  void add_waits(std::vector<pollfd>& waits) const;
  // Takes the entries that add_waits appended.
  void on_ready(const pollfd* waits);

 private:
  struct Side {
    Fd socket;
    std::string pending;  // read from it, and not yet written to the other
    bool has_ended = false;
    bool has_passed_end = false;
  };
  struct Connection {
    std::array<Side, 2> sides;         // the one that was accepted, and the one that was dialled
    std::vector<Endpoint> candidates;  // that are left to dial, the next one last
    bool is_visitor = false;
    bool is_joined = false;
  };

  void accept(int listener, std::uint16_t forwarded_port);
  // Each of these is false once the connection is over.
  static bool advance(Connection& connection);
  static bool read_port(Connection& connection);
  static bool dial_next(Connection& connection);
  static bool pour(Side& from, const Side& to);
  static short events(const Connection& connection, std::size_t side);

  std::map<std::uint16_t, Fd> listeners_;  // that of wire::kRelay is at 0
  std::list<Connection> connections_;
};

}  // namespace cubby::guest
