#include "isolation/microvm/node_table.hpp"

#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/fs.hpp"

namespace cubby::isolation {
namespace {

constexpr std::size_t kMaxRecent = 128;
constexpr std::size_t kMaxNodes = 4'000'000;
constexpr std::size_t kMaxHandles = 500'000;
constexpr std::size_t kMaxListed = 128_MiB;

bool is_same_time(statx_timestamp one, statx_timestamp other) {
  return one.tv_sec == other.tv_sec && one.tv_nsec == other.tv_nsec;
}

}  // namespace

NodeTable::Identity NodeTable::identity_of(const struct statx& status) {
  return {makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino};
}

bool NodeTable::is_same_type(const struct statx& one, const struct statx& other) {
  return ((one.stx_mode ^ other.stx_mode) & S_IFMT) == 0;
}

std::string checked_name(std::string_view name) {
  if (name.empty() || name == "." || name == ".." ||
      name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos)
    throw_os_error(EINVAL, "take a name");
  return std::string(name);
}

struct statx status_of(int dir, const std::string& name) {
  struct statx status{};
  check(::statx(dir, name.c_str(), AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW,
                STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID, &status),
        "examine a file");
  return status;
}

NodeTable::NodeTable(Fd root, std::set<std::uint64_t> own_mounts, bool splits_links)
    : root_(std::move(root)), own_mounts_(std::move(own_mounts)), splits_links_(splits_links) {
  const struct statx status = status_of(root_.get());
  nodes_[kRoot] = {.number = number_of(status), .status = status};
}

NodeTable::Node& NodeTable::node(Id id) {
  const auto found = nodes_.find(id);
  if (found == nodes_.end()) throw_os_error(ESTALE, "find a node");
  return found->second;
}

NodeTable::Handle& NodeTable::handle(Id id) {
  const auto found = handles_.find(id);
  if (found == handles_.end()) throw_os_error(EBADF, "find a handle");
  return found->second;
}

// From the nearest directory that is open, or a tree's depth would count in every request.
Fd NodeTable::walk_to(const Name& name) {
  std::vector<const Name*> path{&name};
  while (path.back()->first != kRoot && !recent_.contains(path.back()->first)) {
    const Node& parent = node(path.back()->first);
    if (parent.names.empty() || path.size() > nodes_.size()) throw_os_error(ENOENT, "find a directory");
    path.push_back(&parent.names.back());
  }
  const Id start = path.back()->first;
  Fd at = duplicate(start == kRoot ? root_.get() : recent_.at(start).get());
  if (recent_.size() > kMaxRecent) recent_.clear();
  for (; !path.empty(); path.pop_back()) {
    const auto& [parent, step] = *path.back();
    Fd next = open_at(at.get(), step, O_PATH | O_NOFOLLOW);
    if (path.size() < kMaxRecent / 2 && !node(parent).is_shared) recent_.try_emplace(parent, std::move(at));
    at = std::move(next);
  }
  return at;
}

Fd NodeTable::locate(Id id) {
  const Node& found = node(id);
  if (id == kRoot) return duplicate(root_.get());
  for (const Id number : found.handles) {
    if (const Fd& file = handle(number).file) return duplicate(file.get());
  }
  if (found.names.empty()) throw_os_error(ENOENT, "find a file");
  Fd file = walk_to(found.names.back());
  // Someone else has put another in its place, which a process that is inside must not take for it.
  if (found.is_shared && S_ISDIR(found.status.stx_mode) &&
      identity_of(status_of(file.get())) != identity_of(found.status))
    throw_os_error(ESTALE, "find a directory");
  return file;
}

Fd NodeTable::locate_directory(Id id) {
  if (!S_ISDIR(node(id).status.stx_mode)) throw_os_error(ENOTDIR, "enter a file");
  return locate(id);
}

NodeTable::Node& NodeTable::examine(Id id) {
  Node& found = node(id);
  // The machine opens a FIFO by itself, so that has no handle.
  if (id != kRoot && found.names.empty() && (found.handles.empty() || S_ISDIR(found.status.stx_mode))) {
    found.status.stx_nlink = 0;
    return found;
  }
  const struct statx status = status_of(locate(id).get());
  if (!is_same_type(status, found.status)) throw_os_error(ESTALE, "examine a file");
  found.status = status;
  return found;
}

// The machine sees one device.
std::uint64_t NodeTable::number_of(const struct statx& status) {
  const auto [device, is_new] = devices_.try_emplace(identity_of(status).first, next_device_);
  if (is_new) ++next_device_;
  return status.stx_ino ^ device->second << 40U;
}

NodeTable::Id NodeTable::find_link(const struct statx& status) {
  const auto hint = links_.find(identity_of(status));
  try {
    if (hint != links_.end() && identity_of(examine(hint->second).status) == hint->first) return hint->second;
  } catch (const Error&) {
    links_.erase(hint);
  }
  return 0;
}

// An overlay may give a file another inode when it copies it up, so only a shared one is known by that.
NodeTable::Id NodeTable::look_up(int directory, const Name& name) {
  const struct statx status = status_of(directory, name.second);
  const bool is_linked = status.stx_nlink > 1 && !S_ISDIR(status.stx_mode);
  const bool is_own = own_mounts_.contains(status.stx_mnt_id);
  // A write to one name may part it from the others, or may not. So each is a node, and is not cached.
  const bool may_split = is_linked && is_own && splits_links_;
  Id id = 0;
  if (const auto known = names_.find(name); known != names_.end()) {
    const Node& old = node(known->second);
    // A new file may have the number of a deleted one.
    const bool is_replaced = old.is_shared && !is_own &&
                             (identity_of(old.status) != identity_of(status) ||
                              !is_same_time(old.status.stx_btime, status.stx_btime));
    if (is_same_type(old.status, status) && !is_replaced) id = known->second;
  }
  if (id == 0 && is_linked) id = find_link(status);
  if (id == 0) {
    if (nodes_.size() >= kMaxNodes) throw_os_error(ENFILE, "know another file");
    nodes_[id = next_id_++] = {.number = number_of(status), .is_shared = !is_own || may_split};
  }
  // The last of its names is the one that is used, and the others may have gone.
  if (node(id).names.empty() || node(id).names.back() != name) add_name(id, name);
  Node& found = node(id);
  found.status = status;
  ++found.lookups;
  if (is_linked && !may_split) links_[identity_of(status)] = id;
  return id;
}

void NodeTable::forget(Id id, std::uint64_t lookups) {
  const auto found = nodes_.find(id);
  if (found == nodes_.end() || id == kRoot) return;
  Node& old = found->second;
  old.lookups -= std::min(old.lookups, lookups);
  if (old.lookups > 0 || !old.handles.empty()) return;
  // A file outlives one of its directories if it has a name in another.
  for (auto child = names_.lower_bound({id, ""}); child != names_.end() && child->first.first == id;)
    drop_name(Name((child++)->first));
  for (const Name& name : old.names) names_.erase(name);
  links_.erase(identity_of(old.status));
  recent_.erase(id);
  nodes_.erase(found);
}

NodeTable::Id NodeTable::drop_name(const Name& name) {
  const auto taken = names_.extract(name);
  if (!taken) return 0;
  recent_.erase(taken.mapped());
  std::erase(node(taken.mapped()).names, name);
  return taken.mapped();
}

void NodeTable::add_name(Id id, const Name& name) {
  drop_name(name);
  if (id == 0) return;
  names_[name] = id;
  node(id).names.push_back(name);
}

void NodeTable::move_name(const Name& from, const Name& to, bool exchanges) {
  const Id moved = drop_name(from);
  // Without root, a directory may be renamed by making it anew, with all that is in it.
  if (moved != 0 && S_ISDIR(node(moved).status.stx_mode)) recent_.clear();
  const Id replaced = drop_name(to);
  add_name(moved, to);
  if (exchanges) add_name(replaced, from);
}

void NodeTable::reopen(Handle& handle, int path, int flags) {
  handle.file = open_at(AT_FDCWD, fd_path(path), flags);
  // That may have copied it up.
  if (flags != O_RDONLY) node(handle.node).status = status_of(handle.file.get());
}

void NodeTable::set_listing(Handle& handle, std::string listing) {
  const std::size_t total = listed_bytes_ - handle.listing.size() + listing.size();
  if (total > kMaxListed) throw_os_error(ENOMEM, "list another directory");
  listed_bytes_ = total;
  handle.listing = std::move(listing);
}

// Whatever the machine calls it, no device or FIFO is ever opened.
NodeTable::Id NodeTable::open(Id id, int flags) {
  if (handles_.size() >= kMaxHandles) throw_os_error(ENFILE, "open another file");
  Handle opened{.node = id, .access = flags & O_ACCMODE};
  if (!S_ISDIR(node(id).status.stx_mode)) {
    const Fd path = locate(id);
    if (!S_ISREG(status_of(path.get()).stx_mode)) throw_os_error(ESTALE, "open a file");
    reopen(opened, path.get(), flags & (O_ACCMODE | O_TRUNC));
  }
  handles_[next_id_] = std::move(opened);
  node(id).handles.insert(next_id_);
  return next_id_++;
}

void NodeTable::close(Id handle) {
  const auto closed = handles_.extract(handle);
  if (!closed) return;
  listed_bytes_ -= closed.mapped().listing.size();
  node(closed.mapped().node).handles.erase(handle);
  forget(closed.mapped().node, 0);
}

bool NodeTable::has_mappable_files() const {
  return std::ranges::any_of(handles_, [](const auto& entry) { return entry.second.access == O_RDWR; });
}

wire::VmRefresh NodeTable::find_changes() {
  wire::VmRefresh changes{.nodes = {kRoot}, .has_new_names = true};
  recent_.clear();
  for (const auto& [name, id] : std::map(names_)) {
    const Node& known = node(id);
    if (known.is_shared) continue;
    struct statx status{};
    try {
      status = status_of(walk_to(name).get());
    } catch (const Error&) {
      status = {};
    }
    const bool is_replaced = !S_ISDIR(status.stx_mode) && identity_of(status) != identity_of(known.status);
    if (is_replaced || !is_same_type(status, known.status)) {
      changes.names.push_back({.parent = name.first, .name = name.second});
      drop_name(name);
    } else if (is_same_time(status.stx_ctime, known.status.stx_ctime) && !S_ISDIR(status.stx_mode)) {
      continue;
    }
    changes.nodes.push_back(id);
  }
  return changes;
}

}  // namespace cubby::isolation
