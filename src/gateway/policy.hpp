// All that one sandbox may reach, and what is added on the way. A change makes a new one.
#pragma once

#include <vector>

#include "base/host.hpp"
#include "gateway/peers.hpp"
#include "gateway/rule.hpp"

namespace cubby::replay {
class Playback;
class Tape;
}  // namespace cubby::replay

namespace cubby::gateway {

struct Secret {
  std::string name;
  std::string placeholder;
  std::string value;
  std::vector<Rule> hosts;

  bool is_for(const Destination& destination) const;
};

// A package mirror's credentials, for every request beneath its URL.
struct Login {
  Url url;
  std::string authorization;
};

// For every request to those hosts over TLS, unless others are for fewer hosts.
struct HeaderSet {
  Rule hosts;
  std::vector<std::pair<std::string, std::string>> headers;
  std::vector<std::string> secrets;  // the values that went into them
};

struct Policy {
  struct Permit {
    Rule rule;
    std::string origin;  // as the log shows it
    std::vector<Cidr> except;

    bool excepts(const Address& address) const;
  };

  std::vector<Permit> permits;
  std::vector<Secret> secrets;
  std::vector<Login> logins;
  std::vector<HeaderSet> header_sets;
  Peers peers;
  // In a recorded sandbox, TLS ends at the gateway wherever it may carry HTTP/1.
  std::shared_ptr<replay::Tape> tape;
  // Nothing but a peer is ever dialled. Requests are answered by the playback, if there is one.
  bool is_offline = false;
  std::shared_ptr<replay::Playback> playback;

  // Whether any rule has that name, on any port.
  bool knows(std::string_view name) const;
  // Null if it is denied.
  const Permit* find(const Destination& destination) const;
  // Null if there are none.
  const HeaderSet* headers_for(const Destination& destination) const;
  // Whether TLS to it ends at the gateway, so that a credential can be added.
  bool intercepts(const Destination& destination) const;
  // Whether a mirror there has a login, with TLS or without.
  bool has_login(const Destination& destination) const;
};

// Whether they are one host and port, where the sandbox's two names for itself are one.
bool is_at(const Url& url, const Destination& destination);

}  // namespace cubby::gateway
