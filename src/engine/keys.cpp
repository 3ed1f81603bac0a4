#include "engine/keys.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "crypto/sealer.hpp"

namespace cubby::engine {

using gateway::Rule;

std::string owner_of(const std::string& key_name) {
  return "key:" + key_name;
}

Rights::Rights(const store::KeyRecord* key) : key_(key) {
  if (key == nullptr) return;
  for (const std::string& rule : key->ceiling) ceiling_.push_back(Rule::parse(rule, Rule::Kind::internal));
}

void Rights::need_admin(std::string_view what) const {
  if (key_ != nullptr && !key_->is_admin)
    fail(Errc::permission_denied, "{} an admin key, and {} is not one", what, key_->name);
}

std::vector<Rule> Rights::open_rules() const {
  std::vector<Rule> rules;
  for (const Rule& top : ceiling_) {
    try {
      rules.push_back(Rule::parse(top.text(), Rule::Kind::world));
    } catch (const Error&) {
      continue;  // it is a private network
    }
  }
  return rules;
}

std::vector<Rule> Rights::narrow(const Rule& rule) const {
  std::vector<Rule> parts;
  for (const Rule& top : open_rules()) {
    if (auto part = rule.intersect(top)) parts.push_back(std::move(*part));
  }
  if (parts.empty() && is_admin() && ceiling_.empty()) parts.push_back(rule);
  return parts;
}

void Rights::check_rule(const Rule& rule) const {
  if (rule.kind() != Rule::Kind::world) need_admin("private rules and routes need");
  if (key_ == nullptr || (key_->is_admin && ceiling_.empty()) ||
      std::ranges::any_of(ceiling_, [&](const Rule& top) { return top.covers(rule); })) {
    return;
  }
  fail(Errc::permission_denied, "the key {} may not allow {}; it may allow {}{}", key_->name, rule.text(),
       ceiling_.empty() ? "nothing, since it was made without --allow" : join(key_->ceiling, ", "),
       key_->is_local ? "; `cubby e2b env --allow RULE` changes that" : "");
}

void Rights::check_network(const sandbox::NetworkSettings& network) const {
  for (const Rule& rule : network.all_rules()) check_rule(rule);
}

void Rights::check_settings(const sandbox::Settings& settings, const isolation::Limits& defaults) const {
  if (!settings.mounts.empty() || !settings.kernel.empty())
    need_admin("paths of the host (--mount, --tool, --kernel) need");
  check_network(settings.network);
  const auto is_over = [](const auto& asked, const auto& usual) { return asked && usual && *asked > *usual; };
  const isolation::Limits& limits = settings.limits;
  const bool has_memory_quota = key_ != nullptr && key_->max_memory;
  if (is_over(limits.pids, defaults.pids) || is_over(limits.cpus, defaults.cpus) ||
      is_over(limits.disk, defaults.disk) || (!has_memory_quota && is_over(limits.memory, defaults.memory))) {
    need_admin("limits above the daemon's defaults need");
  }
}

void Rights::check_quota(isolation::Limits& limits, const std::vector<isolation::Limits>& others,
                         const isolation::Limits& defaults) const {
  if (key_ == nullptr) return;
  const store::KeyRecord& key = *key_;
  if (key.max_sandboxes && others.size() >= *key.max_sandboxes) {
    fail(Errc::permission_denied, "that would take the key {} over its quota of sandboxes, {}", key.name,
         *key.max_sandboxes);
  }
  if (!key.max_memory) return;
  constexpr std::uint64_t kUsualShares = 4;
  const std::uint64_t share =
      *key.max_memory / std::max<std::uint64_t>(key.max_sandboxes.value_or(kUsualShares), 1);
  const std::uint64_t wanted =
      limits.memory.value_or(std::max(std::min(share, defaults.memory.value_or(share)), 8_MiB));
  std::uint64_t left = *key.max_memory;
  for (const isolation::Limits& other : others) left -= std::min(left, other.memory.value_or(left));
  if (wanted > left) {
    fail(Errc::permission_denied,
         "the key {} has {} left of its memory quota of {}, and this sandbox needs {}; lower --memory, or "
         "remove one",
         key.name, format_size(left), format_size(*key.max_memory), format_size(wanted));
  }
  limits.memory = wanted;
}

const store::KeyRecord* Keys::named(const std::string& name) const {
  const auto found = by_owner_.find(owner_of(name));
  return found == by_owner_.end() ? nullptr : &found->second;
}

const store::KeyRecord* Keys::authenticate(std::string_view token) const {
  // How long a comparison of digests takes says nothing about a token.
  const std::string digest = crypto::digest(
      token.starts_with("e2b_") ? fmt::format("cubby{}", token.substr(3)) : std::string(token));
  const auto found =
      std::ranges::find(by_owner_, digest, [](const auto& entry) { return entry.second.digest; });
  return found == by_owner_.end() ? nullptr : &found->second;
}

std::vector<store::KeyRecord> Keys::all() const {
  std::vector<store::KeyRecord> keys;
  for (const auto& [owner, key] : by_owner_) {
    if (!key.is_revoked()) keys.push_back(key);
  }
  return keys;
}

bool Keys::is_revoked(const std::string& owner) const {
  return owner != kLocalOwner && (!by_owner_.contains(owner) || by_owner_.at(owner).is_revoked());
}

Rights Keys::rights_of(const std::string& owner) const {
  if (is_revoked(owner)) fail(Errc::unauthenticated, "the key is revoked");
  return Rights(owner == kLocalOwner ? nullptr : &by_owner_.at(owner));
}

}  // namespace cubby::engine
