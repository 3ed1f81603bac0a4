// A tree in memory, for changing it by path. A directory is read when it is first needed. Every call blocks.
//
// No path ever reaches a file system, so neither `..` nor a link can lead out of the tree.
#pragma once

#include <map>

#include "store/directory.hpp"

namespace cubby::store {

class TreeEditor {
 public:
  static constexpr std::size_t kMaxDepth = 512;

  struct Node {
    Entry entry;
    bool is_fresh = false;  // it, or something beneath it, was put there since forget_freshness
    bool is_loaded = false;
    std::map<std::string, Node> children;
  };

  TreeEditor(const ObjectSource& objects, const Hash& tree) : TreeEditor(objects, root_of(objects, tree)) {}
  TreeEditor(const ObjectSource& objects, Entry root) : objects_(objects), root_{.entry = std::move(root)} {}
  TreeEditor(const TreeEditor&) = delete;
  TreeEditor& operator=(const TreeEditor&) = delete;
  ~TreeEditor();

  const ObjectSource& objects() const { return objects_; }

  // An absolute path with no link in it, but for a last one that is not to be followed. It need not exist.
  std::string resolve(const std::string& path, bool follow);
  // Resolves it first. Null if there is no such file.
  Node* find(const std::string& path, bool follow = true);
  // Null if there is no such name.
  Node* child(Node& directory, const std::string& name);
  // The marks of deleted names are among them.
  std::map<std::string, Node>& children(Node& directory);
  // Nothing unless it is a regular file.
  std::optional<std::string> read(const std::string& path, std::size_t limit);
  // What the files would take again if their further names were copies, without holes.
  std::uint64_t repeated_bytes();

  // As `mkdir -p`, following links. Those that it makes are like `model`.
  Node& make_directories(const std::string& path, const Entry& model = {.mode = S_IFDIR | 0755U});
  // Replaces what has that name, except that a directory on a directory keeps the old contents. A directory
  // must come with no listing.
  Node& put(Node& directory, Entry entry);
  // Gives a file that is not a directory one more name, as the entry to put.
  Entry another_name(Node& file, std::string name);
  void remove(Node& directory, const std::string& name);

  // Puts a file of another tree, with all that is beneath it, into the directory at that path. Directories
  // merge, through links too. `adjust` may change each entry's owner and mode.
  void graft(const std::string& directory, const Entry& source,
             const std::function<void(Entry&)>& adjust = {});
  // The same for all that is in a directory of another tree.
  void graft_contents(const std::string& directory, const Entry& source,
                      const std::function<void(Entry&)>& adjust = {});
  // Makes `path` just what `source` is, or with no source, removes it.
  void replace(const std::string& path, std::optional<Entry> source);

  void forget_freshness();
  // Stores the tree. Nothing else may be called afterwards.
  Hash finish(ObjectWriter& writer);

 private:
  struct Grafting;

  void count(const Entry& entry);
  void graft_waiting(Grafting& grafting);
  void graft(const std::string& path, Node& directory, Entry source, Grafting& grafting);
  void each_link(Node& node, const std::string& path,
                 const std::function<void(const std::string&, Entry&)>& visit);
  void number_links();
  void store(ObjectWriter& writer, Node& directory);

  const ObjectSource& objects_;
  Node root_;
  std::uint64_t memory_ = 0;
  std::uint64_t last_link_ = 0;  // even, while those that are stored are odd
  bool has_changed_links_ = false;
};

}  // namespace cubby::store
