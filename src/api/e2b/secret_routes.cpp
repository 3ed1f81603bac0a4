// Secrets that have no hosts. The others are not these routes' to see.
#include "api/e2b/loan.hpp"
#include "engine/access.hpp"

namespace cubby::api::e2b {
namespace {

using store::SecretRecord;

constexpr std::string_view kIdPrefix = "sec_";

std::string id_of(const SecretRecord& secret) {
  const std::string digest =
      crypto::digest(fmt::format("{} {} {}", secret.owner, secret.name, to_epoch_ms(secret.created)));
  return std::string(kIdPrefix) + digest.substr(0, 20);
}

std::string secret_view(const SecretRecord& secret) {
  return line({{"secretID", id_of(secret)},
               {"name", secret.name},
               {"currentVersion", secret.version},
               {"metadata", secret.note.empty() ? Json::object() : Json::parse(secret.note)},
               {"createdAt", format_time(secret.created)},
               {"updatedAt", format_time(secret.updated)}});
}

std::vector<SecretRecord> secrets_of(const Call& call) {
  std::vector<SecretRecord> all = call.engine.keyring().secrets_of(call.tenant.owner);
  std::erase_if(all, [](const SecretRecord& secret) { return !secret.hosts.empty(); });
  return all;
}

SecretRecord named_secret(const Call& call) {
  const std::string name = to_lower(call.parameters.at("secret"));
  for (SecretRecord& secret : secrets_of(call)) {
    if (secret.name == name || id_of(secret) == name) return std::move(secret);
  }
  fail(Errc::not_found, "there is no secret {}", in_quotes(name));
}

Task<> store_secret(Call& call, JsonInput json, std::string name, bool is_new) {
  constexpr std::size_t kMaxMetadata = 16_KiB;
  if (json.flag("randomizedPlaceholder")) fail(Errc::unsupported, "Cubby has no randomized placeholders");
  std::optional<std::string> note;
  if (json.find("metadata")) note = line(json.strings_by_name("metadata"));
  if (note && note->size() > kMaxMetadata)
    fail(Errc::too_large, "a secret's metadata can take {}", format_size(kMaxMetadata));
  const SecretRecord secret = co_await engine::set_free_secret(
      call.engine, call.tenant.owner, std::move(name), json.require("value").string(), note, is_new);
  co_await call.reply(is_new ? 201 : 200, secret_view(secret));
}

Task<> create_secret(Call& call) {
  constexpr std::size_t kMaxName = 128;
  JsonInput json = co_await call.read_json();
  const std::string name = to_lower(json.require("name").string());
  if (name.empty() || name.size() > kMaxName || name.starts_with(kIdPrefix) ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != std::string::npos) {
    fail(Errc::invalid_argument,
         "{} cannot name a secret: use 1 to {} letters, digits, '-' and '_', with no {} first",
         in_quotes(name), kMaxName, kIdPrefix);
  }
  co_await store_secret(call, json, name, /*is_new=*/true);
}

Task<> update_secret(Call& call) {
  const JsonInput json = co_await call.read_json();
  co_await store_secret(call, json, named_secret(call).name, /*is_new=*/false);
}

Task<> get_secret(Call& call) {
  return call.reply(200, secret_view(named_secret(call)));
}

Task<> list_secrets(Call& call) {
  std::vector<std::pair<std::string, std::string>> all;
  for (const SecretRecord& secret : secrets_of(call)) all.emplace_back(secret.name, secret_view(secret));
  return reply_with_page(call, std::move(all));
}

Task<> remove_secret(Call& call) {
  co_await engine::remove_secret(call.engine, call.tenant.owner, named_secret(call).name);
  co_await call.reply_done();
}

}  // namespace

std::vector<Route> secret_routes() {
  return {{"POST", "/secrets", create_secret},
          {"GET", "/secrets", list_secrets},
          {"GET", "/secrets/{secret}", get_secret},
          {"POST", "/secrets/{secret}", update_secret},
          {"DELETE", "/secrets/{secret}", remove_secret}};
}

}  // namespace cubby::api::e2b
