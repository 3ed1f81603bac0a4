// All that the catalog has of one sandbox, or of one environment and its services.
#pragma once

#include "store/catalog.hpp"

namespace cubby::fleet {

struct Contents {
  struct Sandbox {
    store::SandboxRecord record;
    std::vector<store::Checkpoint> history;  // with those that it inherits
    std::vector<store::JobRecord> journal;
    std::vector<store::ShareRecord> shares;
    std::string gate;
    std::string first_id;  // what its id was, if it has been given another
  };
  // A stored format.
  struct MockChange {
    std::string service;
    std::string key;
    bool is_removed = false;
    std::string text;
    static auto fields(auto& m) { return std::tie(m.service, m.key, m.is_removed, m.text); }
  };

  std::vector<Sandbox> sandboxes;
  std::optional<store::EnvironmentRecord> environment;
  std::vector<store::EnvironmentCheckpoint> environment_history;
  std::vector<MockChange> mock_changes;

  // These three are for the catalog's thread. The first two give false if it has no such thing.
  bool read_sandbox(store::Catalog& catalog, const std::string& id);
  bool read_environment(store::Catalog& catalog, const std::string& id);
  void enroll(store::Catalog& catalog) const;

  // Each tree that it names, after one that is likely to be much the same and comes earlier.
  std::vector<std::pair<store::Hash, store::Hash>> trees() const;
  // As in Summary.
  store::Hash latest() const;
  void unshare();
  // Makes it a stopped copy that has that name, ids of its own, and nothing that must be in one place.
  void set_apart(const std::string& name);
};

}  // namespace cubby::fleet
