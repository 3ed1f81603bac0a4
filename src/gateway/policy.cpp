#include "gateway/policy.hpp"

#include <algorithm>

namespace cubby::gateway {

bool is_at(const Url& url, const Destination& destination) {
  return url.port == destination.port &&
         (url.host == destination.host || (is_loopback(url.host) && is_loopback(destination.host)));
}

bool Secret::is_for(const Destination& destination) const {
  return std::ranges::any_of(hosts, [&](const Rule& rule) { return rule.matches(destination); });
}

bool Policy::knows(std::string_view name) const {
  return std::ranges::any_of(permits, [&](const Permit& permit) { return permit.rule.matches(name); });
}

bool Policy::Permit::excepts(const Address& address) const {
  return std::ranges::any_of(except, [&](const Cidr& network) { return network.has(address); });
}

const Policy::Permit* Policy::find(const Destination& destination) const {
  const auto rank = [](const Permit& permit) { return std::pair(permit.rule.kind(), permit.except.empty()); };
  const std::optional<Address> address = Address::parse(destination.host);
  const Permit* found = nullptr;
  for (const Permit& permit : permits) {
    if ((found == nullptr || rank(permit) > rank(*found)) && permit.rule.matches(destination) &&
        !(address && permit.excepts(*address))) {
      found = &permit;
    }
  }
  return found;
}

const HeaderSet* Policy::headers_for(const Destination& destination) const {
  const HeaderSet* found = nullptr;
  for (const HeaderSet& set : header_sets) {
    if (set.hosts.matches(destination) && (found == nullptr || found->hosts.covers(set.hosts))) found = &set;
  }
  return found;
}

bool Policy::intercepts(const Destination& destination) const {
  return headers_for(destination) != nullptr ||
         std::ranges::any_of(secrets, [&](const Secret& secret) { return secret.is_for(destination); }) ||
         std::ranges::any_of(logins, [&](const Login& login) {
           return login.url.is_secure && is_at(login.url, destination);
         });
}

bool Policy::has_login(const Destination& destination) const {
  return std::ranges::any_of(logins, [&](const Login& login) { return is_at(login.url, destination); });
}

}  // namespace cubby::gateway
