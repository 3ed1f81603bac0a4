// What the gates of all sandboxes share.
#pragma once

#include "crypto/tls.hpp"
#include "gateway/peers.hpp"
#include "gateway/proxies.hpp"

namespace cubby::gateway {

struct Commons {
  Proxies proxies;
  // For the hosts that get credentials: the way to be one to a sandbox, and the way to verify the real one.
  std::function<crypto::TlsServer(const std::string& host)> impersonate;
  std::function<const crypto::TlsClient&()> verifier;

  // Returns at once, and ends the call later.
  std::function<void(std::shared_ptr<PeerCall>)> call_peer;
  std::size_t max_connections = 0;
  std::size_t connections = 0;
  std::uint64_t refusals = 0;
};

}  // namespace cubby::gateway
