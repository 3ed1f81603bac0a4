#include "isolation/container/blank.hpp"

#include <linux/capability.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/units.hpp"
#include "isolation/container/network.hpp"

namespace cubby::isolation {

ScratchSizes::ScratchSizes(const Limits& limits)
    : run(limits.memory ? std::to_string(*limits.memory / 8) : "10%"),
      shm(limits.memory ? std::to_string(*limits.memory / 2) : "25%") {}

BlankMaker::BlankMaker(Host& host, Limits defaults, IsolateMounts isolate)
    : host_(host),
      defaults_(defaults),
      isolate_(std::move(isolate)),
      rename_filter_(host.identity.rootless ? compile_rename_filter() : "") {
  // A CPU limit also narrows the set of CPUs, which is for the claim to do.
  defaults_.cpus.reset();
}

BootPlan BlankMaker::plan(Confinement confinement, bool is_deterministic) const {
  const ScratchSizes sizes(defaults_);
  return {.filter = syscall_filter(confinement),
          // The guest keeps these to itself. No process can trace one that has a capability which it lacks.
          .capabilities = kept_capabilities(confinement) | std::uint64_t{1} << CAP_WAKE_ALARM |
                          (host_.identity.rootless || is_deterministic ? 1U << CAP_SYS_PTRACE : 0) |
                          (is_deterministic ? 1U << CAP_SYS_ADMIN : 0),
          .has_groups = host_.identity.ids.count > 1,
          // The rlimit counts each user apart, so it only blunts a fork bomb.
          .max_processes = host_.cgroups.directories.contains("pids") ? 0 : defaults_.pids.value_or(0),
          .run_size = sizes.run,
          .shm_size = sizes.shm,
          .rename_filter = rename_filter_,
          .is_deterministic = is_deterministic,
          .has_isolate = isolate_ != nullptr};
}

void BlankMaker::recycle(Cgroup cgroup) {
  constexpr std::size_t kMaxSpare = 8;
  // The next sandbox may ask for the smallest limit, and must not find it used up by this one's cached files.
  if (cgroup.memory_in_use() > 4_MiB) return;
  const std::scoped_lock lock(mutex_);
  if (spare_cgroups_.size() < kMaxSpare) spare_cgroups_.push_back(std::move(cgroup));
}

void BlankMaker::remove_spare_cgroups() {
  const std::scoped_lock lock(mutex_);
  spare_cgroups_.clear();
}

Cgroup BlankMaker::take_cgroup() {
  if (const std::scoped_lock lock(mutex_); !spare_cgroups_.empty()) {
    Cgroup cgroup = std::move(spare_cgroups_.back());
    spare_cgroups_.pop_back();
    return cgroup;
  }
  Cgroup cgroup = Cgroup::create(host_.cgroups, random_id());
  cgroup.set_limits(host_.cgroups, {}, defaults_);
  return cgroup;
}

Blank BlankMaker::make(Confinement confinement, bool is_deterministic) {
  Blank blank{.cgroup = take_cgroup(), .limits = defaults_};
  std::vector<Fd> programs = host_.programs.mounts(host_.programs.build());
  if (isolate_) std::ranges::move(isolate_(), std::back_inserter(programs));
  Newborn newborn =
      host_.clone(blank.cgroup, packet_of(plan(confinement, is_deterministic)), std::move(programs));
  blank.pid = newborn.pid;
  blank.guest = std::move(newborn.process);
  const Fd control = std::move(newborn.control);
  Rollback kill{[&] { blank.guest.signal(SIGKILL); }};
  // While it boots. If it has died of that, its own error says more.
  std::exception_ptr failure;
  try {
    blank.exits = lay_out_network(blank.guest);
  } catch (const Error&) {
    failure = std::current_exception();
  }

  Packet booted = await_packet(control.get());
  expect<Booted>(booted, 1);
  if (const Packet last = await_packet(control.get()); !last.data.empty()) expect<Booted>(last);
  if (failure) std::rethrow_exception(failure);
  blank.channel = std::move(booted.fds[0]);
  kill.dismiss();
  return blank;
}

}  // namespace cubby::isolation
