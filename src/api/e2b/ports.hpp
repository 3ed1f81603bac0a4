// The ways in to a sandbox that need no key: its ports, and its own daemon.
#pragma once

#include "api/e2b/loan.hpp"

namespace cubby::api::e2b {

// What a request names by its Host, PORT-ID.DOMAIN, or else by its headers.
struct Target {
  std::string sandbox;
  std::uint16_t port = kEnvdPort;
  bool is_in_host = false;

  static std::optional<Target> of(const http::Head& request, std::string_view domain);
};

Task<> serve_port(const Site& site, Callers& callers, http::Exchange& exchange, Target target);

// The id of the sandbox, on any node, that a URL which names none is signed for. Empty if there is none.
// Anyone may ask, so searches of other nodes take `turns`.
Task<std::string> signed_sandbox(engine::Engine& engine, const RoutedCall& call, Turnstile& turns);
// Whether the request would get into a sandbox that has those settings.
bool would_admit(engine::Engine& engine, http::Exchange& exchange, const Target& target,
                 const sandbox::Settings& settings);

// The sandbox of a request to its own daemon, which has its token or a signature. A signed URL may name none.
std::pair<Lent, Tenant> authenticate_inside(engine::Engine& engine, const RoutedCall& call,
                                            const std::optional<Target>& target);

}  // namespace cubby::api::e2b
