#include "isolation/gvisor/gvisor_tier.hpp"

#include <sys/mount.h>
#include <sys/socket.h>

#include <csignal>

#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/units.hpp"
#include "isolation/container/mounts.hpp"
#include "isolation/container/staging.hpp"
#include "isolation/gvisor/bundle.hpp"
#include "isolation/gvisor/gvisor_machine.hpp"
#include "isolation/gvisor/network.hpp"
#include "isolation/gvisor/warden.hpp"

namespace cubby::isolation {
namespace {

Fd open_runsc() {
  const auto path = find_runtime("runsc");
  if (!path) throw Error(Errc::unsupported, how_to_install("runsc"));
  return open_at(AT_FDCWD, *path, O_PATH);
}

// The cgroup holds gVisor's kernel as well, which ends if it cannot have a thread. Its own count of processes
// is the limit.
Limits with_room_for_kernel(Limits limits) {
  constexpr std::uint64_t kMaxPids = 4'194'304;
  if (limits.memory) *limits.memory += 64_MiB;
  if (limits.pids) limits.pids = std::min(*limits.pids * 8 + 256, kMaxPids);
  return limits;
}

}  // namespace

GvisorTier::GvisorTier(Host& host) : host_(host), capabilities_(host.capabilities) {
  capabilities_.has_own_kernel = true;
}

std::string GvisorTier::obstacle() const {
  return find_runtime("runsc") ? "" : how_to_install("runsc");
}

void GvisorTier::check(const Needs& needs) const {
  if (needs.runtime != name_of_runsc(open_runsc().get()))
    fail(Errc::unsupported, "it was saved by another build of runsc, and only that can restore it");
  host_.programs.require(needs.programs);
  require_cpu(needs.cpu);
}

Task<std::unique_ptr<Machine>> GvisorTier::start(MachineSpec spec) {
  co_return co_await host_.slow_launchers.run([&] {
    try {
      return launch(spec);
    } catch (const Error& error) {
      throw with_advice(error, host_.surroundings);
    }
  });
}

std::unique_ptr<Machine> GvisorTier::launch(const MachineSpec& spec) {
  std::vector<Fd> gifts;
  restrict_mount(gifts.emplace_back(clone_mount(open_runsc().get(), "")).get(),
                 MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
  FileSystem files = host_.mounts.make(spec);
  Cgroup cgroup = Cgroup::create(host_.cgroups, random_id());
  cgroup.set_limits(host_.cgroups, {}, with_room_for_kernel(spec.limits));
  const bool is_standard = host_.confinement_for(spec) == Confinement::standard;
  const WardenPlan plan{.has_groups = host_.identity.ids.count > 1,
                        .memory = spec.limits.memory.value_or(0),
                        .filter = is_standard ? "" : compile_privileged_file_filter(),
                        .rename_filter = host_.identity.rootless ? compile_rename_filter() : ""};
  const Newborn warden = host_.clone(cgroup, packet_of(plan), std::move(gifts));
  Rollback kill{[&] {
    warden.process.signal(SIGKILL);
    warden.process.wait_until_ended(std::chrono::seconds(10));
  }};
  expect<Booted>(await_packet(warden.control.get()));

  if (spec.limits.cpus) narrow_cpus(warden.pid, *spec.limits.cpus);
  Exits exits = lay_out_link(warden.process);
  const std::string& programs = spec.memory ? spec.memory->needs.programs : host_.programs.build();
  make_bundle(host_, warden.process, spec, files.mounts, host_.programs.mounts(programs));
  auto [ours, theirs] = make_socket_pair(SOCK_STREAM);
  auto holding = host_.hold({.facts = {.sandbox = spec.name,
                                       .pid = static_cast<std::uint32_t>(warden.pid),
                                       .cgroups = cgroup.directories(),
                                       .programs = programs,
                                       .tier = std::string(to_string(Kind::gvisor))},
                             .channel = std::move(ours),
                             .guest = Process(duplicate(warden.process.pidfd()))});

  std::vector fds{theirs.get()};
  // As a mount of its own, it has no way up to the host's files.
  const Fd image = spec.memory ? clone_mount(AT_FDCWD, spec.memory->directory) : Fd();
  if (spec.memory) {
    restrict_mount(fds.emplace_back(image.get()), MOUNT_ATTR_RDONLY);
    spec.memory->before_resuming();
  }
  send_message(warden.control.get(), Launch{}, fds);
  expect<Done>(await_packet(warden.control.get()));
  kill.dismiss();
  return std::make_unique<GvisorMachine>(host_, std::move(holding), std::move(cgroup), std::move(exits),
                                         Container::Borrowed{.overlays = std::move(files.loan)});
}

}  // namespace cubby::isolation
