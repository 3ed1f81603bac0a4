#include "guest/vm/steward.hpp"

#include <linux/fuse.h>
#include <linux/random.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/process.hpp"
#include "guest/scratch.hpp"
#include "guest/vm/init.hpp"
#include "wire/guest_frames.hpp"
#include "wire/guest_protocol.hpp"
#include "wire/vm_protocol.hpp"

namespace cubby::guest {
namespace {

constexpr const char* kRoot = "/sandbox";
constexpr unsigned long kPlain = MS_NOSUID | MS_NODEV;

Fd make_cgroup() {
  mount_at("/cgroup", "cgroup2");
  write_setting(AT_FDCWD, "/cgroup/cgroup.subtree_control", "+memory +pids");
  make_dir(AT_FDCWD, "/cgroup/sandbox", 0755);
  return open_dir(AT_FDCWD, "/cgroup/sandbox");
}

void bind(int dir, const std::string& source, const std::string& target) {
  const Fd mount(
      check(::open_tree(dir, source.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC), "open {}", target));
  const bool is_directory = S_ISDIR(stat_fd(mount.get()).st_mode);
  make_dirs(AT_FDCWD, is_directory ? target : dir_name(target), 0755);
  if (!is_directory) write_file(AT_FDCWD, target, "");
  check(::move_mount(mount.get(), "", AT_FDCWD, target.c_str(), MOVE_MOUNT_F_EMPTY_PATH), "mount on {}",
        target);
}

// Moved over the first root, it is no mere chroot, in which nobody could make a user namespace.
void enter_root(int host_files) {
  bind(host_files, ".", kRoot);
  check(::chdir(kRoot), "enter the sandbox's root");
  check(::mount(".", "/", nullptr, MS_MOVE, nullptr), "move the sandbox's root");
  if (::chroot(".") < 0 || ::chdir("/") < 0) throw_os_error(errno, "enter the sandbox's root");
  mount_at("/sys", "sysfs", kPlain);
  mount_at("/dev", "devtmpfs", MS_NOSUID);
  mount_at("/dev/pts", "devpts", MS_NOSUID, "ptmxmode=666,mode=620,gid=5,max=256");
  mount_at("/dev/shm", "tmpfs", kPlain, "mode=1777");
  for (const auto& [name, target] : {std::pair{"/dev/fd", "/proc/self/fd"},
                                     {"/dev/stdin", "/proc/self/fd/0"},
                                     {"/dev/stdout", "/proc/self/fd/1"},
                                     {"/dev/stderr", "/proc/self/fd/2"}}) {
    check(::symlink(target, name), "create {}", name);
  }
  mount_at("/run", "tmpfs", kPlain, "mode=755");
  make_dir(AT_FDCWD, "/run/lock", 01777);
  bind(host_files, "run/cubby", "/run/cubby");
}

[[noreturn]] void become_guest(int program, int cgroup, int channel, int readiness) {
  write_setting(cgroup, "cgroup.procs", "0");
  check(::unshare(CLONE_NEWCGROUP), "create a cgroup namespace");
  check(::setsid(), "start a session");
  mount_at("/proc", "proc", kPlain);
  mount_at("/sys/fs/cgroup", "cgroup2", kPlain);
  const rlimit no_cores{};
  ::setrlimit(RLIMIT_CORE, &no_cores);
  check(::dup2(channel, STDIN_FILENO), "place the channel");
  check(::dup2(readiness, STDOUT_FILENO), "place a pipe");
  reset_signals();
  const std::vector<std::string> argv{"cubby-guest", std::string(wire::kOwnKernel),
                                      std::string(wire::kMicroVm)};
  ::fexecve(program, c_strings(argv).data(), c_strings({}).data());
  throw_os_error(errno, "run the guest");
}

class Steward {
 public:
  explicit Steward(Fd fuse) : fuse_(std::move(fuse)) {}

  Process start_guest(Fd channel) {
    const Fd program = open_at(AT_FDCWD, kInitName, O_PATH);
    enter_root(host_files_.get());
    check(::unshare(CLONE_NEWPID), "create a process namespace");
    Pipe readiness = make_pipe();
    const pid_t pid = check(::fork(), "start the guest");
    if (pid == 0) become_guest(program.get(), cgroup_.get(), channel.get(), readiness.write.get());
    readiness.write.reset();
    wait_readable(readiness.read.get(), Millis(-1));
    return Process::open(pid);
  }

  void obey(const wire::RawMessage& order) {
    switch (order.type) {
      case wire::VmHold::kType:
        freeze();
        [[fallthrough]];
      case wire::VmFlush::kType:
        // An error is that of the program that wrote.
        std::ignore = ::syncfs(host_files_.get());
        return;
      case wire::VmWake::kType:
        return wake(wire::decode<wire::VmWake>(order.payload));
      case wire::VmFurnish::kType:
        return furnish(wire::decode<wire::VmFurnish>(order.payload));
      case wire::VmRefresh::kType:
        return refresh(wire::decode<wire::VmRefresh>(order.payload));
      default:
        return;
    }
  }

