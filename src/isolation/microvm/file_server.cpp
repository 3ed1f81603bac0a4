#include "isolation/microvm/file_server.hpp"

#include <dirent.h>
#include <sys/fsuid.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstring>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/rollback.hpp"

namespace cubby::isolation {
namespace {

// Linux 5.11. From there on, the requests that we take have not changed.
constexpr std::uint32_t kOldestMinor = 33;
constexpr std::uint32_t kOurMinor = 37;

// In seconds. Whoever else changes a sandbox's own files has the cache refreshed.
std::uint64_t validity_of(const NodeTable::Node& node) {
  return node.is_shared ? 0 : 86'400;
}

fuse_attr attributes_of(const NodeTable::Node& node) {
  const struct statx& status = node.status;
  const auto seconds = [](statx_timestamp time) { return static_cast<std::uint64_t>(time.tv_sec); };
  return {.ino = node.number,
          .size = status.stx_size,
          .blocks = status.stx_blocks,
          .atime = seconds(status.stx_atime),
          .mtime = seconds(status.stx_mtime),
          .ctime = seconds(status.stx_ctime),
          .atimensec = status.stx_atime.tv_nsec,
          .mtimensec = status.stx_mtime.tv_nsec,
          .ctimensec = status.stx_ctime.tv_nsec,
          .mode = status.stx_mode,
          .nlink = status.stx_nlink,
          .uid = status.stx_uid,
          .gid = status.stx_gid,
          // Programs size their writes by it, and each is a round trip.
          .blksize = 64_KiB};
}

off_t as_offset(std::uint64_t number) {
  return static_cast<off_t>(number);
}

}  // namespace

std::string_view FileServer::take_bytes(std::size_t count) {
  if (count > rest_.size()) throw_os_error(EINVAL, "read a request");
  return std::exchange(rest_, rest_.substr(count)).substr(0, count);
}

template <typename T>
T FileServer::take() {
  T value;
  take_bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::string FileServer::take_text() {
  std::string text(take_bytes(rest_.find('\0')));
  take_bytes(1);
  return text;
}

NodeTable::Name FileServer::take_name(Id parent) {
  return {parent, checked_name(take_text())};
}

template <typename T>
void FileServer::give(const T& value) {
  reply_.append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string_view FileServer::answer(std::string_view request) {
  fuse_out_header header{};
  request_ = {};
  rest_ = request;
  reply_.assign(sizeof header, '\0');
  try {
    request_ = take<fuse_in_header>();
    dispatch();
  } catch (const Error& error) {
    header.error = error.os_error() != 0 ? -error.os_error() : -EIO;
    reply_.resize(sizeof header);
  }
  if (request_.opcode == FUSE_FORGET || request_.opcode == FUSE_BATCH_FORGET ||
      request_.opcode == FUSE_INTERRUPT)
    return {};
  header.len = static_cast<std::uint32_t>(reply_.size());
  header.unique = request_.unique;
  std::memcpy(reply_.data(), &header, sizeof header);
  return reply_;
}

void FileServer::dispatch() {
  const Id id = request_.nodeid;
  switch (request_.opcode) {
    case FUSE_INIT:
      return initialize();
    case FUSE_LOOKUP:
      return look_up();
    case FUSE_FORGET:
      return table_.forget(id, take<fuse_forget_in>().nlookup);
    case FUSE_BATCH_FORGET:
      return forget_many();
    case FUSE_GETATTR:
      return give_attributes();
    case FUSE_SETATTR:
      return set_attributes();
    case FUSE_READLINK:
      reply_ += read_link(table_.locate(id).get(), "");
      return;
    case FUSE_SYMLINK:
      return make_symlink();
    case FUSE_MKNOD: {
      const auto in = take<fuse_mknod_in>();
      if (S_ISCHR(in.mode) || S_ISBLK(in.mode)) throw_os_error(EPERM, "make a device");
      make(in.umask, [&](int directory, const char* name) { return ::mknodat(directory, name, in.mode, 0); });
      return;
    }
    case FUSE_MKDIR: {
      const auto in = take<fuse_mkdir_in>();
      make(in.umask, [&](int directory, const char* name) { return ::mkdirat(directory, name, in.mode); });
      return;
    }
    case FUSE_CREATE:
      return create();
    case FUSE_LINK:
      return link();
    case FUSE_UNLINK:
    case FUSE_RMDIR:
      return remove(request_.opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0);
    case FUSE_RENAME:
      return rename(take<fuse_rename_in>().newdir, 0);
    case FUSE_RENAME2: {
      const auto in = take<fuse_rename2_in>();
      return rename(in.newdir, in.flags);
    }
    case FUSE_OPEN:
    case FUSE_OPENDIR:
      return open(id, static_cast<int>(take<fuse_open_in>().flags));
    case FUSE_RELEASE:
    case FUSE_RELEASEDIR:
      return table_.close(take<fuse_release_in>().fh);
    case FUSE_READ:
      return read();
    case FUSE_WRITE:
      return write();
    case FUSE_READDIR:
    case FUSE_READDIRPLUS:
      return list(request_.opcode == FUSE_READDIRPLUS);
    case FUSE_FSYNC:
    case FUSE_FSYNCDIR:
      return sync(request_.opcode == FUSE_FSYNCDIR);
    case FUSE_FALLOCATE: {
      const auto in = take<fuse_fallocate_in>();
      check(::fallocate(table_.handle(in.fh).file.get(), static_cast<int>(in.mode), as_offset(in.offset),
                        as_offset(in.length)),
            "allocate");
      return;
    }
    case FUSE_LSEEK: {
      const auto in = take<fuse_lseek_in>();
      const off_t found =
          check(::lseek(table_.handle(in.fh).file.get(), as_offset(in.offset), static_cast<int>(in.whence)),
                "seek");
      return give(fuse_lseek_out{.offset = static_cast<std::uint64_t>(found)});
    }
    case FUSE_STATFS:
      return give_statistics();
    case FUSE_SETXATTR:
      return set_xattr();
    case FUSE_GETXATTR:
    case FUSE_LISTXATTR:
      return get_xattr(request_.opcode == FUSE_LISTXATTR);
    case FUSE_REMOVEXATTR:
      check(::removexattr(fd_path(table_.locate(id).get()).c_str(), take_text().c_str()),
            "remove an attribute");
      return;
    default:
      // The kernel then does without, or does it itself, as it does for locks.
      throw_os_error(ENOSYS, "answer a request");
  }
}

// The host's kernel takes set-user-id bits and capabilities from a file that is written, so the machine's
// need not ask for them before each write.
void FileServer::initialize() {
  const auto [major, minor, readahead, offered] = take<std::array<std::uint32_t, 4>>();
  if (major != FUSE_KERNEL_VERSION || minor < kOldestMinor) throw_os_error(EPROTO, "agree on a version");
  constexpr std::uint32_t kWanted = FUSE_ASYNC_READ | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES | FUSE_DONT_MASK |
                                    FUSE_AUTO_INVAL_DATA | FUSE_DO_READDIRPLUS | FUSE_READDIRPLUS_AUTO |
                                    FUSE_PARALLEL_DIROPS | FUSE_POSIX_ACL | FUSE_MAX_PAGES |
                                    FUSE_CACHE_SYMLINKS | FUSE_HANDLE_KILLPRIV_V2;
  give(fuse_init_out{.major = major,
                     .minor = kOurMinor,
                     .max_readahead = readahead,
                     .flags = kWanted & offered,
                     .max_write = wire::kMaxFuseData,
                     .time_gran = 1,
                     .max_pages = wire::kMaxFuseData / 4_KiB});
}

fuse_entry_out FileServer::entry_of(int directory, const NodeTable::Name& name) {
  const Id id = table_.look_up(directory, name);
  const NodeTable::Node& node = table_.node(id);
  return {.nodeid = id,
          .entry_valid = validity_of(node),
          .attr_valid = validity_of(node),
          .attr = attributes_of(node)};
}

void FileServer::look_up() {
  const NodeTable::Name name = take_name(request_.nodeid);
  const Fd directory = table_.locate_directory(name.first);
  if (::faccessat(directory.get(), name.second.c_str(), F_OK, AT_SYMLINK_NOFOLLOW | AT_EACCESS) == 0 ||
      errno != ENOENT)
    return give(entry_of(directory.get(), name));
  // With no node, the kernel remembers that there is none.
  table_.drop_name(name);
  give(fuse_entry_out{.entry_valid = validity_of(table_.node(name.first))});
}

void FileServer::forget_many() {
  for (std::uint32_t left = take<fuse_batch_forget_in>().count; left > 0; --left) {
    const auto one = take<fuse_forget_one>();
    table_.forget(one.nodeid, one.nlookup);
  }
}

void FileServer::give_attributes() {
  const NodeTable::Node& node = table_.examine(request_.nodeid);
  give(fuse_attr_out{.attr_valid = validity_of(node), .attr = attributes_of(node)});
}

// Through /proc, a path leads to the very file that was located, even if that is a link.
void FileServer::set_attributes() {
  const auto in = take<fuse_setattr_in>();
  const auto has = [&](unsigned part) { return (in.valid & part) != 0; };
  const Fd file = table_.locate(request_.nodeid);
  const std::string path = fd_path(file.get());
  if (has(FATTR_UID | FATTR_GID))
    check(::chown(path.c_str(), has(FATTR_UID) ? in.uid : -1U, has(FATTR_GID) ? in.gid : -1U),
          "set an owner");
  if (has(FATTR_MODE)) check(::chmod(path.c_str(), in.mode & 07777U), "set a mode");
  if (has(FATTR_SIZE)) check(::truncate(path.c_str(), as_offset(in.size)), "set a size");
  if (has(FATTR_ATIME | FATTR_MTIME)) {
    const auto time = [&](unsigned part, unsigned now, std::uint64_t seconds, long nanoseconds) {
      if (!has(part)) return timespec{.tv_nsec = UTIME_OMIT};
      return timespec{.tv_sec = static_cast<time_t>(seconds), .tv_nsec = has(now) ? UTIME_NOW : nanoseconds};
    };
    const std::array times{time(FATTR_ATIME, FATTR_ATIME_NOW, in.atime, in.atimensec),
                           time(FATTR_MTIME, FATTR_MTIME_NOW, in.mtime, in.mtimensec)};
    check(::utimensat(AT_FDCWD, path.c_str(), times.data(), 0), "set times");
  }
  give_attributes();
}

FileServer::Id FileServer::make(std::uint32_t mask, const std::function<int(int, const char*)>& create,
                                Id linked) {
  const NodeTable::Name name = take_name(request_.nodeid);
  const Fd directory = table_.locate_directory(name.first);
  {
    const Rollback be_root{[] {
      ::setfsuid(0);
      ::setfsgid(0);
    }};
    ::umask(mask & 0777U);
    ::setfsgid(request_.gid);
    ::setfsuid(request_.uid);
    // Those calls report no error. The machine's kernel has ids that the sandbox has not.
    if (static_cast<uid_t>(::setfsuid(-1U)) != request_.uid ||
        static_cast<gid_t>(::setfsgid(-1U)) != request_.gid)
      throw_os_error(EOVERFLOW, "take an owner");
    check(create(directory.get(), name.second.c_str()), "make a file");
  }
  // Without root, an overlay may give a new link an inode number of its own.
  table_.add_name(linked, name);
  const fuse_entry_out entry = entry_of(directory.get(), name);
  give(entry);
  return entry.nodeid;
}

void FileServer::create() {
  const auto in = take<fuse_create_in>();
  const Id id = make(in.umask, [&](int directory, const char* name) {
    const int result = ::mknodat(directory, name, S_IFREG | (in.mode & 07777U), 0);
    // It has just been made by someone who shares the directory. On this error, the kernel looks again.
    if (result < 0 && errno == EEXIST && (in.flags & O_EXCL) == 0) errno = ESTALE;
    return result;
  });
  Rollback unknown{[&] { table_.forget(id, 1); }};
  open(id, static_cast<int>(in.flags & O_ACCMODE));
  unknown.dismiss();
}

void FileServer::make_symlink() {
  make(0, [&](int directory, const char* name) { return ::symlinkat(take_text().c_str(), directory, name); });
}

void FileServer::link() {
  const Id id = take<fuse_link_in>().oldnodeid;
  const Fd file = table_.locate(id);
  const auto create = [&](int directory, const char* name) {
    return ::linkat(AT_FDCWD, fd_path(file.get()).c_str(), directory, name, AT_SYMLINK_FOLLOW);
  };
  make(0, create, id);
}

void FileServer::remove(int flags) {
  const NodeTable::Name name = take_name(request_.nodeid);
  check(::unlinkat(table_.locate_directory(name.first).get(), name.second.c_str(), flags), "remove a file");
  table_.drop_name(name);
}

void FileServer::rename(Id to_parent, unsigned flags) {
  const NodeTable::Name from = take_name(request_.nodeid);
  const NodeTable::Name to = take_name(to_parent);
  if ((flags & RENAME_WHITEOUT) != 0) throw_os_error(EINVAL, "leave a whiteout");
  check(::renameat2(table_.locate_directory(from.first).get(), from.second.c_str(),
                    table_.locate_directory(to.first).get(), to.second.c_str(), flags),
        "rename a file");
  table_.move_name(from, to, (flags & RENAME_EXCHANGE) != 0);
}

void FileServer::open(Id id, int flags) {
  const std::uint32_t caching = table_.node(id).is_shared ? 0 : FOPEN_KEEP_CACHE | FOPEN_CACHE_DIR;
  give(fuse_open_out{.fh = table_.open(id, flags), .open_flags = caching});
}

void FileServer::read() {
  const auto in = take<fuse_read_in>();
  reply_ += read_at(table_.handle(in.fh).file.get(), in.offset,
                    std::min<std::size_t>(in.size, wire::kMaxFuseData), "a file");
}

void FileServer::write() {
  const auto in = take<fuse_write_in>();
  const NodeTable::Handle& handle = table_.handle(in.fh);
  const iovec data{.iov_base = const_cast<char*>(take_bytes(in.size).data()), .iov_len = in.size};
  // The machine does not know where a file ends that others write to.
  const bool appends = (in.flags & O_APPEND) != 0 && (in.write_flags & FUSE_WRITE_CACHE) == 0 &&
                       table_.node(handle.node).is_shared;
  const ssize_t count =
      check(::pwritev2(handle.file.get(), &data, 1, as_offset(in.offset), appends ? RWF_APPEND : 0), "write");
  give(fuse_write_out{.size = static_cast<std::uint32_t>(count)});
}

// An offset counts the bytes of the handle's listing, so it means the same after a restore.
void FileServer::list(bool with_entries) {
  const auto in = take<fuse_read_in>();
  NodeTable::Handle& handle = table_.handle(in.fh);
  const Fd directory = table_.locate_directory(handle.node);
  const std::string& listing = handle.listing;
  if (in.offset == 0 || listing.empty()) {
    std::string names(".\0..\0", 5);
    for (const std::string& name : list_dir_if_exists(open_dir(directory.get(), ".").get()))
      names.append(name).push_back('\0');
    table_.set_listing(handle, std::move(names));
  }
  const std::size_t limit = reply_.size() + std::min<std::size_t>(in.size, wire::kMaxFuseData);
  for (std::uint64_t offset = in.offset; offset < listing.size();) {
    const std::string name = listing.c_str() + offset;
    offset += name.size() + 1;
    const std::size_t end =
        reply_.size() +
        FUSE_DIRENT_ALIGN((with_entries ? FUSE_NAME_OFFSET_DIRENTPLUS : FUSE_NAME_OFFSET) + name.size());
    if (end > limit) return;
    fuse_entry_out entry{.attr = {.ino = table_.node(handle.node).number, .mode = S_IFDIR}};
    try {
      const bool is_child = name != "." && name != "..";
      if (is_child && with_entries) {
        entry = entry_of(directory.get(), {handle.node, checked_name(name)});
      } else if (is_child) {
        const struct statx status = status_of(directory.get(), checked_name(name));
        entry.attr = {.ino = table_.number_of(status), .mode = status.stx_mode};
      }
    } catch (const Error& error) {
      if (error.os_error() == ENOENT) continue;
      entry.attr.mode = 0;
    }
    if (with_entries) give(entry);
    give(std::array{entry.attr.ino, offset});
    give(std::array<std::uint32_t, 2>{static_cast<std::uint32_t>(name.size()), IFTODT(entry.attr.mode)});
    reply_.append(name).resize(end);
  }
}

void FileServer::sync(bool is_directory) {
  const auto in = take<fuse_fsync_in>();
  const NodeTable::Handle& handle = table_.handle(in.fh);
  const Fd file =
      is_directory ? open_dir(table_.locate_directory(handle.node).get(), ".") : duplicate(handle.file.get());
  check((in.fsync_flags & FUSE_FSYNC_FDATASYNC) != 0 ? ::fdatasync(file.get()) : ::fsync(file.get()),
        "sync a file");
}

void FileServer::give_statistics() {
  struct statvfs space{};
  check(::fstatvfs(table_.locate(request_.nodeid).get(), &space), "examine a file system");
  give(fuse_kstatfs{.blocks = space.f_blocks,
                    .bfree = space.f_bfree,
                    .bavail = space.f_bavail,
                    .files = space.f_files,
                    .ffree = space.f_ffree,
                    .bsize = static_cast<std::uint32_t>(space.f_bsize),
                    .namelen = static_cast<std::uint32_t>(space.f_namemax),
                    .frsize = static_cast<std::uint32_t>(space.f_frsize)});
}

void FileServer::set_xattr() {
  const auto [size, flags] = take<std::array<std::uint32_t, 2>>();
  const std::string name = take_text();
  check(::setxattr(fd_path(table_.locate(request_.nodeid).get()).c_str(), name.c_str(),
                   take_bytes(size).data(), size, static_cast<int>(flags)),
        "set an attribute");
}

void FileServer::get_xattr(bool lists) {
  const std::size_t size = std::min<std::size_t>(take<fuse_getxattr_in>().size, 64_KiB);
  const Fd file = table_.locate(request_.nodeid);
  const std::string path = fd_path(file.get());
  std::string value(size, '\0');
  const auto count = static_cast<std::uint32_t>(
      check(lists ? ::listxattr(path.c_str(), value.data(), size)
                  : ::getxattr(path.c_str(), take_text().c_str(), value.data(), size),
            "read attributes"));
  if (size == 0) return give(fuse_getxattr_out{.size = count});
  reply_.append(value, 0, count);
}

}  // namespace cubby::isolation
