#include "engine/access.hpp"

#include <algorithm>

#include "base/random.hpp"
#include "base/text.hpp"
#include "engine/environments/environments.hpp"

namespace cubby::engine {
namespace {

using gateway::Rule;
using store::Catalog;
using store::ShareRecord;

constexpr std::size_t kMaxSecrets = 1000;
constexpr std::size_t kMaxShares = 100;
constexpr std::size_t kMaxCeiling = 1000;
constexpr std::size_t kTokenDigits = 40;

void check_hosts(const Rights& rights, const store::SecretRecord& secret) {
  for (const std::string& host : secret.hosts) rights.check_rule(Rule::parse_for_secret(host));
}

void refresh_users(const Engine& engine, const std::string& owner, const std::string& secret) {
  for (const SandboxPtr& sandbox : engine.list(owner, /*even_unfinished=*/true)) {
    const sandbox::NetworkSettings& network = sandbox->settings().network;
    if (!network.header_rules.empty() || std::ranges::count(network.secrets, secret) > 0)
      sandbox->refresh_network();
  }
}

// Needs the turn.
Task<> keep_secret(Engine& engine, store::SecretRecord secret) {
  if (secret.version == 1 && engine.keyring().secrets_of(secret.owner).size() >= kMaxSecrets)
    fail(Errc::too_large, "there are {} secrets already; remove one first", kMaxSecrets);
  const auto store = [&](Catalog& catalog) { catalog.access().put_secret(secret); };
  co_await engine.with_catalog(store);
  engine.keyring().put(secret);
  refresh_users(engine, secret.owner, secret.name);
}

Task<> keep_key(Engine& engine, store::KeyRecord key) {
  const auto store = [&](Catalog& catalog) { catalog.access().put_key(key); };
  co_await engine.with_catalog(store);
  engine.keys().put(key);
}

void settle_ceiling(store::KeyRecord& key, Rule::Kind kind) {
  if (key.ceiling.size() > kMaxCeiling) fail(Errc::too_large, "a key can have {} rules", kMaxCeiling);
  for (std::string& rule : key.ceiling) rule = Rule::parse(rule, kind).text();
}

Task<> forget_secret(Engine& engine, std::string owner, std::string name) {
  const auto remove = [&](Catalog& catalog) { catalog.access().remove_secret(owner, name); };
  co_await engine.with_catalog(remove);
  engine.keyring().remove(owner, name);
  refresh_users(engine, owner, name);
}

Task<> set_shares(Engine& engine, SandboxPtr sandbox, std::vector<ShareRecord> shares) {
  const std::string id = sandbox->record().id;
  sandbox->journal().enroll_now();
  const auto store = [&](Catalog& catalog) { catalog.access().set_shares(id, shares); };
  co_await engine.with_catalog(store);
  if (engine.has(*sandbox)) engine.ingress().set_shares(id, std::move(shares));
}

// What the last key of that name left must be within the new one's rights.
void check_inheritance(Engine& engine, const store::KeyRecord& key,
                       const std::vector<SandboxPtr>& sandboxes) {
  const Rights rights(&key);
  try {
    for (const SandboxPtr& sandbox : sandboxes) {
      sandbox::Settings settings = sandbox->settings();
      settings.limits.disk.reset();  // its default follows the free space
      rights.check_settings(settings, engine.default_limits());
    }
    for (const auto& secret : engine.keyring().secrets_of(owner_of(key.name))) check_hosts(rights, secret);
  } catch (const Error& error) {
    fail(error.code(),
         "the new key takes over what the last {0} had, but {1}. Give it that right again, or remove those "
         "sandboxes and secrets with `cubby key rm {0} --purge`",
         key.name, error.what());
  }
}

// Needs the turn.
Task<> revoke(Engine& engine, std::string name, bool purges) {
  const store::KeyRecord* found = engine.keys().named(name);
  if (found == nullptr || (found->is_revoked() && !purges)) {
    fail(Errc::not_found, "there is no key called {}; `cubby key ls` lists them", in_quotes(name));
  }
  store::KeyRecord key = *found;
  key.digest.clear();
  co_await keep_key(engine, key);
  const std::string owner = owner_of(name);
  engine.keys().on_revoke(owner);
  const std::vector<Pools::PoolPtr> pools = engine.pools().list(owner);
  for (const Pools::PoolPtr& pool : pools) co_await engine.pools().remove(pool);
  engine.environments().revoke(owner);
  const std::vector<EnvironmentPtr> environments =
      purges ? engine.environments().list(owner) : std::vector<EnvironmentPtr>();
  for (const EnvironmentPtr& environment : environments) co_await engine.environments().remove(environment);
  const std::vector<SandboxPtr> sandboxes = engine.list(owner);
  for (const SandboxPtr& sandbox : sandboxes) engine.ingress().set_shares(sandbox->record().id, {});
  for (const SandboxPtr& sandbox : sandboxes) {
    co_await set_shares(engine, sandbox, std::vector<ShareRecord>());
    Task<> ending = purges ? engine.remove(sandbox) : sandbox->stop();
    co_await std::move(ending);
  }
  // One that is being made must not be finished for the key's successor.
  const std::vector<SandboxPtr> latecomers = engine.list(owner, /*even_unfinished=*/true);
  for (const SandboxPtr& sandbox : latecomers) co_await attempt(sandbox->stop());
  if (!purges) co_return;
  const std::vector<build::ImagePtr> images = engine.library().list(owner);
  for (const build::ImagePtr& image : images) co_await engine.library().remove(image);
  co_await engine.library().forget_steps(owner);
  co_await engine.templates().remove(engine.templates().list(owner));
  const std::vector<store::VolumeRecord> volumes = engine.volumes().list(owner);
  for (const store::VolumeRecord& volume : volumes) co_await engine.remove_volume(volume);
  const std::vector<std::string> spaces = engine.spaces().names(owner);
  for (const std::string& space : spaces) {
    const sandbox::Spaces::Name whole{owner, space};
    co_await engine.spaces().rewind(whole, store::Pin());
  }
  const std::vector<store::SecretRecord> secrets = engine.keyring().secrets_of(owner);
  for (const store::SecretRecord& secret : secrets) co_await forget_secret(engine, owner, secret.name);
}

}  // namespace

Task<> allow(Engine& engine, SandboxPtr sandbox, sandbox::NetworkSettings more) {
  const std::string& owner = sandbox->record().owner;
  engine.keys().rights_of(owner).check_network(more);
  engine.check_secrets(owner, more);
  co_await sandbox->allow(std::move(more));
}

Task<> replace_network(Engine& engine, SandboxPtr sandbox, sandbox::NetworkSettings network,
                       std::function<void(sandbox::Settings&)> also) {
  const std::string& owner = sandbox->record().owner;
  engine.keys().rights_of(owner).check_network(network);
  engine.check_secrets(owner, network);
  const std::function<void(sandbox::Settings&)> replace = [&](sandbox::Settings& settings) {
    settings.network = network;
    also(settings);
  };
  co_await sandbox->change_network(replace);
}

Task<store::SecretRecord> set_secret(Engine& engine, std::string owner, std::string name,
                                     std::vector<std::string> hosts, std::string value) {
  const auto turn = co_await engine.access_turn();
  gateway::Keyring& keyring = engine.keyring();
  const store::SecretRecord* old = keyring.find(owner, name);
  if (old != nullptr && hosts.empty()) hosts = old->hosts;
  if (old == nullptr && hosts.empty())
    fail(Errc::invalid_argument, "a secret needs the hosts that it may be sent to; give --host");
  store::SecretRecord secret = keyring.seal_secret(owner, name, hosts, value);
  if (old != nullptr) secret.note = old->note;
  check_hosts(engine.keys().rights_of(owner), secret);
  co_await keep_secret(engine, secret);
  co_return secret;
}

Task<store::SecretRecord> set_free_secret(Engine& engine, std::string owner, std::string name,
                                          std::string value, std::optional<std::string> note, bool is_new) {
  const auto turn = co_await engine.access_turn();
  const store::SecretRecord* old = engine.keyring().find(owner, name);
  if (old != nullptr && (is_new || !old->hosts.empty()))
    fail(Errc::already_exists, "there is already a secret called {}", name);
  if (old == nullptr && !is_new) fail(Errc::not_found, "there is no secret {}", in_quotes(name));
  store::SecretRecord secret = engine.keyring().seal_secret(owner, name, {}, value);
  secret.note = note.value_or(old != nullptr ? old->note : "");
  co_await keep_secret(engine, secret);
  co_return secret;
}

Task<> remove_secret(Engine& engine, std::string owner, std::string name) {
  const auto turn = co_await engine.access_turn();
  if (engine.keyring().find(owner, name) == nullptr) {
    fail(Errc::not_found, "there is no secret {}; `cubby secret ls` lists them", in_quotes(name));
  }
  co_await forget_secret(engine, owner, name);
}

Task<Shared> share(Engine& engine, SandboxPtr sandbox, std::uint16_t port, bool is_public,
                   std::optional<Millis> ttl) {
  const auto turn = co_await engine.access_turn();
  engine.keys().rights_of(sandbox->record().owner);
  std::vector<ShareRecord> shares = engine.ingress().shares_of(sandbox->record().id);
  const Shared shared =
      add_share(engine, shares, {.sandbox = sandbox->record().id, .port = port}, is_public, ttl);
  co_await set_shares(engine, sandbox, std::move(shares));
  co_return shared;
}

Shared add_share(Engine& engine, std::vector<ShareRecord>& shares, ShareRecord added, bool is_public,
                 std::optional<Millis> ttl) {
  if (ttl && ttl->count() <= 0) fail(Errc::invalid_argument, "the ttl must be 1ms or more");
  const std::string token = is_public ? "" : random_hex(kTokenDigits);
  if (!is_public) added.digest = crypto::digest(token);
  if (ttl) added.expiry = wall_now() + *ttl;
  std::erase_if(shares, [&](const ShareRecord& old) { return old.port == added.port && old.is_public(); });
  if (shares.size() >= kMaxShares) {
    fail(Errc::too_large, "a sandbox can have {} shared URLs; `cubby unshare` revokes a port's", kMaxShares);
  }
  shares.push_back(added);
  engine.ingress().listen();
  return {.share = added, .url = engine.ingress().url_of(added, token)};
}

Task<> unshare(Engine& engine, SandboxPtr sandbox, std::uint16_t port) {
  const auto turn = co_await engine.access_turn();
  std::vector<ShareRecord> shares = engine.ingress().shares_of(sandbox->record().id);
  if (std::erase_if(shares, [&](const ShareRecord& old) { return old.port == port; }) == 0) {
    fail(Errc::not_found, "port {} of {} is not shared", port, sandbox->record().name);
  }
  co_await set_shares(engine, sandbox, std::move(shares));
}

Task<std::string> create_key(Engine& engine, store::KeyRecord key) {
  const auto turn = co_await engine.access_turn();
  sandbox::check_name(key.name);
  sandbox::check_limits({.memory = key.max_memory});
  if (const store::KeyRecord* old = engine.keys().named(key.name); old != nullptr && !old->is_revoked()) {
    fail(Errc::already_exists, "there is already a key called {0}; `cubby key rm {0}` revokes it", key.name);
  }
  settle_ceiling(key, Rule::Kind::internal);
  const std::vector<SandboxPtr> left = co_await engine.list_everywhere(owner_of(key.name));
  check_inheritance(engine, key, left);
  std::string token = "cubby_" + random_hex(kTokenDigits);
  key.digest = crypto::digest(token);
  key.created = wall_now();
  co_await keep_key(engine, key);
  co_return token;
}

Task<std::string> provide_local_key(Engine& engine, std::optional<std::vector<std::string>> ceiling) {
  const auto turn = co_await engine.access_turn();
  const store::KeyRecord* old = engine.keys().named(kLocalKey);
  const bool is_kept = old != nullptr && !old->is_revoked();
  if (is_kept && !old->is_local) {
    fail(Errc::conflict, "the key {} was made by `cubby key create`; to use it, set CUBBY_API_KEY to it",
         kLocalKey);
  }
  store::KeyRecord key{.name = kLocalKey, .created = wall_now(), .is_local = true};
  if (is_kept) key = *old;
  const std::string token = "cubby_" + engine.keyring().sealer().name_for(
                                           fmt::format("the local key of {}", to_epoch_ms(key.created)));
  if (!ceiling && key.digest == crypto::digest(token)) co_return token;
  key.digest = crypto::digest(token);
  key.ceiling = ceiling.value_or(key.ceiling);
  settle_ceiling(key, Rule::Kind::world);
  co_await keep_key(engine, key);
  co_return token;
}

Task<> adopt_key(Engine& engine, store::KeyRecord key) {
  const auto turn = co_await engine.access_turn();
  // Its successor may be the first that this node hears of a revocation.
  const store::KeyRecord* old = engine.keys().named(key.name);
  if (old != nullptr && !old->is_revoked() && old->digest != key.digest)
    co_await revoke(engine, key.name, /*purges=*/false);
  co_await keep_key(engine, key);
}

Task<> adopt_secret(Engine& engine, store::SecretRecord secret) {
  const auto turn = co_await engine.access_turn();
  co_await keep_secret(engine, secret);
}

Task<> revoke_key(Engine& engine, std::string name, bool purges) {
  const auto turn = co_await engine.access_turn();
  co_await revoke(engine, name, purges);
  co_await engine.roaming().revoke(name, purges);
}

Task<> revoke_key_here(Engine& engine, std::string name, bool purges) {
  const auto turn = co_await engine.access_turn();
  co_await revoke(engine, name, purges);
}

}  // namespace cubby::engine
