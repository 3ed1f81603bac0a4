// What a user has allowed one sandbox to reach.
#pragma once

#include <map>
#include <vector>

#include "gateway/rule.hpp"

namespace cubby::sandbox {

// A package manager's hosts, and what makes its client in the sandbox use them.
struct Preset {
  struct Login {
    std::string url;
    std::string sealed;  // the value of an Authorization header
  };

  std::vector<gateway::Rule> rules;
  std::map<std::string, std::string> env;
  std::map<std::string, std::string> files;
  std::vector<Login> logins;
};

struct NetworkSettings {
  std::vector<gateway::Rule> rules;
  std::vector<std::string> secrets;
  std::map<std::string, Preset> presets;

  bool empty() const { return rules.empty() && secrets.empty() && presets.empty(); }
  // The presets' too.
  std::vector<gateway::Rule> all_rules() const;
  // A rule takes the place of an equal one of another kind, and a route that of one from the same place.
  void add(const NetworkSettings& more);
  // A rule, @PRESET or a secret's name. Throws if there is no such thing.
  void revoke(const std::string& text);
  void check() const;
};

}  // namespace cubby::sandbox
