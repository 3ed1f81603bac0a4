#include "isolation/container/memory.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "isolation/container/boot_steps.hpp"
#include "isolation/container/container.hpp"
#include "isolation/container/criu.hpp"
#include "isolation/container/errands.hpp"
#include "isolation/container/netlink.hpp"
#include "isolation/container/network.hpp"
#include "isolation/container/process_image.hpp"
#include "isolation/container/staging.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::isolation {
namespace {

using Option = Criu::Option;

// In the image: the inode of the guest's end of the channel.
constexpr const char* kChannel = "channel";
constexpr const char* kProcesses = "pstree.img";
constexpr const char* kFiles = "files.img";
// It runs in the sandbox's cgroup, and has a helper for each session that it rebuilds.
constexpr std::uint64_t kCriusTasks = 64;
constexpr std::uint64_t kMostTasks = 1U << 22U;
constexpr std::array kPrograms{"/run/cubby/cubby-guest", "/run/cubby/bin/cubby"};

// A mount's name in the image.
std::string key_of(const std::string& target) {
  return fingerprint(target);
}

// An overlay's file handles cannot be opened, so CRIU searches for what inotify is watching, in this order.
// It cannot start at the root.
std::vector<std::string> watchable_places(pid_t guest) {
  std::vector<std::string> places{"/usr/share/zoneinfo", "/etc", "/run", "/tmp", "/workspace"};
  for (const std::string& name : list_dir(open_dir(AT_FDCWD, fmt::format("/proc/{}/root", guest)).get())) {
    if (name != "proc" && name != "sys" && name != "usr" && std::ranges::count(places, "/" + name) == 0)
      places.push_back("/" + name);
  }
  places.emplace_back("/usr");
  return places;
}

class Dump final : public Freeze {
 public:
  Criu criu;
};

// CRIU would save such a process, and then fail to restore it.
void refuse_programs_in_memory(pid_t guest) {
  const Fd proc = open_dir(AT_FDCWD, fmt::format("/proc/{}/root/proc", guest));
  for (const std::string& pid : list_dir(proc.get())) {
    std::array<char, 256> program{};
    if (::readlinkat(proc.get(), (pid + "/exe").c_str(), program.data(), program.size() - 1) > 0 &&
        std::string_view(program.data()).starts_with("/memfd:")) {
      fail(Errc::unsupported, "process {} runs a program that is only in memory", pid);
    }
  }
}

std::vector<std::string> prelude_for(const Host& host, const Cgroup& cgroup, std::size_t mounts) {
  std::vector<std::string> prelude{sibling_program("cubby-keeper"), kPrepareRestore, std::to_string(mounts)};
  for (const std::string& directory : cgroup.directories())
    prelude.push_back(directory + (host.cgroups.unified ? "/cgroup.procs" : "/tasks"));
  prelude.emplace_back("--");
  return prelude;
}

// The settings that boot gives a container's namespaces, and CRIU does not.
Exits prepare_namespaces(pid_t pid, const Process& guest) {
  const Process errand = spawn({sibling_program("cubby-keeper"), kForbidNamespaces, std::to_string(pid)});
  Rollback reap{[&] { errand.reap(); }};
  in_network_of(guest, [] { write_setting(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"); });
  Exits exits = lay_out_network(guest);
  reap.dismiss();
  if (errand.reap() != 0) fail(Errc::internal, "cannot forbid user namespaces in a restored sandbox");
  return exits;
}

// The next dump finds the channel only if it is of the sandbox's own network, which CRIU has just made.
Fd renew_channel(const Process& guest, int old) {
  auto [ours, theirs] = in_network_of(guest, [] { return make_socket_pair(SOCK_STREAM); });
  send_packet(old, std::string(1, '\0'), std::array{theirs.get()});
  return std::move(ours);
}

}  // namespace

Saving save_container(const Holding& holding, const MachineSpec& spec, int directory) {
  const auto pid = static_cast<pid_t>(holding.facts.pid);
  refuse_programs_in_memory(pid);
  const Fd channel = open_at(AT_FDCWD, fmt::format("/proc/{}/fd/{}", pid, wire::kGuestChannelFd), O_PATH);
  const std::string inode = std::to_string(stat_fd(channel.get()).st_ino);
  write_file(directory, kChannel, inode);

  Criu::Options options;
  options.set(Option::images_dir_fd, static_cast<unsigned>(directory))
      .set(Option::pid, holding.facts.pid)
      .set(Option::leave_running)
      .set(Option::tcp_skip_in_flight)
      .set(Option::ghost_limit, 1_GiB)
      .set(Option::force_irmap)
      .add(Option::external, fmt::format("unix[{}]", inode));
  for (const std::string& place : watchable_places(pid)) options.add(Option::irmap_scan_paths, place);
  std::vector<std::string> targets(kPrograms.begin(), kPrograms.end());
  for (const char* device : kDevices) targets.push_back(join_path("/dev", device));
  for (const image::Part& part : std::span(spec.image()->parts).subspan(1)) targets.push_back(part.target);
  for (const Mount& mount : spec.mounts) targets.push_back(mount.guest);
  for (const std::string& target : targets)
    options.add(Option::external, fmt::format("mnt[{}]:{}", target, key_of(target)));

  auto dump = std::make_unique<Dump>();
  dump->criu.begin(Criu::Work::dump, std::move(options));
  dump->criu.run_until("post-dump");
  write_file(directory, kProcesses, rehome_orphans(read_file(directory, kProcesses)));
  std::vector<std::string> shared;
  shared.reserve(spec.mounts.size());
  for (const Mount& mount : spec.mounts) shared.push_back(mount.guest);
  if (!shared.empty())
    write_file(directory, kFiles, allow_changes(read_file(directory, kFiles, 1_GiB), shared));
  return {.needs = {.runtime = "criu " + Criu::version(),
                    .programs = holding.facts.programs,
                    .cpu = describe_cpu()},
          .freeze = std::move(dump)};
}

std::unique_ptr<Machine> restore_container(Host& host, const MachineSpec& spec) {
  if (!spec.memory) fail(Errc::internal, "there is no memory to restore");
  const SavedMemory& memory = *spec.memory;
  std::vector<PendingMount> mounts = host.mounts.make(spec).mounts;
  {
    // They are in no checkpoint.
    const Visit as_its_root(Process::open(::getpid()), host.identity.ids.first);
    make_mount_points(mounts);
  }
  for (std::size_t at = 0; Fd & program : host.programs.mounts(memory.needs.programs))
    mounts.push_back({.target = kPrograms.at(at++), .mount = std::move(program)});
  Cgroup cgroup = Cgroup::create(host.cgroups, random_id());
  Limits with_criu = spec.limits;
  if (with_criu.pids) with_criu.pids = std::min(*with_criu.pids + kCriusTasks, kMostTasks);
  cgroup.set_limits(host.cgroups, {}, with_criu);
  const Fd images = open_dir(AT_FDCWD, memory.directory);
  const Fd work = open_dir(AT_FDCWD, spec.directory);
  auto [first_channel, theirs] = make_socket_pair(SOCK_STREAM);
  set_nonblocking(theirs.get());

  Criu::Options options;
  options.set(Option::images_dir_fd, static_cast<unsigned>(images.get()))
      .set(Option::work_dir_fd, static_cast<unsigned>(work.get()))
      .set(Option::rst_sibling)
      .add(Option::root, restore_place(0))
      .inherit(fmt::format("socket:[{}]", read_file(images.get(), kChannel)), Criu::kFirstFd);
  std::vector fds{theirs.get()};
  for (std::size_t at = 0; at < mounts.size(); ++at) {
    fds.push_back(mounts[at].mount.get());
    if (at > 0)
      options.add(Option::external, fmt::format("mnt[{}]:{}", key_of(mounts[at].target), restore_place(at)));
  }
  for (const char* name : kDevices) {
    const std::string device = join_path("/dev", name);
    options.add(Option::external, fmt::format("mnt[{}]:{}", key_of(device), device));
  }

  Process guest;
  Rollback end_guest{[&] {
    guest.signal(SIGKILL);
    siginfo_t unused{};
    if (guest) ::waitid(P_PIDFD, static_cast<id_t>(guest.pidfd()), &unused, WEXITED);
  }};
  Criu criu(prelude_for(host, cgroup, mounts.size()), fds);
  theirs.reset();
  if (spec.limits.cpus) narrow_cpus(criu.pid(), *spec.limits.cpus);
  criu.begin(Criu::Work::restore, std::move(options));
  const pid_t pid = criu.run_until("setup-namespaces");
  guest = Process::open(pid);
  Exits exits = prepare_namespaces(pid, guest);

  criu.run_until("post-restore");
  auto holding = host.hold({.facts = {.sandbox = spec.name,
                                      .pid = static_cast<std::uint32_t>(pid),
                                      .cgroups = cgroup.directories(),
                                      .programs = memory.needs.programs},
                            .channel = renew_channel(guest, first_channel.get()),
                            .guest = Process(duplicate(guest.pidfd()))});
  {
    const Visit visit(guest, host.identity.ids.first);
    set_hostname(spec);
    supply_files(open_without_symlinks(AT_FDCWD, image::kSuppliedDir, O_PATH).get(), spec,
                 kNameServer.address);
  }
  criu.run_until("pre-resume");
  cgroup.set_limits(host.cgroups, with_criu, spec.limits);
  memory.before_resuming();
  criu.finish();
  end_guest.dismiss();
  return std::make_unique<Container>(host, std::move(holding), std::move(cgroup), std::move(exits));
}

}  // namespace cubby::isolation
