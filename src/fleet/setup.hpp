// Which bucket a home has, and who it is there.
#pragma once

#include "fleet/settings.hpp"
#include "gateway/keyring.hpp"

namespace cubby::fleet {

// A stored format.
struct Setup {
  static constexpr const char* kFile = "remote";

  bucket::Place place;
  std::string ledger;  // its id
  std::uint64_t evict_after_ms = 0;
  std::string sealed_variables;
  std::uint64_t grace_ms = 0;  // as the ledger has it

  static auto fields(auto& m) {
    return std::tie(m.place, m.ledger, m.evict_after_ms, m.sealed_variables, m.grace_ms);
  }
  static std::optional<Setup> load(const std::string& home);
  void save(const std::string& home) const;

  void seal(gateway::Keyring& keyring, const bucket::Variables& given);
  bucket::Variables variables(gateway::Keyring& keyring) const;
};

// It is made from `stem` once, and then stays for as long as the home.
std::string node_id(const std::string& home, const std::string& stem);

}  // namespace cubby::fleet
