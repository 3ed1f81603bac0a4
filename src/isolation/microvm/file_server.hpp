// Answers a microVM's FUSE requests from the sandbox's mounts on the host.
//
// So a microVM's files are captured, forked and restored as any other sandbox's. Each write reaches the host
// before it returns; names and contents are cached in the machine. Its kernel checks permissions, and is not
// trusted: this runs as the sandbox's root, in a container, and a request can do no more than that user
// could.
#pragma once

#include <linux/fuse.h>

#include <functional>
#include <string>
#include <string_view>

#include "isolation/microvm/node_table.hpp"

namespace cubby::isolation {

class FileServer {
 public:
  explicit FileServer(NodeTable& table) : table_(table) {}

  // The reply, which is empty if the request takes none. It is valid until the next call.
  std::string_view answer(std::string_view request);

 private:
  using Id = NodeTable::Id;

  // These take from the front of the request, and throw if it is too short.
  template <typename T>
  T take();
  std::string_view take_bytes(std::size_t count);
  std::string take_text();
  NodeTable::Name take_name(Id parent);
  template <typename T>
  void give(const T& value);

  void dispatch();
  void initialize();
  void look_up();
  void forget_many();
  fuse_entry_out entry_of(int directory, const NodeTable::Name& name);
  void give_attributes();
  void set_attributes();
  // Makes the name that comes next, as the caller.
  Id make(std::uint32_t mask, const std::function<int(int directory, const char* name)>& create,
          Id linked = 0);
  void create();
  void make_symlink();
  void link();
  void remove(int flags);
  void rename(Id to_parent, unsigned flags);
  void open(Id id, int flags);
  void read();
  void write();
  void list(bool with_entries);
  void sync(bool is_directory);
  void give_statistics();
  void set_xattr();
  void get_xattr(bool lists);

  NodeTable& table_;
  fuse_in_header request_{};
  std::string_view rest_;
  std::string reply_;
};

}  // namespace cubby::isolation
