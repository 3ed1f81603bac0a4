// What agents remember outside their sandboxes: documents, in named spaces.
//
// A space is a tree with one file for each document, so a checkpoint names it by its hash, and forks, exports
// and collection need nothing of their own for it. A key never gets a version that it has had before.
#pragma once

#include "sandbox/vault.hpp"
#include "store/directory.hpp"

namespace cubby::sandbox {

struct Document {
  std::string key;
  std::uint64_t version = 0;
  std::uint64_t size = 0;
  WallTime updated;
};

class Spaces {
 public:
  static constexpr std::size_t kMaxValue = 16_MiB;
  static constexpr std::uint64_t kMaxVersion = std::uint64_t{1} << 53U;

  struct Name {
    std::string owner;
    std::string space;
    auto operator<=>(const Name&) const = default;
  };
  struct Space {
    store::Pin tree;
    std::uint64_t floor = 0;  // the highest version of those that have been removed
    Turnstile turns;
  };
  // While it lives, nobody else changes that space.
  struct Hold {
    Name name;
    std::shared_ptr<Space> space;
    Turnstile::Turn turn;
  };
  // Makes the record durable.
  using Commit = std::function<Task<>(store::SpaceRecord)>;

  Spaces(Vault& vault, store::Catalog& catalog, Workers& catalog_thread)
      : vault_(vault), catalog_(catalog), catalog_thread_(catalog_thread) {}
  // Call before anything else.
  void load();

  // Every name is a space. It has no tree while it has no document.
  store::Pin tree(const Name& name) const;
  // Of those that have documents.
  std::vector<std::string> names(const std::string& owner) const;
  Task<std::vector<Document>> list(Name name) const;
  Task<std::pair<Document, std::string>> get(Name name, std::string key) const;

  // These throw Errc::conflict unless the document has the version that is `expected`, where 0 is none.
  Task<Document> put(Name name, std::string key, std::string value, std::optional<std::uint64_t> expected);
  Task<> remove(Name name, std::string key, std::optional<std::uint64_t> expected);
  // Gives it the documents of `earlier`. One that changes gets a new version.
  Task<> rewind(Name name, store::Pin earlier);
  Task<> rewind(const Hold& held, store::Pin earlier, Commit commit);
  Task<Hold> hold(Name name);
  // Makes it just as another home had it. The caller has that tree pinned.
  Task<> adopt(store::SpaceRecord record, Commit commit);

 private:
  // Runs on another thread.
  using Plan =
      std::function<store::Edits(const store::Directory&, store::ObjectWriter&, std::uint64_t floor)>;

  std::uint64_t make_room(const std::string& owner);
  Task<> change(const Hold& held, Plan plan, Commit commit);

  Vault& vault_;
  store::Catalog& catalog_;
  Workers& catalog_thread_;
  std::map<Name, std::shared_ptr<Space>> spaces_;
};

}  // namespace cubby::sandbox
