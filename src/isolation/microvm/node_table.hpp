// The files that a microVM's kernel knows, by the numbers that it knows them by.
//
// A node is its names, and needs no descriptor unless it is open. So the table can be saved with the machine,
// and loaded on a copy of the files. Every name is one component and no link is followed, so whatever the
// machine sends, a node is beneath the root.
#pragma once

#include <sys/stat.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "wire/vm_protocol.hpp"

namespace cubby::isolation {

class NodeTable {
 public:
  using Id = std::uint64_t;
  using Name = std::pair<Id, std::string>;  // in that directory
  static constexpr Id kRoot = 1;

  struct Node {
    std::vector<Name> names;
    std::set<Id> handles;
    std::uint64_t lookups = 0;
    std::uint64_t number = 0;  // its inode number to the machine, which a restore does not change
    struct statx status{};     // as the machine last had it
    bool is_shared = false;    // others write to it, so nothing of it is cached
  };
  struct Handle {
    Id node = 0;
    int access = 0;
    Fd file;
    std::string listing;  // of a directory: its names, each followed by a zero byte
  };

  // Whatever is on a mount that is not among `own_mounts` is shared.
  // `splits_links` is as in Capabilities.
  NodeTable(Fd root, std::set<std::uint64_t> own_mounts, bool splits_links = false);

  Node& node(Id id);
  Handle& handle(Id id);
  // A descriptor that may be no more than a path.
  Fd locate(Id id);
  Fd locate_directory(Id id);
  // Reads its status anew.
  Node& examine(Id id);
  std::uint64_t number_of(const struct statx& status);

  // The machine knows it once more. `directory` is that of the name.
  Id look_up(int directory, const Name& name);
  void forget(Id id, std::uint64_t lookups);
  // Returns whose it was, or 0.
  Id drop_name(const Name& name);
  void move_name(const Name& from, const Name& to, bool exchanges);
  // It is taken from the node that had it. With 0, none has it.
  void add_name(Id id, const Name& name);

  Id open(Id id, int flags);
  void close(Id handle);
  void set_listing(Handle& handle, std::string listing);
  // Whether the machine may have written to a file through a mapping.
  bool has_mappable_files() const;

  // What has changed without the machine's doing.
  wire::VmRefresh find_changes();
  // A file that is open and has no name goes into the directory too.
  void save(int directory);
  // The files must be those of the moment at which it was saved.
  void load(int directory);

 private:
  using Identity = std::pair<std::uint64_t, std::uint64_t>;

  static Identity identity_of(const struct statx& status);
  static bool is_same_type(const struct statx& one, const struct statx& other);
  Id find_link(const struct statx& status);

  Fd walk_to(const Name& name);
  void reopen(Handle& handle, int path, int flags);
  void reconnect(Id id, int directory);

  Fd root_;
  std::set<std::uint64_t> own_mounts_;
  bool splits_links_;
  std::map<Id, Node> nodes_;
  std::map<Name, Id> names_;
  std::map<Identity, Id> links_;  // files with several names; an entry is only a hint
  std::map<Id, Handle> handles_;
  std::map<Id, Fd> recent_;  // some directories of the machine's own
  std::size_t listed_bytes_ = 0;
  Id next_id_ = kRoot + 1;
  std::map<std::uint64_t, std::uint64_t> devices_;  // each with the high bits of its files' numbers
  std::uint64_t next_device_ = 0;
};

// Throws unless it names an entry of a directory, other than the directory and its parent.
std::string checked_name(std::string_view name);
// Of `name` in `dir`, or of `dir` itself. No link is followed.
struct statx status_of(int dir, const std::string& name = "");

}  // namespace cubby::isolation
