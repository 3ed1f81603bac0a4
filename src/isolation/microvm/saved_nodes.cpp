// A node table as it is saved with a machine: a run of frames, with one SavedTable, the nodes, and the
// handles.
#include <unistd.h>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/random.hpp"
#include "isolation/microvm/node_table.hpp"
#include "wire/guest_frames.hpp"

namespace cubby::isolation {
namespace {

constexpr const char* kTableFile = "files";
// No limit on the sandbox's disk counts the copies.
constexpr std::uint64_t kMaxNameless = 2_GiB;

struct SavedTable {
  static constexpr std::uint8_t kType = 1;
  std::uint64_t next_id = 0;
  std::uint64_t next_device = 0;
  static auto fields(auto& m) { return std::tie(m.next_id, m.next_device); }
};

struct SavedNode {
  static constexpr std::uint8_t kType = 2;
  std::uint64_t id = 0;
  std::vector<wire::StaleName> names;
  std::uint64_t lookups = 0;
  std::uint64_t number = 0;
  std::uint16_t mode = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  bool is_shared = false;
  static auto fields(auto& m) {
    return std::tie(m.id, m.names, m.lookups, m.number, m.mode, m.uid, m.gid, m.is_shared);
  }
};

struct SavedHandle {
  static constexpr std::uint8_t kType = 3;
  std::uint64_t id = 0;
  std::uint64_t node = 0;
  std::uint8_t access = 0;
  std::string listing;
  static auto fields(auto& m) { return std::tie(m.id, m.node, m.access, m.listing); }
};

std::string nameless_file(NodeTable::Id id) {
  return fmt::format("nameless-{}", id);
}

// An overlay has O_TMPFILE only from Linux 6.10.
Fd make_nameless(int directory) {
  const std::string name = "." + random_id();
  Fd file = open_at(directory, name, O_RDWR | O_CREAT | O_EXCL, 0600);
  check(::unlinkat(directory, name.c_str(), 0), "make a deleted file");
  return file;
}

void copy_contents(int from, int to) {
  const std::uint64_t size = status_of(from).stx_size;
  check(::ftruncate(to, static_cast<off_t>(size)), "copy a deleted file");
  each_data_range(from, 0, size, [&](std::uint64_t start, std::uint64_t end) {
    for (; start < end; start += 1_MiB)
      write_at(to, start, read_at(from, start, std::min<std::uint64_t>(end - start, 1_MiB), "a deleted file"),
               "a deleted file");
  });
}

}  // namespace

void NodeTable::save(int directory) {
  std::string out;
  std::uint64_t nameless = 0;
  wire::append_message(out, SavedTable{.next_id = next_id_, .next_device = next_device_});
  for (const auto& [id, known] : nodes_) {
    SavedNode saved{.id = id,
                    .lookups = known.lookups,
                    .number = known.number,
                    .mode = known.status.stx_mode,
                    .uid = known.status.stx_uid,
                    .gid = known.status.stx_gid,
                    .is_shared = known.is_shared};
    for (const auto& [parent, name] : known.names) saved.names.push_back({.parent = parent, .name = name});
    wire::append_message(out, saved);
    if (known.names.empty() && !known.handles.empty() && S_ISREG(saved.mode)) {
      const Fd file = open_at(AT_FDCWD, fd_path(locate(id).get()), O_RDONLY);
      nameless += status_of(file.get()).stx_blocks * 512 + 4_KiB;
      if (nameless > kMaxNameless)
        fail(Errc::too_large, "it has more than {} of deleted files open", format_size(kMaxNameless));
      copy_contents(file.get(),
                    open_at(directory, nameless_file(id), O_WRONLY | O_CREAT | O_EXCL, 0644).get());
    }
  }
  for (const auto& [id, opened] : handles_) {
    wire::append_message(out, SavedHandle{.id = id,
                                          .node = opened.node,
                                          .access = static_cast<std::uint8_t>(opened.access),
                                          .listing = opened.listing});
  }
  write_file(directory, kTableFile, out);
}

// Finds a node's file among these, and opens it again for each of its handles.
void NodeTable::reconnect(Id id, int directory) {
  Node& known = node(id);
  const struct statx saved = known.status;
  const auto adopt = [&](const Fd& made) {
    std::ignore = ::chown(fd_path(made.get()).c_str(), saved.stx_uid, saved.stx_gid);
    ::chmod(fd_path(made.get()).c_str(), saved.stx_mode & 07777U);
  };
  Fd file;
  if (known.names.empty()) {
    if (known.handles.empty() || !S_ISREG(saved.stx_mode)) return;
    adopt(file = make_nameless(root_.get()));
    copy_contents(open_at(directory, nameless_file(id), O_RDONLY).get(), file.get());
  } else {
    const auto& [parent, name] = known.names.back();
    // A socket is in no checkpoint of files.
    const bool is_made =
        S_ISSOCK(saved.stx_mode) && ::mknodat(locate_directory(parent).get(), name.c_str(), S_IFSOCK, 0) == 0;
    file = walk_to(known.names.back());
    if (is_made) adopt(file);
  }
  const struct statx status = status_of(file.get());
  if (!is_same_type(status, saved)) throw_os_error(ESTALE, "find a file again");
  known.status = status;
  if (status.stx_nlink > 1 && !S_ISDIR(status.stx_mode) && (known.names.size() > 1 || !splits_links_))
    links_[identity_of(status)] = id;
  if (!S_ISREG(status.stx_mode)) return;
  for (const Id number : known.handles) reopen(handle(number), file.get(), handle(number).access);
}

void NodeTable::load(int directory) {
  wire::FrameReader frames(1_GiB);
  frames.feed(read_file(directory, kTableFile, 2_GiB));
  while (const auto frame = frames.next()) {
    if (frame->type == SavedTable::kType) {
      const auto saved = wire::decode<SavedTable>(frame->payload);
      next_id_ = saved.next_id;
      // So that no file of these gets a number that the machine has for another.
      next_device_ = saved.next_device;
      devices_.clear();
    } else if (frame->type == SavedNode::kType) {
      const auto saved = wire::decode<SavedNode>(frame->payload);
      nodes_[saved.id] = {.lookups = saved.lookups,
                          .number = saved.number,
                          .status = {.stx_uid = saved.uid, .stx_gid = saved.gid, .stx_mode = saved.mode},
                          .is_shared = saved.is_shared};
      for (const auto& [parent, name] : saved.names) add_name(saved.id, {parent, checked_name(name)});
    } else if (frame->type == SavedHandle::kType) {
      auto saved = wire::decode<SavedHandle>(frame->payload);
      node(saved.node).handles.insert(saved.id);
      set_listing(handles_[saved.id] = {.node = saved.node, .access = saved.access & O_ACCMODE},
                  std::move(saved.listing));
    }
  }
  for (auto& [id, known] : nodes_) {
    try {
      reconnect(id, directory);
    } catch (const Error& error) {
      // What is shared, or is Cubby's own, may have gone since. Using it then fails.
      if (!known.is_shared && !known.handles.empty() && S_ISREG(known.status.stx_mode))
        fail(error.code(), "a file that was open cannot be opened again: {}", error.what());
    }
  }
}

}  // namespace cubby::isolation
