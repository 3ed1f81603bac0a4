// The catalog's record of histories. As with the rest of it, every call blocks and one thread makes them all.
//
// A checkpoint belongs to one sandbox. A fork's first has its parent in another, and those ancestors stay for
// as long as the fork does. The objects that a record names must be on the disk before it is.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/database.hpp"
#include "store/records.hpp"

namespace cubby::store {

class Checkpoints {
 public:
  explicit Checkpoints(Database& database) : database_(database) {}

  void insert(const Checkpoint& checkpoint);
  // For one that has come from another home. If it is here already, it gets back what thinning took.
  void adopt(const Checkpoint& checkpoint);
  // These two are durable. The first makes it its sandbox's head, and the second gives the sandbox other
  // files.
  void add_head(const Checkpoint& checkpoint);
  void move(const Checkpoint& head, bool is_new, const std::string& sandbox, const SandboxFiles& files);
  void set_seen(const std::string& sandbox, const Hash& tree);

  std::optional<Checkpoint> find(const std::string& id);
  // Of those that the sandbox made itself.
  std::optional<Checkpoint> find_label(const std::string& sandbox, const std::string& label);
  // Those on a job's way and the one at its end, oldest first.
  std::vector<Checkpoint> of_job(const std::string& sandbox, const std::string& job);
  // Of `head` and those that lead to it, oldest first.
  std::vector<Checkpoint> with_key(const std::string& head, const std::string& key);
  // For a job that never began.
  void free_key(const std::string& sandbox, const std::string& key, const std::string& job);
  // Its creation, or for a fork, the fork.
  Checkpoint origin(const std::string& sandbox);
  // Its own and those that it inherits, oldest first.
  std::vector<Checkpoint> history(const std::string& sandbox);
  std::vector<Checkpoint> own(const std::string& sandbox);
  // What those that are not thinned added to the store, and a little for each record.
  std::uint64_t stored_bytes(const std::string& sandbox);
  // Those of pools too.
  std::vector<std::string> fork_points();

  // Drops their trees, unless one has become a head.
  void thin(const std::vector<std::string>& ids);
  // Those of removed sandboxes that no fork inherits.
  void remove_orphans();
  // Every tree that the catalog names. It first syncs, so that no crash brings back one that is left out.
  std::vector<Hash> roots();

  // Projects that were copied in, by a key that the client derives from their files.
  std::optional<Hash> find_copy(const std::string& owner, const std::string& key);
  void add_copy(const std::string& owner, const std::string& key, const Hash& tree);
  // Keeps at most `count`, of those that were used since then.
  void expire_copies(WallTime since, std::size_t count);

 private:
  std::vector<Checkpoint> select(const char* sql, const std::vector<Value>& parameters);
  std::optional<Checkpoint> select_one(const char* sql, const std::vector<Value>& parameters);

  Database& database_;
};

}  // namespace cubby::store
