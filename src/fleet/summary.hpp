// What a head says of a sandbox, an environment, a volume or a space: enough to list it, and to know what
// must go with it. These structs are a stored format.
#pragma once

#include "bucket/bucket.hpp"
#include "engine/engine.hpp"

namespace cubby::fleet {

using engine::Name;
using Kind = Name::Kind;
using engine::SandboxPtr;

struct Summary {
  struct Sandbox {
    std::string id;
    std::string name;
    std::uint64_t created_ms = 0;
    std::string settings;
    std::string checkpoint;
    std::string state;
    std::uint64_t running_jobs = 0;
    store::Hash memory;
    bool is_shared = false;
    static auto fields(auto& m) {
      return std::tie(m.id, m.name, m.created_ms, m.settings, m.checkpoint, m.state, m.running_jobs, m.memory,
                      m.is_shared);
    }
  };
  // A space at one instant. A sandbox has that of its own, so that the two never come apart.
  struct Documents {
    std::string space;
    std::uint64_t epoch = 0;  // of the space's head
    store::Hash tree;
    std::uint64_t floor = 0;
    static auto fields(auto& m) { return std::tie(m.space, m.epoch, m.tree, m.floor); }
  };

  Name name;
  std::string id;
  std::uint64_t created_ms = 0;
  bool is_active = false;  // so it is taken from its node only by force
  std::vector<Sandbox> sandboxes;
  std::string plan;         // of an environment
  std::vector<Name> needs;  // the volumes and spaces that must be on its node
  std::vector<Name> users;  // of a space: some of those that need it
  std::vector<Documents> documents;
  store::Hash latest;  // stands for its newest checkpoints, which need not be its heads, and for its mocks

  static auto fields(auto& m) {
    return std::tie(m.name, m.id, m.created_ms, m.is_active, m.sandboxes, m.plan, m.needs, m.users,
                    m.documents, m.latest);
  }
  static Summary of(const bucket::Version& version);

  // It is a space that has nothing in it, and that nothing needs.
  bool is_vacant() const;
  const char* state() const;
};

std::string prefix_of(Kind kind, const std::string& owner);
std::string key_of(const Name& name);

// These are about what the engine has now.
// A service goes with its environment.
Name name_of(const engine::Sandbox& sandbox);
// Empty if there is none, and for a space.
std::string id_of(engine::Engine& engine, const Name& name);
std::vector<SandboxPtr> sandboxes_of(engine::Engine& engine, const Name& name);
std::vector<Name> needs_of(const engine::Sandbox& sandbox);
std::vector<SandboxPtr> users_of(engine::Engine& engine, const Name& need);
// A throwaway sandbox and a copy in a pool do not.
bool travels(const engine::Sandbox& sandbox);
// It has a service with a period, for which a node must wake it.
bool wakes_by_itself(const engine::Sandbox& sandbox);
// But for `latest`, and the epochs and floors of its documents.
Summary summarize(engine::Engine& engine, const Name& name);
// Those that lead to it: its own, its services' and its mocks'.
std::vector<std::string> ids_of(const Summary& summary);

}  // namespace cubby::fleet
