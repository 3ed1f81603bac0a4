#include "api/e2b/tokens.hpp"

#include "base/text.hpp"

namespace cubby::api::e2b {

std::string token_for(engine::Engine& engine, const store::KeyRecord& key, Token kind,
                      std::string_view subject) {
  return engine.keyring().sealer().name_for(
      fmt::format("token {} of {} for {}", static_cast<int>(kind), key.digest, subject));
}

bool is_same_token(std::string_view given, std::string_view right) {
  // How long a comparison of digests takes says nothing about a token.
  return crypto::digest(given) == crypto::digest(right);
}

std::string named_token(engine::Engine& engine, const store::KeyRecord& key, Token kind,
                        std::string_view subject) {
  return fmt::format("{}.{}", key.name, token_for(engine, key, kind, subject));
}

Tenant check_named_token(engine::Engine& engine, std::string_view given, Token kind,
                         std::string_view subject) {
  const store::KeyRecord* key = engine.keys().named(std::string(cut(given, '.').first));
  if (key == nullptr || key->is_revoked() || !is_same_token(given, named_token(engine, *key, kind, subject)))
    fail(Errc::unauthenticated, "the token is wrong, or its key is revoked");
  return Tenant(*key);
}

}  // namespace cubby::api::e2b
