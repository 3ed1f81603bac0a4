#include "isolation/container/syscall_filter.hpp"

#include <linux/capability.h>
#include <linux/netlink.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <vector>

#include <seccomp.h>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/memory_file.hpp"
#include "base/text.hpp"

namespace cubby::isolation {
namespace {

// Allowed with any arguments. Names that this architecture lacks are skipped.
constexpr std::string_view kAllowed = R"(
  read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek close close_range dup dup2 dup3
  fcntl flock pipe pipe2 sendfile splice tee vmsplice copy_file_range fallocate truncate ftruncate fadvise64
  readahead fsync fdatasync sync syncfs sync_file_range
  stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 getdents getdents64 getcwd chdir
  fchdir chroot mkdir mkdirat rmdir link linkat symlink symlinkat readlink readlinkat unlink unlinkat rename
  renameat renameat2 chown lchown fchown fchownat umask utime utimes futimesat utimensat
  getxattr lgetxattr fgetxattr setxattr lsetxattr fsetxattr listxattr llistxattr flistxattr removexattr
  lremovexattr fremovexattr inotify_init inotify_init1 inotify_add_watch inotify_rm_watch

  poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd
  eventfd2 io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents

  brk mmap munmap mremap mprotect madvise mincore msync mlock mlock2 munlock mlockall munlockall membarrier
  memfd_create pkey_alloc pkey_free pkey_mprotect get_mempolicy map_shadow_stack

  fork vfork execve execveat exit exit_group wait4 waitid getpid getppid gettid getpgid getpgrp setpgid getsid
  setsid set_tid_address set_robust_list get_robust_list rseq futex futex_waitv futex_wake futex_wait
  futex_requeue arch_prctl prctl pidfd_open pidfd_send_signal ptrace process_vm_readv process_vm_writev seccomp
  landlock_create_ruleset landlock_add_rule landlock_restrict_self
  getuid geteuid getresuid getgid getegid getresgid getgroups setuid setreuid setresuid setfsuid setgid setregid
  setresgid setfsgid setgroups capget capset
  getrlimit setrlimit getrusage times getpriority setpriority ioprio_get ioprio_set getcpu sched_yield
  sched_getaffinity sched_setaffinity sched_getparam sched_setparam sched_getscheduler sched_setscheduler
  sched_getattr sched_setattr sched_get_priority_max sched_get_priority_min sched_rr_get_interval

  kill tkill tgkill rt_sigaction rt_sigprocmask rt_sigpending rt_sigsuspend rt_sigtimedwait rt_sigqueueinfo
  rt_tgsigqueueinfo rt_sigreturn sigaltstack signalfd signalfd4 pause restart_syscall

  time gettimeofday clock_gettime clock_getres nanosleep clock_nanosleep alarm getitimer setitimer timer_create
  timer_delete timer_gettime timer_settime timer_getoverrun timerfd_create timerfd_gettime timerfd_settime
  uname sysinfo getrandom

  bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt sendto sendmsg
  sendmmsg recvfrom recvmsg recvmmsg

  shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink
  mq_timedsend mq_timedreceive mq_notify mq_getsetattr
)";

// These would fail anyway; EPERM tells the user why better than ENOSYS does.
constexpr std::string_view kForbidden = "mount umount2 pivot_root setns unshare sethostname";

struct ModeArgument {
  const char* call;
  unsigned mode;
  int open_flags = -1;
};
constexpr auto kModeSetters = std::to_array<ModeArgument>({
    {"chmod", 1},
    {"fchmod", 1},
    {"fchmodat", 2},
    {"fchmodat2", 2},
    {"creat", 1},
    {"mknod", 1},
    {"mknodat", 2},
    {"open", 2, 1},
    {"openat", 3, 2},
});

constexpr std::uint64_t kLow32 = 0xFFFF'FFFF;

scmp_arg_cmp masked(unsigned argument, std::uint64_t mask, std::uint64_t value) {
  return {.arg = argument, .op = SCMP_CMP_MASKED_EQ, .datum_a = mask, .datum_b = value};
}

// The kernel reads an int argument's low half only, so that is all that may be compared.
scmp_arg_cmp int_is(unsigned argument, std::uint64_t value) {
  return masked(argument, kLow32, value);
}

class Filter {
 public:
  explicit Filter(std::uint32_t by_default) : context_(seccomp_init(by_default), seccomp_release) {
    expect(context_ ? 0 : -ENOMEM);
    expect(seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS));
    expect(seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_OPTIMIZE, 2));  // a binary search
  }

  void add(std::uint32_t action, std::string_view call, const std::vector<scmp_arg_cmp>& conditions = {}) {
    const int number = seccomp_syscall_resolve_name(std::string(call).c_str());
    if (number < 0) return;
    expect(seccomp_rule_add_array(context_.get(), action, number, conditions.size(), conditions.data()));
  }

  void allow(std::string_view call, const std::vector<scmp_arg_cmp>& conditions = {}) {
    add(SCMP_ACT_ALLOW, call, conditions);
  }

  // libseccomp has no "all but these" for half an argument, so this allows each bit prefix that none of them
  // has.
  void allow_except(std::string_view call, unsigned argument, const std::vector<std::uint64_t>& refused) {
    for (const std::uint64_t value : refused) {
      add(SCMP_ACT_ERRNO(EPERM), call, {int_is(argument, value)});
      for (unsigned bit = 0; bit < 32; ++bit) {
        const std::uint64_t mask = kLow32 >> bit << bit;
        const std::uint64_t prefix = (value ^ std::uint64_t{1} << bit) & mask;
        if (std::ranges::none_of(refused, [&](std::uint64_t other) { return (other & mask) == prefix; })) {
          allow(call, {masked(argument, mask, prefix)});
        }
      }
    }
  }

  std::string program() const {
    const Fd buffer = memory_file();
    expect(seccomp_export_bpf(context_.get(), buffer.get()));
    return read_file(AT_FDCWD, fd_path(buffer.get()));
  }

 private:
  static void expect(int result) {
    if (result < 0) throw_os_error(-result, "compile the system call filter");
  }

  std::unique_ptr<void, decltype(&seccomp_release)> context_;
};

