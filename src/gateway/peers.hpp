// The way from a service to another of its environment, which never touches the host's network.
#pragma once

#include <memory>

#include "async/condition.hpp"
#include "async/stream.hpp"
#include "gateway/rule.hpp"

namespace cubby::gateway {

struct Peers {
  std::string environment;  // its id; empty for a sandbox that is in none
  std::string own_name;
  std::vector<std::string> names;  // of the services, and of the hosts that mocks stand in for
};

// A wish for a connection. The caller may stop waiting at any time, and must be able to: the peer may be
// waiting for the caller to stop.
struct PeerCall {
  std::string environment;
  std::string caller;
  Destination destination;

  std::unique_ptr<Stream> stream;
  std::string problem;  // if there is no stream
  bool is_over = false;
  Condition ended;

  void end() {
    is_over = true;
    ended.notify();
  }
};

}  // namespace cubby::gateway
