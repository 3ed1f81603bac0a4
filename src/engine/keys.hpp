// API keys, and what each may have. A key owns what it makes, and sees nothing else.
//
// A revoked key keeps its name and so its belongings, which a new key of that name takes over.
#pragma once

#include <map>

#include "sandbox/settings.hpp"
#include "store/records.hpp"

namespace cubby::engine {

// Whoever can open the Unix socket. They have no key, and no limit.
constexpr const char* kLocalOwner = "local";
// The name of the key that `cubby e2b env` makes for them.
constexpr const char* kLocalKey = "e2b";

std::string owner_of(const std::string& key_name);

// The limits of one owner. Each check throws, and says what is missing.
class Rights {
 public:
  // With no key there are none.
  explicit Rights(const store::KeyRecord* key);

  bool is_admin() const { return key_ == nullptr || key_->is_admin; }
  bool has_quota() const { return key_ != nullptr && (key_->max_sandboxes || key_->max_memory); }
  // What it may allow at public addresses, as far as its ceiling names that.
  std::vector<gateway::Rule> open_rules() const;
  // The parts of a rule that it may allow.
  std::vector<gateway::Rule> narrow(const gateway::Rule& rule) const;
  void check_rule(const gateway::Rule& rule) const;
  void check_network(const sandbox::NetworkSettings& network) const;
  void check_settings(const sandbox::Settings& settings, const isolation::Limits& defaults) const;
  // For one more sandbox, beside those that have these memory limits. It gives it a limit if it must have
  // one.
  void check_quota(isolation::Limits& limits, const std::vector<isolation::Limits>& others,
                   const isolation::Limits& defaults) const;

 private:
  void need_admin(std::string_view what) const;

  const store::KeyRecord* key_;
  std::vector<gateway::Rule> ceiling_;
};

class Keys {
 public:
  void put(const store::KeyRecord& key) { by_owner_[owner_of(key.name)] = key; }
  // Null if there is none. The first finds a revoked one too.
  const store::KeyRecord* named(const std::string& name) const;
  // E2B's clients insist on their own prefix, so a token may have that in the place of ours.
  const store::KeyRecord* authenticate(std::string_view token) const;
  std::vector<store::KeyRecord> all() const;
  bool is_revoked(const std::string& owner) const;
  // Throws if it is revoked. Use it before anything is awaited.
  Rights rights_of(const std::string& owner) const;

  // Tells whoever serves a key's connections to cut them.
  std::function<void(const std::string& owner)> on_revoke = [](const std::string& /*owner*/) {};

 private:
  std::map<std::string, store::KeyRecord> by_owner_;
};

}  // namespace cubby::engine
