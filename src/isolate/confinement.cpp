#include "isolate/confinement.hpp"

#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <memory>
#include <vector>

#include <seccomp.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cubby::isolate {
namespace {

// Names that this architecture lacks are skipped.
constexpr std::string_view kAllowed = R"(
  read readv pread64 write writev pwrite64 lseek close dup fcntl ioctl pipe2 eventfd2 ftruncate fsync open openat
 
  stat lstat fstat newfstatat statx fstatfs access faccessat faccessat2 getdents64 getcwd chdir fchdir chroot
  mkdir mkdirat rmdir link linkat symlink symlinkat readlink readlinkat unlink unlinkat rename renameat renameat2
  chmod fchmodat utimensat setfsuid setfsgid setgroups getuid geteuid getgid getegid

  brk munmap mremap mprotect madvise membarrier pkey_alloc pkey_free pkey_mprotect
  futex rseq set_robust_list sched_yield sched_getaffinity getpid gettid getrusage exit exit_group
  rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall
  poll ppoll clock_gettime clock_getres gettimeofday nanosleep clock_nanosleep getrandom uname sysinfo

  connect shutdown getsockname getpeername getsockopt setsockopt sendto sendmsg sendmmsg recvfrom recvmsg
)";

}  // namespace

void confine() {
  const std::unique_ptr<void, decltype(&seccomp_release)> filter(seccomp_init(SCMP_ACT_ERRNO(ENOSYS)),
                                                                 seccomp_release);
  const auto expect = [](int result) {
    if (result < 0) throw_os_error(-result, "confine the isolate");
  };
  const auto allow = [&](std::string_view call, const std::vector<scmp_arg_cmp>& conditions) {
    const int number = seccomp_syscall_resolve_name(std::string(call).c_str());
    if (number >= 0)
      expect(
          seccomp_rule_add_array(filter.get(), SCMP_ACT_ALLOW, number, conditions.size(), conditions.data()));
  };
  const auto masked = [](unsigned argument, std::uint64_t mask, std::uint64_t value) {
    return scmp_arg_cmp{.arg = argument, .op = SCMP_CMP_MASKED_EQ, .datum_a = mask, .datum_b = value};
  };
  expect(seccomp_attr_set(filter.get(), SCMP_FLTATR_CTL_TSYNC, 1));
  for (const std::string_view call : words(kAllowed)) allow(call, {});
  allow("clone", {masked(0, CLONE_THREAD, CLONE_THREAD)});
  allow("mmap", {masked(2, PROT_EXEC, 0)});
  allow("mmap", {masked(3, MAP_ANONYMOUS, MAP_ANONYMOUS)});
  for (const unsigned family : {AF_INET, AF_INET6}) allow("socket", {masked(0, UINT32_MAX, family)});
  allow("tgkill", {masked(0, UINT32_MAX, static_cast<std::uint64_t>(::getpid()))});
  expect(seccomp_load(filter.get()));
}

}  // namespace cubby::isolate
