#include "isolation/container/boot_steps.hpp"

#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "base/error.hpp"
#include "base/fs.hpp"

namespace cubby::isolation {

void join_cgroups(std::span<const Fd> task_files) {
  // Moving oneself through `tasks` takes no global lock; a parent's write to `cgroup.procs` costs 10 ms.
  for (const Fd& tasks : task_files) write_all(tasks.get(), "0", "a cgroup's task list");
  check(::unshare(CLONE_NEWCGROUP), "create a cgroup namespace");
}

void become_sandbox_root(bool has_groups) {
  if (has_groups) check(::setgroups(0, nullptr), "drop groups");
  check(::setresgid(0, 0, 0), "become the sandbox's root group");
  check(::setresuid(0, 0, 0), "become the sandbox's root");
  check(::setsid(), "start a session");
  ::umask(0);
}

Fd mount_new(int dir, const std::string& name, const char* type, const MountOptions& options,
             unsigned attributes) {
  make_dir(dir, name, 0755);
  Fd mount = new_mount(type, options, attributes);
  attach_mount(mount.get(), dir, name);
  return mount;
}

void bind_file(int mount, int dir, const std::string& name) {
  check(::mknodat(dir, name.c_str(), S_IFREG | 0444, 0), "create {}", name);
  attach_mount(mount, dir, name);
}

Fd mount_dev(int dir) {
  Fd dev = mount_new(dir, "dev", "tmpfs", {{"mode", "755"}, {"size", "64k"}, {"nr_inodes", "256"}}, kInert);
  for (const char* name : kDevices)
    bind_file(clone_mount(AT_FDCWD, join_path("/dev", name)).get(), dev.get(), name);
  return dev;
}

void enter_for_good(int stage) {
  check(::fchdir(stage), "enter the stage");
  pivot_to_working_directory(".");
  check(::umount2(".", MNT_DETACH), "detach the host's mounts");
  check(::chdir("/"), "enter the new root");
}

// No no_new_privs: setuid programs such as su work, and reach the sandbox's root and no further.
int load_filter(const std::string& filter, unsigned flags) {
  std::vector<sock_filter> instructions(filter.size() / sizeof(sock_filter));
  std::memcpy(instructions.data(), filter.data(), filter.size());
  const sock_fprog program{.len = static_cast<unsigned short>(instructions.size()),
                           .filter = instructions.data()};
  return static_cast<int>(
      check(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program), "load the system call filter"));
}

// Once a call has been taken up, no signal makes it fail with EINTR.
int load_rename_filter(const std::string& filter) {
  return load_filter(filter, SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
}

}  // namespace cubby::isolation
