// What every node has a copy of, one record at a time.
#pragma once

#include "engine/engine.hpp"

namespace cubby::fleet {

// A stored format.
struct Item {
  enum class Kind : std::uint8_t {
    authority = 0,
    key = 1,
    secret = 2,
    image = 3,
    template_tag = 4,
    pool = 5
  };

  Kind kind = Kind::authority;
  std::vector<std::string> names;  // its owner's first, if it has one
  std::string record;              // empty if it has been removed
  std::vector<store::Hash> trees;
  store::Hash lineage;  // for a pool: a tree that has its checkpoint, and those before it

  static auto fields(auto& m) { return std::tie(m.kind, m.names, m.record, m.trees, m.lineage); }
  // The same on every node, and for every version.
  std::string id() const;
  std::string text() const;
};

struct Inventory {
  std::map<std::string, Item> items;  // by id
  std::vector<store::Pin> pins;
};

// Keys, secrets and the certificate authority.
Task<Inventory> credentials_of(engine::Engine& engine);
// Images and templates, and perhaps the pools that any node could fill.
Task<Inventory> assets_of(engine::Engine& engine, bool with_pools);
// Before it goes up. The result keeps what it has gained.
Task<std::vector<store::Pin>> complete(engine::Engine& engine, Item& item);
// Makes this node's as that. Its trees are in the store, and pinned.
Task<> apply(engine::Engine& engine, Item item);

}  // namespace cubby::fleet
