#include "isolation/container/claim.hpp"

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
#include "isolation/container/boot.hpp"
#include "isolation/run_directories.hpp"

namespace cubby::isolation {
namespace {

// While it lives, this thread is in a blank's mount and host name namespaces, and creates files as its root.
class Visit {
 public:
  Visit(const Process& guest, id_t sandbox_root) {
    // A thread that shares its root directory with others cannot change mount namespaces.
    check(::unshare(CLONE_FS), "give a thread its own root");
    check(::prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP), "keep a thread's capabilities");
    check(::setns(guest.pidfd(), kNamespaces), "enter a sandbox");
    ::setfsuid(sandbox_root);
    ::setfsgid(sandbox_root);
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;

  ~Visit() {
    ::setfsuid(0);
    ::setfsgid(0);
    // A thread that stayed behind would do the daemon's next work inside the sandbox.
    if (::setns(daemon_.pidfd(), kNamespaces) < 0) std::abort();
  }

 private:
  static constexpr int kNamespaces = CLONE_NEWNS | CLONE_NEWUTS;
  Process daemon_ = Process::open(::getpid());
};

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

void supply_files(int stage, const MachineSpec& spec) {
  check(::sethostname(spec.hostname.data(), spec.hostname.size()), "set the host name");
  const Fd dir = open_dir(stage, kStageSupplied);
  write_file(dir.get(), "hostname", spec.hostname + "\n");
  write_file(
      dir.get(), "hosts",
      fmt::format("127.0.0.1\tlocalhost\n127.0.1.1\t{}\n::1\tlocalhost ip6-localhost\n", spec.hostname));
  write_file(dir.get(), "machine-id", spec.machine_id + "\n");
  write_file(dir.get(), "resolv.conf", fmt::format("nameserver {}\n", kNameServer.address.text()));
  for (const auto& [path, contents] : spec.supplies) {
    const std::string name = path.substr(std::string_view(image::kSuppliedDir).size() + 1);
    make_dirs(dir.get(), dir_name(name), 0755);
    write_file(dir.get(), name, *contents);
  }
}

std::uint64_t mount_id(int fd) {
  struct statx status{};
  check(::statx(fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &status), "identify a mount");
  return status.stx_mnt_id;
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

// The kernel's file systems go on true directories, whatever the sandbox left under their names.
Fd fixed_mount_point(int root, const char* name) {
  if (const auto status = stat_at(root, name); !status || !S_ISDIR(status->st_mode)) {
    ::unlinkat(root, name, 0);
    make_dir(root, name, 0755);
  }
  return open_without_symlinks(root, name, O_PATH | O_DIRECTORY);
}

// The stage becomes /run.
void seed_run(int stage, int root) {
  each_run_directory(root, [&](const WalkEntry& entry) {
    const char* path = entry.path.c_str();
    make_dir(stage, entry.path, 0700);
    check(::fchownat(stage, path, entry.status.st_uid, entry.status.st_gid, 0), "set the owner of /run/{}",
          path);
    check(::fchmodat(stage, path, entry.status.st_mode & 07777U, 0), "set the mode of /run/{}", path);
  });
}

void build_root(int stage, const std::vector<PendingMount>& mounts) {
  const int root = mounts.at(0).mount.get();
  seed_run(stage, root);
  attach_mount(root, stage, kStageRoot);
  for (const char* name : kKernelMounts) {
    const Fd mount = open_at(stage, join_path(kStageMounts, name), O_PATH);
    attach_mount(mount.get(), fixed_mount_point(root, name).get(), "");
  }
  fixed_mount_point(root, "run");
  // This moves the guest too, since its root is ours.
  check(::fchdir(root), "enter the sandbox's root");
  pivot_to_working_directory("run");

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

}  // namespace

void claim(const Blank& blank, const MachineSpec& spec, const std::vector<PendingMount>& mounts,
           const Identity& identity, const CgroupRoots& cgroups) {
  blank.cgroup.set_limits(cgroups, blank.limits, spec.limits);
  if (spec.limits.cpus) narrow_cpus(blank.pid, *spec.limits.cpus);

  const Visit visit(blank.guest, identity.ids.first);
  const Fd stage = open_dir(AT_FDCWD, "/");
  if (spec.limits.memory != blank.limits.memory) {
    const ScratchSizes sizes(spec.limits);
    reconfigure_mount(stage.get(), ".", {{"size", sizes.run}});
    reconfigure_mount(stage.get(), join_path(kStageMounts, "dev/shm"), {{"size", sizes.shm}});
  }
  supply_files(stage.get(), spec);
  build_root(stage.get(), mounts);
}

}  // namespace cubby::isolation
