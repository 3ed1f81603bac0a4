#include "sandbox/network_settings.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace cubby::sandbox {
namespace {

using gateway::Rule;

constexpr std::size_t kMaxRules = 1000;
constexpr std::size_t kMaxOthers = 64;
constexpr std::size_t kMaxPresetBytes = 1_MiB;

// A route goes by where it starts.
std::string identity_of(const Rule& rule) {
  return std::string(cut(rule.text(), '=').first);
}

bool is_plain(const std::string& name) {
  return !name.empty() && name.size() <= kMaxOthers && name[0] != '.' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") == std::string::npos;
}

}  // namespace

std::vector<Rule> NetworkSettings::all_rules() const {
  std::vector<Rule> all = rules;
  for (const auto& [name, preset] : presets) all.insert(all.end(), preset.rules.begin(), preset.rules.end());
  return all;
}

void NetworkSettings::add(const NetworkSettings& more) {
  more.check();
  for (const Rule& rule : more.rules) {
    std::erase_if(rules, [&](const Rule& old) { return old.covers(rule) && rule.covers(old); });
    rules.push_back(rule);
  }
  for (const std::string& name : more.secrets) {
    if (std::ranges::count(secrets, name) == 0) secrets.push_back(name);
  }
  for (const auto& [name, preset] : more.presets) presets[name] = preset;
}

void NetworkSettings::revoke(const std::string& text) {
  if (std::erase(secrets, text) > 0 || (text.starts_with('@') && presets.erase(text.substr(1)) > 0)) return;
  std::string wanted = text;
  try {
    wanted = identity_of(Rule::parse(cut(text, '=').first, Rule::Kind::internal));
  } catch (const Error&) {
    wanted = cut(text, '=').first;  // as the start of a route from loopback is
  }
  if (std::erase_if(rules, [&](const Rule& rule) { return identity_of(rule) == wanted; }) > 0) return;
  std::vector<std::string> present = secrets;
  for (const Rule& rule : rules) present.push_back(rule.text());
  for (const auto& [name, preset] : presets) present.push_back("@" + name);
  fail(Errc::not_found, "the sandbox has no rule {}; it has {}", in_quotes(text),
       present.empty() ? "none" : join(present, ", ").substr(0, 2000));
}

bool NetworkSettings::covers(const Rule& rule) const {
  return std::ranges::any_of(
      rules, [&](const Rule& wide) { return wide.kind() != Rule::Kind::route && wide.covers(rule); });
}

void NetworkSettings::check() const {
  if (all_rules().size() > kMaxRules || std::max(secrets.size(), presets.size()) > kMaxOthers) {
    fail(Errc::too_large, "a sandbox can have {} rules, {} secrets and as many presets", kMaxRules,
         kMaxOthers);
  }
  std::size_t bytes = 0;
  for (const HeaderRule& rule : header_rules) bytes += rule.sealed.size() + 1_KiB;
  for (const auto& [name, preset] : presets) {
    if (!is_plain(name)) fail(Errc::invalid_argument, "{} cannot name a preset", in_quotes(name));
    if (preset.rules.empty()) fail(Errc::invalid_argument, "the preset @{} has no host", name);
    if (preset.except.size() > kMaxOthers * 4)
      fail(Errc::too_large, "at most {} networks can be denied", kMaxOthers * 4);
    for (const auto& [file, contents] : preset.files) {
      if (!is_plain(file) || !file.starts_with(name + "-")) {
        fail(Errc::invalid_argument, "the files of @{0} must have plain names that start with {0}-", name);
      }
      bytes += contents.size() + 4_KiB;
    }
    for (const Preset::Login& login : preset.logins) bytes += login.url.size() + login.sealed.size() + 4_KiB;
  }
  if (bytes > kMaxPresetBytes) {
    fail(Errc::too_large, "the presets' files, logins and headers are over {}", format_size(kMaxPresetBytes));
  }
}

}  // namespace cubby::sandbox
