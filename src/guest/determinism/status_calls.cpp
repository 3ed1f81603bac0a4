// Calls that describe a file. We replace what depends on the disk or the moment in the kernel's answer.
//
// They are the commonest calls that we see. Where we can ask the kernel ourselves, the thread stops only
// once.
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/fs.hpp"
#include "guest/determinism/job.hpp"

namespace cubby::guest::determinism {
namespace {

constexpr off_t kBlock = 4096;

// How a call names its file.
struct Target {
  int dir = AT_FDCWD;
  std::uint64_t path = 0;
  int flags = 0;
};

Fd open_target(const Call& call, const Target& target) {
  const std::string path = call.read_path(target.path);
  const int follow = (target.flags & AT_SYMLINK_NOFOLLOW) != 0 && !path.empty() ? O_NOFOLLOW : 0;
  return Fd(::open(call.locate(target.dir, path).c_str(), O_PATH | O_CLOEXEC | follow));
}

// The file, if we are sure to find what the thread would. Nothing, with the call answered, if there is none.
std::optional<Fd> open_in_its_place(Call& call, const Target& target) {
  if ((target.flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT)) != 0) return Fd();
  const std::string path = call.read_path(target.path);
  if (path.empty() ? (target.flags & AT_EMPTY_PATH) == 0 : !call.thread.group->is_like_us) return Fd();
  Fd dir(path.starts_with('/') ? -1 : ::open(call.locate(target.dir).c_str(), O_PATH | O_CLOEXEC));
  if (path.empty() || (!dir && !path.starts_with('/'))) return dir;
  // A link may lead through /proc/self.
  const open_how how{
      .flags = O_PATH | O_CLOEXEC | ((target.flags & AT_SYMLINK_NOFOLLOW) != 0 ? O_NOFOLLOW : 0U),
      .resolve = RESOLVE_NO_SYMLINKS};
  Fd file(
      static_cast<int>(::syscall(SYS_openat2, dir ? dir.get() : AT_FDCWD, path.c_str(), &how, sizeof how)));
  if (file || errno != ENOENT) return file;
  call.answer(-ENOENT);
  return std::nullopt;
}

// `file` may be empty.
void fix(Call& call, const Target& target, const Fd& file, struct stat& status) {
  // A path through /proc/self leads us elsewhere than it led the thread.
  const auto open = [&] {
    Fd found = file ? duplicate(file.get()) : open_target(call, target);
    return found && id_of(stat_fd(found.get())) == id_of(status) ? std::move(found) : Fd();
  };
  const FileNumbers::Entry entry = call.job.numbers.find(status, [&] {
    const Fd found = open();
    return found ? read_link(AT_FDCWD, fd_path(found.get())) : std::string();
  });
  status.st_atim = status.st_ctim = status.st_mtim =
      to_timespec(call.job.times.time_of(status, entry.home, open));
  status.st_ino = entry.inode;
  status.st_dev = makedev(0, entry.device);
  if (S_ISDIR(status.st_mode)) {
    status.st_size = kBlock;
    status.st_nlink = std::min<nlink_t>(status.st_nlink, 1);  // which says that they are not counted
  }
  status.st_blksize = kBlock;
  status.st_blocks = (status.st_size + kBlock - 1) / kBlock * (kBlock / 512);
}

void fix_stat(Call& entered, Target target, std::uint64_t address) {
  const std::optional<Fd> file = open_in_its_place(entered, target);
  if (!file) return;
  if (*file) {
    struct stat status = stat_fd(file->get());
    fix(entered, target, *file, status);
    entered.put(address, status);
    return entered.answer(0);
  }
  entered.then([target, address](Call& call) {
    if (call.result() != 0) return;
    auto status = call.get<struct stat>(address);
    fix(call, target, Fd(), status);
    call.put(address, status);
  });
}

void on_stat(Call& call) {
  fix_stat(call, {.path = call.argument(0), .flags = call.number() == SYS_lstat ? AT_SYMLINK_NOFOLLOW : 0},
           call.argument(1));
}

void on_fstat(Call& call) {
  fix_stat(call, {.dir = call.int_argument(0), .flags = call.int_argument(0) < 0 ? 0 : AT_EMPTY_PATH},
           call.argument(1));
}

Target target_at(const Call& call, std::size_t flags_index) {
  return {.dir = call.int_argument(0), .path = call.argument(1), .flags = call.int_argument(flags_index)};
}

void on_fstatat(Call& call) {
  fix_stat(call, target_at(call, 3), call.argument(2));
}

void put_statx(Call& call, const Fd& file, struct statx full) {
  struct stat status{};
  status.st_dev = makedev(full.stx_dev_major, full.stx_dev_minor);
  status.st_ino = full.stx_ino;
  status.st_nlink = full.stx_nlink;
  status.st_mode = full.stx_mode;
  status.st_size = static_cast<off_t>(full.stx_size);
  status.st_mtim = {.tv_sec = full.stx_mtime.tv_sec, .tv_nsec = full.stx_mtime.tv_nsec};
  fix(call, target_at(call, 2), file, status);
  full.stx_dev_major = 0;
  full.stx_mnt_id = full.stx_dev_minor = minor(status.st_dev);
  full.stx_ino = status.st_ino;
  full.stx_nlink = static_cast<std::uint32_t>(status.st_nlink);
  full.stx_size = static_cast<std::uint64_t>(status.st_size);
  full.stx_blksize = static_cast<std::uint32_t>(status.st_blksize);
  full.stx_blocks = static_cast<std::uint64_t>(status.st_blocks);
  full.stx_atime = full.stx_btime = full.stx_ctime = full.stx_mtime = {
      .tv_sec = status.st_mtim.tv_sec, .tv_nsec = static_cast<std::uint32_t>(status.st_mtim.tv_nsec)};
  call.put(call.argument(4), full);
}

void on_statx(Call& entered) {
  const std::optional<Fd> file = open_in_its_place(entered, target_at(entered, 2));
  if (!file) return;
  const auto wanted = static_cast<unsigned>(entered.argument(3)) | STATX_BASIC_STATS;
  if (*file) {
    struct statx full{};
    check(::statx(file->get(), "", AT_EMPTY_PATH, wanted, &full), "describe a file");
    put_statx(entered, *file, full);
    return entered.answer(0);
  }
  entered.set_argument(3, wanted);
  entered.then([](Call& call) {
    if (call.result() == 0) put_statx(call, Fd(), call.get<struct statx>(call.argument(4)));
  });
}

void on_change_of_rights(Call& call) {
  call.thread.group->is_like_us = false;
}

void on_utimensat(Call& call) {
  const Fd file = open_target(call, target_at(call, 3));
  if (!file) return;
  if (const struct stat status = stat_fd(file.get()); S_ISDIR(status.st_mode))
    call.job.times.note_chosen(status);
}

}  // namespace

std::vector<Rule> status_rules() {
  return {{SYS_stat, on_stat},
          {SYS_lstat, on_stat},
          {SYS_fstat, on_fstat},
          {SYS_newfstatat, on_fstatat},
          {SYS_statx, on_statx},
          {SYS_setuid, on_change_of_rights},
          {SYS_setreuid, on_change_of_rights},
          {SYS_setresuid, on_change_of_rights},
          {SYS_setfsuid, on_change_of_rights},
          {SYS_capset, on_change_of_rights},
          {SYS_chroot, on_change_of_rights},
          {SYS_utimensat, on_utimensat, Rule::When::non_null, 2}};
}

}  // namespace cubby::guest::determinism
