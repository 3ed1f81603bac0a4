// What setting up a sandbox's network takes, whether the daemon does it or a microVM's own pid 1.
#pragma once

#include <string_view>
#include <utility>

#include "base/inet.hpp"

namespace cubby::wire {

// Throws if the kernel refuses one of the messages.
void send_netlink(int protocol, std::string_view messages, std::string_view what);

// A socket for lookups, and a listener that may accept connections that were meant for any address.
std::pair<Fd, Fd> listen_behind_trap(const Endpoint& name_server);

}  // namespace cubby::wire
