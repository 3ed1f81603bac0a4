// Secrets, and API keys.
#include "api/native/api.hpp"
#include "api/native/network_views.hpp"
#include "api/native/requests.hpp"
#include "api/native/views.hpp"

namespace cubby::api {
namespace {

Task<> list_secrets(Call& call) {
  std::vector<std::string> views;
  for (const store::SecretRecord& secret : call.engine.keyring().secrets_of(call.owner)) {
    views.push_back(secret_view(secret));
  }
  co_await call.reply(200, array_view(views));
}

Task<> set_secret(Call& call) {
  JsonInput json = co_await call.read_json();
  std::vector<std::string> hosts = json.strings("hosts");
  std::string value = json.require("value").bytes();
  json.expect_no_more();
  const store::SecretRecord secret = co_await engine::set_secret(
      call.engine, call.owner, call.parameters.at("secret"), std::move(hosts), std::move(value));
  co_await call.reply(200, secret_view(secret));
}

Task<> remove_secret(Call& call) {
  co_await engine::remove_secret(call.engine, call.owner, call.parameters.at("secret"));
  co_await call.reply_done();
}

Task<> list_keys(Call& call) {
  std::vector<std::string> views;
  for (const store::KeyRecord& key : call.engine.keys().all()) views.push_back(key_view(key));
  co_await call.reply(200, array_view(views));
}

Task<> create_key(Call& call) {
  JsonInput json = co_await call.read_json();
  store::KeyRecord key{.name = json.require("name").string(),
                       .is_admin = json.flag("admin"),
                       .ceiling = json.strings("allow")};
  if (const auto count = json.find("max_sandboxes")) key.max_sandboxes = count->integer(UINT32_MAX);
  if (const auto size = json.find("max_memory")) key.max_memory = size->size();
  json.expect_no_more();
  const std::string token = co_await engine::create_key(call.engine, key);
  co_await call.reply(201, key_view(*call.engine.keys().named(key.name), token));
}

Task<> revoke_key(Call& call) {
  const bool purges = call.query_flag("purge");
  const std::string& name = call.parameters.at("key");
  if (engine::owner_of(name) == call.owner) fail(Errc::conflict, "a key cannot revoke itself; use another");
  co_await engine::revoke_key(call.engine, name, purges);
  co_await call.reply_done();
}

}  // namespace

std::vector<Route> credential_routes() {
  return {{"GET", "/v1/secrets", list_secrets},
          {"PUT", "/v1/secrets/{secret}", set_secret},
          {"DELETE", "/v1/secrets/{secret}", remove_secret},
          {"GET", "/v1/keys", list_keys, {}, Audience::admins},
          {"POST", "/v1/keys", create_key, {}, Audience::admins},
          {"DELETE", "/v1/keys/{key}", revoke_key, {"purge"}, Audience::admins}};
}

}  // namespace cubby::api
