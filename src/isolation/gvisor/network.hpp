// A gVisor sandbox's network: one end of a veth pair, whose other end is in the same namespace.
//
// gVisor's own stack takes the first. To the host's kernel every other address is local there, behind the
// same trap as a container's, so again no device leads out.
#pragma once

#include "base/process.hpp"
#include "isolation/tier.hpp"

namespace cubby::isolation {

constexpr Endpoint kGateway{.address = Address::v4(0xC612'0002), .port = 53};  // 198.18.0.2

// These take the warden, and block for a moment.
Exits lay_out_link(const Process& warden);
// A TCP socket at the gateway's address.
Fd make_gateway_socket(const Process& warden);

}  // namespace cubby::isolation