void add_sockets(Filter& filter) {
  filter.allow("socketpair", {int_is(0, AF_UNIX)});
  for (const unsigned family : {AF_UNIX, AF_INET, AF_INET6}) filter.allow("socket", {int_is(0, family)});
  for (const unsigned protocol : {NETLINK_ROUTE, NETLINK_SOCK_DIAG}) {
    filter.allow("socket", {int_is(0, AF_NETLINK), int_is(2, protocol)});
  }
  // su, useradd and PAM carry on only if they get this answer.
  filter.add(SCMP_ACT_ERRNO(EPROTONOSUPPORT), "socket", {int_is(0, AF_NETLINK), int_is(2, NETLINK_AUDIT)});
}

void add_mode_setters(Filter& filter, Confinement confinement) {
  for (const ModeArgument& setter : kModeSetters) {
    if (confinement == Confinement::standard) {
      filter.allow(setter.call);
      continue;
    }
    filter.allow(setter.call, {masked(setter.mode, S_ISUID | S_ISGID, 0)});
    if (setter.open_flags >= 0) {
      filter.allow(setter.call, {masked(setter.open_flags, O_CREAT | (O_TMPFILE & ~O_DIRECTORY), 0)});
    } else {
      for (const unsigned bit : {S_ISUID, S_ISGID}) {
        filter.add(SCMP_ACT_ERRNO(EPERM), setter.call, {masked(setter.mode, bit, bit)});
      }
    }
  }
  // Its mode is in memory, where a filter cannot look.
  if (confinement == Confinement::standard) filter.allow("openat2");
}

std::string compile_syscall_filter(Confinement confinement) {
  Filter filter(SCMP_ACT_ERRNO(ENOSYS));
  for (const std::string_view call : words(kAllowed)) filter.allow(call);
  for (const std::string_view call : words(kForbidden)) filter.add(SCMP_ACT_ERRNO(EPERM), call);

  // clone3 has its flags in memory too. On ENOSYS, C libraries fall back to clone.
  constexpr unsigned kNamespaces = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC |
                                   CLONE_NEWUTS | CLONE_NEWCGROUP;
  filter.allow("clone", {masked(0, kNamespaces, 0)});
  filter.add(SCMP_ACT_ERRNO(EPERM), "clone", {masked(0, CLONE_NEWUSER, CLONE_NEWUSER)});

  // Setting another process's limits would reach the guest's.
  filter.allow("prlimit64", {int_is(0, 0)});
  filter.allow("prlimit64", {masked(2, ~std::uint64_t{0}, 0)});

  filter.allow_except("ioctl", 1, {TIOCSTI, TIOCLINUX});
  for (const std::uint64_t persona : {std::uint64_t{PER_LINUX}, std::uint64_t{ADDR_NO_RANDOMIZE}, kLow32}) {
    filter.allow("personality", {int_is(0, persona)});
  }
  add_sockets(filter);
  add_mode_setters(filter, confinement);
  return filter.program();
}

}  // namespace

const std::string& syscall_filter(Confinement confinement) {
  if (confinement == Confinement::standard) {
    static const std::string standard = compile_syscall_filter(confinement);
    return standard;
  }
  static const std::string stricter = compile_syscall_filter(confinement);
  return stricter;
}

// A call that is refused with error 0 returns 0.
std::string compile_memory_file_filter() {
  Filter filter(SCMP_ACT_ALLOW);
  filter.add(SCMP_ACT_ERRNO(0), "openat", {int_is(2, O_RDWR)});
  return filter.program();
}

std::string compile_privileged_file_filter() {
  Filter filter(SCMP_ACT_ALLOW);
  for (const ModeArgument& setter : kModeSetters) {
    for (const unsigned bit : {S_ISUID, S_ISGID})
      filter.add(SCMP_ACT_ERRNO(EPERM), setter.call, {masked(setter.mode, bit, bit)});
  }
  for (const char* call : {"setxattr", "lsetxattr", "fsetxattr", "setxattrat"})
    filter.add(SCMP_ACT_ERRNO(EOPNOTSUPP), call);
  for (const char* call : {"openat2", "io_uring_setup"}) filter.add(SCMP_ACT_ERRNO(ENOSYS), call);
  return filter.program();
}

std::string compile_rename_filter() {
  Filter filter(SCMP_ACT_ALLOW);
  for (const char* call : {"rename", "renameat", "renameat2"}) filter.add(SCMP_ACT_NOTIFY, call);
  return filter.program();
}

std::uint64_t kept_capabilities(Confinement confinement) {
  std::uint64_t kept = 0;
  for (const unsigned capability :
       {CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID, CAP_KILL, CAP_SETGID, CAP_SETUID, CAP_SETPCAP,
        CAP_NET_BIND_SERVICE, CAP_NET_RAW, CAP_SYS_CHROOT, CAP_AUDIT_WRITE}) {
    kept |= std::uint64_t{1} << capability;
  }
  if (confinement == Confinement::standard) kept |= std::uint64_t{1} << CAP_SETFCAP;
  return kept;
}

}  // namespace cubby::isolation
