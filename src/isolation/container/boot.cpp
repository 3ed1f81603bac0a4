#include "isolation/container/boot.hpp"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "base/fs.hpp"
#include "base/home.hpp"
#include "base/process.hpp"
#include "isolation/container/boot_steps.hpp"
#include "isolation/container/keeper_protocol.hpp"
#include "isolation/container/mounts.hpp"
#include "isolation/gvisor/warden.hpp"
#include "isolation/microvm/warden.hpp"
#include "wire/guest_protocol.hpp"
#include "wire/isolate_protocol.hpp"

namespace cubby::isolation {
namespace {

constexpr const char* kGuest = "cubby/cubby-guest";
constexpr const char* kClient = "cubby/bin/cubby";
constexpr const char* kIsolate = "cubby/v8";

constexpr std::array kMaskedInProc{"acpi", "asound",        "interrupts",  "kcore", "key-users",
                                   "keys", "latency_stats", "sched_debug", "scsi",  "timer_list"};
constexpr std::array kReadOnlyInProc{"bus", "fs", "irq", "sys", "sysrq-trigger"};
constexpr std::array kMaskedInSys{"firmware", "devices/virtual/powercap"};

void build_dev(int mounts, const BootPlan& plan) {
  const Fd dev = mount_dev(mounts);
  MountOptions terminals{{"ptmxmode", "666"}, {"mode", "620"}, {"max", "256"}};
  if (plan.has_groups) terminals.emplace_back("gid", "5");
  mount_new(dev.get(), "pts", "devpts", terminals, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
  mount_new(dev.get(), "shm", "tmpfs", {{"mode", "1777"}, {"size", plan.shm_size}}, kPlain);
  for (const auto& [name, target] : {std::pair{"ptmx", "pts/ptmx"},
                                     {"fd", "/proc/self/fd"},
                                     {"stdin", "/proc/self/fd/0"},
                                     {"stdout", "/proc/self/fd/1"},
                                     {"stderr", "/proc/self/fd/2"}}) {
    check(::symlinkat(target, dev.get(), name), "create /dev/{}", name);
  }
}

// Covers each that exists with /dev/null, or with an empty directory.
void mask(int mounts, int dir, std::span<const char* const> names) {
  for (const char* name : names) {
    if (const auto status = stat_at(dir, name)) {
      attach_mount(clone_mount(mounts, S_ISDIR(status->st_mode) ? "empty" : "dev/null").get(), dir, name);
    }
  }
}

// The kernel's own would name the host, and stay the same when a sandbox starts again.
void supply_boot_id(int mounts, int proc) {
  write_file(mounts, "boot_id", read_file(proc, "sys/kernel/random/uuid"), 0444);
  attach_mount(clone_mount(mounts, "boot_id").get(), proc, "sys/kernel/random/boot_id");
}

// Returns ns_last_pid, if the guest is to have it.
Fd build_proc_and_sys(int mounts, const BootPlan& plan) {
  make_dir(mounts, "empty", 0555);
  const Fd proc = mount_new(mounts, "proc", "proc", {}, kInert);
  write_setting(proc.get(), "sys/user/max_user_namespaces", "0");
  write_setting(proc.get(), "sys/net/ipv4/ip_unprivileged_port_start", "0");
  Fd pids = plan.is_deterministic ? open_at(proc.get(), "sys/kernel/ns_last_pid", O_WRONLY) : Fd();
  for (const char* name : kReadOnlyInProc) {
    if (!exists(proc.get(), name)) continue;
    const Fd bind = clone_mount(proc.get(), name);
    restrict_mount(bind.get(), MOUNT_ATTR_RDONLY);
    attach_mount(bind.get(), proc.get(), name);
  }
  supply_boot_id(mounts, proc.get());
  mask(mounts, proc.get(), kMaskedInProc);
  mask(mounts, mount_new(mounts, "sys", "sysfs", {}, kInert | MOUNT_ATTR_RDONLY).get(), kMaskedInSys);
  return pids;
}

Fd enter_stage(const BootPlan& plan, std::span<const Fd> programs) {
  check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private");
  const Fd stage = new_mount("tmpfs", {{"mode", "755"}, {"size", plan.run_size}}, kPlain);
  attach_mount(stage.get(), AT_FDCWD, "/");
  make_dir(stage.get(), "lock", 01777);
  make_dir(stage.get(), kStageSupplied, 0755);
  make_dir(stage.get(), kStageMounts, 0700);
  make_dir(stage.get(), kStageRoot, 0755);
  bind_file(programs[0].get(), stage.get(), kGuest);
  make_dir(stage.get(), dir_name(kClient), 0755);
  bind_file(programs[1].get(), stage.get(), kClient);
  if (plan.has_isolate) {
    make_dir(stage.get(), kIsolate, 0755);
    attach_mount(programs[2].get(), stage.get(), kIsolate);
    attach_mount(programs[3].get(), stage.get(), join_path(kIsolate, wire::kIsolateProgram));
  }

  // The kernel lets us mount proc and sysfs only while the host's are in view.
  const Fd mounts = open_dir(stage.get(), kStageMounts);
  build_dev(mounts.get(), plan);
  Fd pids = build_proc_and_sys(mounts.get(), plan);

  enter_for_good(stage.get());
  return pids;
}

void set_resource_limits(const BootPlan& plan) {
  const auto cap = [](auto resource, rlim_t soft, rlim_t hard) {
    rlimit limit{};
    ::getrlimit(resource, &limit);
    limit = {.rlim_cur = std::min(soft, limit.rlim_max), .rlim_max = std::min(hard, limit.rlim_max)};
    check(::setrlimit(resource, &limit), "set a resource limit");
  };
  cap(RLIMIT_CORE, 0, 0);
  cap(RLIMIT_NOFILE, 65536, 1'048'576);
  cap(RLIMIT_STACK, 8_MiB, RLIM_INFINITY);
  if (plan.max_processes > 0) cap(RLIMIT_NPROC, plan.max_processes, plan.max_processes);
}

// On exec, root's permitted and effective sets become the bounding set. The inheritable and ambient sets were
// emptied on entry to the user namespace.
void bound_capabilities(std::uint64_t kept) {
  for (unsigned capability = 0; capability < 64; ++capability) {
    if ((kept >> capability & 1U) != 0) continue;
    const int result = ::prctl(PR_CAPBSET_DROP, capability);
    if (result < 0 && errno == EINVAL) return;  // past the last that this kernel has
    check(result, "drop capability {}", capability);
  }
}

// Gives `fd` the number that the guest expects.
void hand_to_guest(int fd, int number) {
  check(::dup2(fd, number), "place a descriptor");
  check(::fcntl(number, F_SETFD, 0), "place a descriptor");
}

// Leaves nothing open but /dev/null, the channel, the door, what the plan asks for, and `control`, which
// closes on exec.
void open_channel(const BootPlan& plan, Fd& control, Fd pids) {
  control.reset(
      check(::fcntl(control.get(), F_DUPFD_CLOEXEC, wire::kGuestIsolateFd + 1), "move a descriptor"));
  std::vector kept{wire::kGuestChannelFd, wire::kGuestDoorFd, control.get()};
  if (pids) hand_to_guest(pids.release(), kept.emplace_back(wire::kGuestPidsFd));
  if (plan.has_isolate)
    hand_to_guest(open_dir(AT_FDCWD, kIsolate).release(), kept.emplace_back(wire::kGuestIsolateFd));
  auto [ours, theirs] = make_socket_pair(SOCK_STREAM);
  send_message(control.get(), Booted{}, {theirs.get()});
  hand_to_guest(ours.get(), wire::kGuestChannelFd);
  ours.release();
  theirs.release();
  // The guest cannot do this: the stage may have become /run by the time it runs.
  hand_to_guest(
      listen_unix(AT_FDCWD, join_path(kStageSupplied, base_name(home::kInsideSocket)), SOCK_STREAM).release(),
      wire::kGuestDoorFd);
  close_other_fds(kept);
}

void exec_guest(const BootPlan& plan) {
  reset_signals();
  std::vector<std::string> argv{"cubby-guest"};
  if (!plan.rename_filter.empty()) argv.emplace_back(wire::kHelpsRenames);
  if (plan.is_deterministic) argv.emplace_back(wire::kDeterministic);
  if (plan.has_isolate) argv.emplace_back(wire::kIsolate);
  check(::execve(kGuest, c_strings(argv).data(), c_strings({}).data()),
        "run the guest (CUBBY_HOME must not be on a noexec file system)");
}

void launch(Fd& control) {
  close_other_fds(std::array{control.get()});
  Packet packet = receive_packet(control.get());
  if (is<WardenPlan>(packet)) run_warden(control, std::move(packet));
  if (is<VmPlan>(packet)) run_vm_warden(control, std::move(packet));
  const auto plan = expect<BootPlan>(packet, 2);
  const std::size_t programs = plan.has_isolate ? 4 : 2;

  join_cgroups(std::span(packet.fds).subspan(programs));
  become_sandbox_root(plan.has_groups);
  Fd pids = enter_stage(plan, packet.fds);
  packet.fds.clear();
  open_channel(plan, control, std::move(pids));
  set_resource_limits(plan);
  bound_capabilities(plan.capabilities);
  if (!plan.rename_filter.empty())
    hand_to_guest(load_rename_filter(plan.rename_filter), wire::kGuestRenamesFd);
  load_filter(plan.filter);
  exec_guest(plan);
}

}  // namespace

void boot(int control) {
  Fd socket(control);
  try {
    try {
      launch(socket);
    } catch (const Error& error) {
      send_failure(socket.get(), error);
    }
  } catch (const std::exception&) {
    ::_exit(2);  // the daemon is gone
  }
  ::_exit(1);
}

}  // namespace cubby::isolation
