#include "build/ways.hpp"

#include "gateway/dialer.hpp"

namespace cubby::build {
namespace {

using gateway::Destination;
using gateway::Reach;
using gateway::Rule;

image::Way find_way(const Destination& destination, Reach reach, std::optional<Url> proxy) {
  const gateway::Resolver::Answer answer = gateway::Resolver::look_up(destination.host);
  try {
    // The proxy resolves the name for itself, and may know names that we do not.
    if (proxy) {
      for (const auto& one : answer.addresses) gateway::vetted({.addresses = {one}}, reach);
      return {.proxy = std::move(proxy)};
    }
    if (answer.addresses.empty())
      throw image::ConnectionError(image::ConnectionError::Stage::connecting, answer.problem);
    return {.addresses = gateway::vetted(answer, reach), .port = destination.port};
  } catch (const gateway::Refusal& refusal) {
    fail(Errc::permission_denied, "{} is refused: {}", destination.text(), refusal.what());
  }
}

}  // namespace

image::Way way_to(const Url& url, Reach reach, const gateway::Proxies& proxies) {
  const Destination destination{.host = url.host, .port = url.port};
  return find_way(destination, reach,
                  gateway::is_loopback(url.host) ? std::nullopt : proxies.choose(destination));
}

image::Way way_under(const std::vector<Rule>& rules, const Url& url, const gateway::Proxies& proxies) {
  const Destination destination{.host = url.host, .port = url.port};
  gateway::Policy policy;
  for (const Rule& rule : rules) policy.permits.push_back({.rule = rule});
  const gateway::Policy::Permit* permit = policy.find(destination);
  if (permit == nullptr) {
    const std::string hint = gateway::is_loopback(url.host)
                                 ? fmt::format("--route localhost:{0}=127.0.0.1:{0}", url.port)
                                 : "--allow " + destination.text();
    fail(Errc::permission_denied, "{} is refused; `{}` allows it", destination.text(), hint);
  }
  const Rule& rule = permit->rule;
  if (rule.kind() == Rule::Kind::route) return find_way(rule.target(), Reach::internal, std::nullopt);
  return way_to(url, rule.kind() == Rule::Kind::internal ? Reach::internal : Reach::world, proxies);
}

}  // namespace cubby::build
