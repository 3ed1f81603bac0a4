// A container's network: loopback, and a trap for whatever is sent anywhere else.
//
// The default route leads back into loopback. There netfilter hands each TCP connection to a listener that
// the daemon holds, and drops every other packet. No device leads out, so without that listener, or with a
// fault in these rules, nothing leaves. TPROXY needs no connection tracking, which is slow to set up and tear
// down.
#pragma once

#include "base/process.hpp"
#include "isolation/tier.hpp"
#include "wire/guest_protocol.hpp"
#include "wire/vm_protocol.hpp"

namespace cubby::isolation {

using wire::kNameServer;

// The netlink messages that lay such a network out, for a kernel that we cannot reach.
std::vector<wire::Netlink> describe_network();

// These two are for the network of the calling thread.
void set_trap(const Endpoint& listener);
Exits open_exits(const Endpoint& name_server);

// Each of these takes a process of the container, and blocks for a moment.

// For a new container. On a kernel that lacks these parts of netfilter it gets loopback alone.
Exits lay_out_network(const Process& inside);
// For one that outlived the daemon that held its exits.
Exits reopen_exits(const Process& inside, const Endpoint& name_server);
Fd make_socket_inside(const Process& inside, const Address& family);

}  // namespace cubby::isolation
