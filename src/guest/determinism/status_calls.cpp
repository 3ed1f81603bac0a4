// Calls that describe a file. The kernel answers, and we replace what depends on the disk or the moment.
#include <sys/syscall.h>
#include <sys/sysmacros.h>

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

void fix(Call& call, const Target& target, struct stat& status) {
  // A path through /proc/self leads us elsewhere than it led the thread.
  const auto open = [&] {
    Fd file = open_target(call, target);
    return file && id_of(stat_fd(file.get())) == id_of(status) ? std::move(file) : Fd();
  };
  const FileNumbers::Entry entry = call.job.numbers.find(status, [&] {
    const Fd file = open();
    return file ? read_link(AT_FDCWD, fd_path(file.get())) : std::string();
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
  entered.then([target, address](Call& call) {
    if (call.result() != 0) return;
    auto status = call.get<struct stat>(address);
    fix(call, target, status);
    call.put(address, status);
  });
}

void on_stat(Call& call) {
  fix_stat(call, {.path = call.argument(0), .flags = call.number() == SYS_lstat ? AT_SYMLINK_NOFOLLOW : 0},
           call.argument(1));
}

void on_fstat(Call& call) {
  fix_stat(call, {.dir = call.int_argument(0)}, call.argument(1));
}

Target target_at(const Call& call, std::size_t flags_index) {
  return {.dir = call.int_argument(0), .path = call.argument(1), .flags = call.int_argument(flags_index)};
}

void on_fstatat(Call& call) {
  fix_stat(call, target_at(call, 3), call.argument(2));
}

void on_statx(Call& entered) {
  entered.set_argument(3, entered.argument(3) | STATX_BASIC_STATS);
  entered.then([](Call& call) {
    if (call.result() != 0) return;
    auto full = call.get<struct statx>(call.argument(4));
    struct stat status{};
    status.st_dev = makedev(full.stx_dev_major, full.stx_dev_minor);
    status.st_ino = full.stx_ino;
    status.st_nlink = full.stx_nlink;
    status.st_mode = full.stx_mode;
    status.st_size = static_cast<off_t>(full.stx_size);
    status.st_mtim = {.tv_sec = full.stx_mtime.tv_sec, .tv_nsec = full.stx_mtime.tv_nsec};
    fix(call, target_at(call, 2), status);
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
  });
}

void on_utimensat(Call& call) {
  const Fd file = open_target(call, target_at(call, 3));
  if (!file) return;
  if (const struct stat status = stat_fd(file.get()); S_ISDIR(status.st_mode))
    call.job.times.note_chosen(status);
}

}  // namespace

std::vector<Rule> status_rules() {
  return {{SYS_stat, on_stat},   {SYS_lstat, on_stat},
          {SYS_fstat, on_fstat}, {SYS_newfstatat, on_fstatat},
          {SYS_statx, on_statx}, {SYS_utimensat, on_utimensat, Rule::When::non_null, 2}};
}

}  // namespace cubby::guest::determinism
