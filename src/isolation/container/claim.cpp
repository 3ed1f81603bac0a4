#include "isolation/container/claim.hpp"

#include <unistd.h>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "isolation/container/boot.hpp"
#include "isolation/container/mounts.hpp"
#include "isolation/container/network.hpp"
#include "isolation/container/staging.hpp"
#include "isolation/run_directories.hpp"

namespace cubby::isolation {
namespace {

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

  attach_beneath_root(mounts);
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
  set_hostname(spec);
  supply_files(open_dir(stage.get(), kStageSupplied).get(), spec, kNameServer.address);
  build_root(stage.get(), mounts);
}

}  // namespace cubby::isolation
