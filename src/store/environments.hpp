// The catalog's record of environments. As with the rest of it, every call blocks and one thread makes them
// all.
//
// A mock's state is a file in the tree `mocks`, and the changes since. Only those changes are not durable.
#pragma once

#include <map>
#include <memory>

#include "store/database.hpp"
#include "store/records.hpp"

namespace cubby::store {

struct EnvironmentRecord {
  std::string id;
  std::string owner;
  std::string name;
  WallTime created;
  std::string plan;
  // Each has a file for each mock: its OpenAPI document, and its state.
  Hash documents;
  Hash mocks;
};

// A checkpoint of each service and the mocks' states, all of one instant. Fields are only added at the end.
struct EnvironmentCheckpoint {
  struct Part {
    std::string service;
    std::string checkpoint;
    static auto fields(auto& m) { return std::tie(m.service, m.checkpoint); }
  };

  std::string id;
  std::string parent;
  Checkpoint::Kind kind = Checkpoint::Kind::manual;
  std::string label;
  std::uint64_t created_ms = 0;
  Hash mocks;
  std::vector<Part> parts;
  bool has_memory = false;
  static auto fields(auto& m) {
    return std::tie(m.id, m.parent, m.kind, m.label, m.created_ms, m.mocks, m.parts, m.has_memory);
  }
};

class Environments {
 public:
  using Changes = std::map<std::string, std::shared_ptr<const std::string>>;  // null for what was removed

  explicit Environments(Database& database) : database_(database) {}

  std::vector<EnvironmentRecord> all();
  std::optional<EnvironmentRecord> find(const std::string& id);
  // Adds or updates it, and adds those checkpoints.
  void put(const EnvironmentRecord& record, const std::vector<EnvironmentCheckpoint>& added);
  void remove(const std::string& id);
  // Oldest first.
  std::vector<EnvironmentCheckpoint> history(const std::string& id);

  Changes mock_changes(const std::string& id, const std::string& service);
  void add_mock_changes(const std::string& id, const std::string& service, const Changes& changes);
  void drop_mock_changes(const std::string& id);
  // Those of environments that never became whole. Call it before any is begun.
  void drop_stray_changes();

 private:
  Database& database_;
};

}  // namespace cubby::store
