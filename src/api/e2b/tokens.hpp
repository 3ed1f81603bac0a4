// What stands in for a key on the routes that clients send none to. Each is derived from the key's digest, so
// none is stored, and all end with the key.
#pragma once

#include "api/e2b/api.hpp"

namespace cubby::api::e2b {

enum class Token : std::uint8_t { access, traffic, volume, upload };  // the numbers go into them

std::string token_for(engine::Engine& engine, const store::KeyRecord& key, Token kind,
                      std::string_view subject);
bool is_same_token(std::string_view given, std::string_view right);

// With the key's name in front, for a route that has no other way to find the key.
std::string named_token(engine::Engine& engine, const store::KeyRecord& key, Token kind,
                        std::string_view subject);
// Throws unless it is right.
Tenant check_named_token(engine::Engine& engine, std::string_view given, Token kind,
                         std::string_view subject);

}  // namespace cubby::api::e2b
