// What a user has allowed one sandbox to reach.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "gateway/peers.hpp"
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
  std::vector<Cidr> except;  // addresses that its rules do not lead to
};

// Headers that the gateway sets on requests to some hosts. It allows nothing.
struct HeaderRule {
  struct Header {
    std::string name;
    std::vector<std::string> parts;  // of its value: a text, a secret's name, a text, and so on
    static auto fields(auto& m) { return std::tie(m.name, m.parts); }
  };

  gateway::Rule hosts;
  std::string sealed;
};

struct NetworkSettings {
  std::vector<gateway::Rule> rules;
  std::vector<std::string> secrets;
  std::map<std::string, Preset> presets;
  std::vector<HeaderRule> header_rules;
  gateway::Peers peers;  // never change

  bool empty() const {
    return rules.empty() && secrets.empty() && presets.empty() && header_rules.empty() && peers.names.empty();
  }
  // The presets' too.
  std::vector<gateway::Rule> all_rules() const;
  // A rule takes the place of an equal one of another kind, and a route that of one from the same place.
  void add(const NetworkSettings& more);
  // A rule, @PRESET or a secret's name. Throws if there is no such thing.
  void revoke(const std::string& text);
  void check() const;
  // Whether one of its own rules, other than a route, allows all that `rule` does.
  bool covers(const gateway::Rule& rule) const;
};

}  // namespace cubby::sandbox
