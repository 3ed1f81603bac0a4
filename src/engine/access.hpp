// The operations that change who may reach what. Each is durable when it returns, and they take turns.
#pragma once

#include "engine/engine.hpp"

namespace cubby::engine {

Task<> allow(Engine& engine, SandboxPtr sandbox, sandbox::NetworkSettings more);
// `also` changes other settings in the same step.
Task<> replace_network(Engine& engine, SandboxPtr sandbox, sandbox::NetworkSettings network,
                       std::function<void(sandbox::Settings&)> also);

// With no hosts, a secret keeps those that it has. Sandboxes use the new value from their next request.
Task<store::SecretRecord> set_secret(Engine& engine, std::string owner, std::string name,
                                     std::vector<std::string> hosts, std::string value);
// One that has no hosts, and so goes only where a header rule names it. With no `note`, it keeps its own.
Task<store::SecretRecord> set_free_secret(Engine& engine, std::string owner, std::string name,
                                          std::string value, std::optional<std::string> note, bool is_new);
Task<> remove_secret(Engine& engine, std::string owner, std::string name);

struct Shared {
  store::ShareRecord share;
  std::string url;  // with its token, which is not kept
};
// Earlier tokens stay valid. The port is public from now on only if this share is.
Task<Shared> share(Engine& engine, SandboxPtr sandbox, std::uint16_t port, bool is_public,
                   std::optional<Millis> ttl);
// Its first step: gives `added` its token and its end, and puts it among the others, which the caller stores.
Shared add_share(Engine& engine, std::vector<store::ShareRecord>& shares, store::ShareRecord added,
                 bool is_public, std::optional<Millis> ttl);
Task<> unshare(Engine& engine, SandboxPtr sandbox, std::uint16_t port);

// Returns its token, which is not kept.
Task<std::string> create_key(Engine& engine, store::KeyRecord key);
// Makes the local key if need be, and returns its token, which is the same until the key is revoked.
Task<std::string> provide_local_key(Engine& engine, std::optional<std::vector<std::string>> ceiling);
// These two take over what another home has set.
Task<> adopt_key(Engine& engine, store::KeyRecord key);
Task<> adopt_secret(Engine& engine, store::SecretRecord secret);
// Its sandboxes stop, and are no longer shared. They and all else that it has go only if it `purges`.
Task<> revoke_key(Engine& engine, std::string name, bool purges);
// The same, on this node alone.
Task<> revoke_key_here(Engine& engine, std::string name, bool purges);

}  // namespace cubby::engine
