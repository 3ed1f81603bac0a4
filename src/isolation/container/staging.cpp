#include "isolation/container/staging.hpp"

#include <linux/securebits.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <set>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "isolation/container/mounts.hpp"

namespace cubby::isolation {
namespace {

constexpr int kVisited = CLONE_NEWNS | CLONE_NEWUTS;

// In place, since a program may have it open.
void supply(int dir, const std::string& path, std::string_view contents) {
  Fd parent;
  const std::vector<std::string_view> names = split(path, '/');
  for (const std::string_view name : std::span(names).first(names.size() - 1)) {
    make_dir(dir, std::string(name), 0755);
    parent = open_without_symlinks(dir, std::string(name), O_PATH | O_DIRECTORY);
    dir = parent.get();
  }
  const std::string name(names.back());
  if (const auto old = stat_at(dir, name); old && !S_ISREG(old->st_mode)) return;
  write_all(open_at(dir, name, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK, 0644).get(), contents,
            path);
}

// Opens a mount point, creating what is missing. The sandbox's links are followed, but only within
// `own_mounts`: one that led to /proc would let the sandbox cover it, and forge what the guest reads there.
Fd mount_point(int root, const std::string& target, bool is_directory,
               const std::set<std::uint64_t>& own_mounts) {
  Fd at = duplicate(root);
  std::string path;
  for (const std::string_view part : split(std::string_view(target).substr(1), '/')) {
    const std::string name(part);
    path += "/" + name;
    const bool is_missing = !stat_at(at.get(), name);
    if (is_missing && path == target && !is_directory) {
      check(::mknodat(at.get(), name.c_str(), S_IFREG | 0644, 0), "create {}", path);
    } else if (is_missing) {
      make_dir(at.get(), name, 0755);
    }
    at = open_in_root(root, path, O_PATH);
    // Nothing in /run is the sandbox's doing yet.
    const bool is_own = own_mounts.contains(mount_id(at.get())) || is_within(target, "/run");
    if (!is_own ||
        (mount_id(at.get()) == mount_id(root) && stat_fd(at.get()).st_ino == stat_fd(root).st_ino)) {
      fail(Errc::conflict, "{} in the sandbox is a link to a place where nothing may be mounted", path);
    }
  }
  if (S_ISDIR(stat_fd(at.get()).st_mode) != is_directory) {
    fail(Errc::invalid_argument, "{} in the sandbox is {}a directory", target, is_directory ? "not " : "");
  }
  return at;
}

// A part of the image has its mount point from the start. If the sandbox has moved that away, it does
// without.
Fd image_mount_point(int root, const std::string& target) {
  try {
    return open_without_symlinks(root, target.substr(1), O_PATH | O_DIRECTORY);
  } catch (const Error& error) {
    if (error.code() != Errc::not_found && error.code() != Errc::invalid_argument) throw;
    return {};
  }
}

}  // namespace

std::uint64_t mount_id(int fd) {
  struct statx status{};
  check(::statx(fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &status), "identify a mount");
  return status.stx_mnt_id;
}

Visit::Visit(const Process& inside, id_t sandbox_root) : daemon_(Process::open(::getpid())) {
  // A thread that shares its root directory with others cannot change mount namespaces.
  check(::unshare(CLONE_FS), "give a thread its own root");
  check(::prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP), "keep a thread's capabilities");
  check(::setns(inside.pidfd(), kVisited), "enter a sandbox");
  ::setfsuid(sandbox_root);
  ::setfsgid(sandbox_root);
}

Visit::~Visit() {
  ::setfsuid(0);
  ::setfsgid(0);
  // A thread that stayed behind would do the daemon's next work inside the sandbox.
  if (::setns(daemon_.pidfd(), kVisited) < 0) std::abort();
}

// The quota is the limit. This makes programs size their thread pools to fit it.
void narrow_cpus(pid_t pid, double cpus) {
  cpu_set_t available;
  check(::sched_getaffinity(0, sizeof available, &available), "read the set of CPUs");
  static std::atomic<unsigned> next = 0;
  cpu_set_t chosen;
  CPU_ZERO(&chosen);
  const int wanted = std::min(static_cast<int>(std::ceil(cpus)), CPU_COUNT(&available));
  while (CPU_COUNT(&chosen) < wanted) {
    if (const unsigned cpu = next++ % CPU_SETSIZE; CPU_ISSET(cpu, &available)) CPU_SET(cpu, &chosen);
  }
  check(::sched_setaffinity(pid, sizeof chosen, &chosen), "set the sandbox's CPUs");
}

void set_hostname(const MachineSpec& spec) {
  check(::sethostname(spec.hostname.data(), spec.hostname.size()), "set the host name");
}

void supply_files(int dir, const MachineSpec& spec, const Address& name_server) {
  supply(dir, "hostname", spec.hostname + "\n");
  supply(dir, "hosts",
         fmt::format("127.0.0.1\tlocalhost\n127.0.1.1\t{}\n::1\tlocalhost ip6-localhost\n", spec.hostname));
  supply(dir, "machine-id", spec.machine_id + "\n");
  supply(dir, "resolv.conf", fmt::format("nameserver {}\n", name_server.text()));
  for (const auto& [path, contents] : spec.supplies)
    supply(dir, path.substr(std::string_view(image::kSuppliedDir).size() + 1), *contents);
}

Fd fixed_mount_point(int root, const char* name) {
  if (const auto status = stat_at(root, name); !status || !S_ISDIR(status->st_mode)) {
    ::unlinkat(root, name, 0);
    make_dir(root, name, 0755);
  }
  return open_without_symlinks(root, name, O_PATH | O_DIRECTORY);
}

void make_mount_points(const std::vector<PendingMount>& mounts) {
  for (const PendingMount& pending : mounts) {
    if (!pending.is_shared || is_within(pending.target, "/run")) continue;
    const PendingMount* parent = mounts.data();
    for (const PendingMount& earlier : std::span(mounts.data(), &pending).subspan(1)) {
      if (is_within(pending.target, earlier.target)) parent = &earlier;
    }
    if (parent->is_shared || parent->target == pending.target) continue;
    const int root = parent->mount.get();
    mount_point(root, pending.target.substr(parent == mounts.data() ? 0 : parent->target.size()),
                S_ISDIR(stat_fd(pending.mount.get()).st_mode), {mount_id(root)});
  }
}

void attach_beneath_root(const std::vector<PendingMount>& mounts) {
  const int root = mounts.at(0).mount.get();
  std::set<std::uint64_t> own_mounts{mount_id(root)};
  for (const PendingMount& pending : std::span(mounts).subspan(1)) {
    in_context("mount on " + pending.target, [&] {
      const bool is_directory = S_ISDIR(stat_fd(pending.mount.get()).st_mode);
      const Fd point = pending.is_shared ? mount_point(root, pending.target, is_directory, own_mounts)
                                         : image_mount_point(root, pending.target);
      if (point) attach_mount(pending.mount.get(), point.get(), "");
    });
    own_mounts.insert(mount_id(pending.mount.get()));
  }
}

}  // namespace cubby::isolation