 private:
  void freeze() const {
    write_setting(cgroup_.get(), "cgroup.freeze", "1");
    const Fd events = open_at(cgroup_.get(), "cgroup.events", O_RDONLY);
    // The kernel puts off telling of a change that follows another closely.
    for (int tries = 0; read_at(events.get(), 0, 64, "cgroup.events").find("frozen 1") == std::string::npos;
         ++tries) {
      if (tries == 20'000) fail(Errc::unavailable, "some of its processes do not stop");
      pollfd wait{.fd = events.get(), .events = POLLPRI};
      ::poll(&wait, 1, 1);
    }
  }

  void wake(const wire::VmWake& order) const {
    constexpr std::uint64_t kSecond = 1'000'000'000;
    const timespec now{.tv_sec = static_cast<time_t>(order.time_ns / kSecond),
                       .tv_nsec = static_cast<long>(order.time_ns % kSecond)};
    check(::clock_settime(CLOCK_REALTIME, &now), "set the clock");
    struct {
      int bits = 256;
      int size = 32;
      std::array<char, 32> bytes{};
    } entropy;
    order.entropy.copy(entropy.bytes.data(), entropy.bytes.size());
    check(::ioctl(random_.get(), RNDADDENTROPY, &entropy), "add entropy");
    // Otherwise the kernel would go on from the key that every copy has, for up to a minute.
    check(::ioctl(random_.get(), RNDRESEEDCRNG), "reseed the kernel");
    write_setting(cgroup_.get(), "cgroup.freeze", "0");
  }

  void furnish(const wire::VmFurnish& order) const {
    check(::sethostname(order.hostname.data(), order.hostname.size()), "set the host name");
    write_setting(cgroup_.get(), "memory.max", std::to_string(order.memory));
    write_setting(cgroup_.get(), "pids.max", order.pids == 0 ? "max" : std::to_string(order.pids));
    if (order.directories.empty()) return;
    // Files in memory belong to no process, so they must not be able to fill the limit.
    for (const auto& [path, parts, flags] :
         {std::tuple{"/run", 8U, kPlain}, {"/dev/shm", 2U, kPlain}, {"/dev", 64U, MS_NOSUID}}) {
      check(::mount(nullptr, path, nullptr, MS_REMOUNT | flags,
                    fmt::format("size={}", order.memory / parts).c_str()),
            "limit {}", path);
    }
    make_run_directories(order.directories);
    for (const std::string& path : order.mounts) bind(host_files_.get(), path.substr(1), path);
  }

  // It fails for what the kernel has forgotten meanwhile.
  template <typename Notice>
  void notify(fuse_notify_code code, Notice notice, std::string name = "") const {
    if (!name.empty()) name += '\0';
    fuse_out_header header{.len = static_cast<std::uint32_t>(sizeof header + sizeof notice + name.size()),
                           .error = code};
    const std::array<iovec, 3> parts{
        {{&header, sizeof header}, {&notice, sizeof notice}, {name.data(), name.size()}}};
    std::ignore = ::writev(fuse_.get(), parts.data(), parts.size());
  }

  void refresh(const wire::VmRefresh& order) const {
    for (const auto& [parent, name] : order.names) {
      notify(
          FUSE_NOTIFY_INVAL_ENTRY,
          fuse_notify_inval_entry_out{.parent = parent, .namelen = static_cast<std::uint32_t>(name.size())},
          name);
    }
    for (const std::uint64_t node : order.nodes)
      notify(FUSE_NOTIFY_INVAL_INODE, fuse_notify_inval_inode_out{.ino = node});
    // Reconfiguring a mount drops the names in it that nothing is using.
    if (order.has_new_names) {
      const Fd context(
          check(::fspick(host_files_.get(), "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH), "drop cached names"));
      check(::fsconfig(context.get(), FSCONFIG_CMD_RECONFIGURE, nullptr, nullptr, 0), "drop cached names");
    }
  }

  Fd fuse_;
  Fd host_files_ = open_dir(AT_FDCWD, kHostFiles);
  Fd cgroup_ = make_cgroup();
  Fd random_ = open_at(AT_FDCWD, "/dev/urandom", O_WRONLY);
};

}  // namespace

void mount_at(const std::string& path, const char* type, unsigned long flags, const std::string& options) {
  if (!is_directory(AT_FDCWD, path)) make_dir(AT_FDCWD, path, 0755);
  check(::mount(type, path.c_str(), type, flags, options.c_str()), "mount {} on {}", type, path);
}

void run_steward(Fd orders, Fd channel, Fd fuse) {
  Steward steward(std::move(fuse));
  const Process guest = steward.start_guest(std::move(channel));
  wire::FrameReader inbox(wire::kMaxMessageToGuest);
  std::vector<char> buffer(kMaxOrderPacket);
  std::array<pollfd, 2> waits{
      {{.fd = guest.pidfd(), .events = POLLIN}, {.fd = orders.get(), .events = POLLIN}}};
  while (retry([&] { return ::poll(waits.data(), waits.size(), -1); }) > 0 && waits[0].revents == 0) {
    inbox.feed({buffer.data(), read_some(orders.get(), buffer, "an order")});
    while (const auto order = inbox.next()) {
      wire::VmObeyed obeyed;
      try {
        steward.obey(*order);
      } catch (const Error& error) {
        obeyed.problem = error.what();
      }
      std::string answer;
      wire::append_message(answer, obeyed);
      write_all(orders.get(), answer, "an answer");
    }
  }
  ::_exit(0);
}

}  // namespace cubby::guest
