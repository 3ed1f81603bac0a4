// What every tier builds on: each machine is a process in namespaces of its own, in a cgroup, on overlays,
// and the keeper holds its channel.
#pragma once

#include <algorithm>
#include <thread>

#include "async/workers.hpp"
#include "isolation/container/cgroup.hpp"
#include "isolation/container/diagnosis.hpp"
#include "isolation/container/keeper_client.hpp"
#include "isolation/container/mount_maker.hpp"
#include "isolation/container/syscall_filter.hpp"
#include "isolation/programs.hpp"

namespace cubby::isolation {

// A process in new namespaces, which waits for word on `control`, and exits if that closes.
struct Newborn {
  pid_t pid = 0;
  Process process;
  Fd control;
};

// The order of the members is the order of the set-up.
struct Host {
  Host(HostSettings given, const Surroundings& observed);

  // Sends it `plan`, with `gifts` and then the files by which it joins the cgroup. Blocks.
  Newborn clone(const Cgroup& cgroup, const std::string& plan, std::vector<Fd> gifts);
  // The machine outlives the daemon from now on.
  std::shared_ptr<Holding> hold(Holding holding);
  Confinement confinement_for(const MachineSpec& spec) const;
  // When no machine is left. Blocks.
  void close();

  HostSettings settings;
  Surroundings surroundings;
  Fd home;
  CgroupRoots cgroups;
  Inheritance inheritance;
  Identity identity;
  KeeperClient keeper;
  Programs programs;
  MountMaker mounts;
  Capabilities capabilities;
  Workers launchers{std::clamp(std::thread::hardware_concurrency(), 2U, 16U)};
  // For the starts that take long, so that the others do not wait behind them.
  Workers slow_launchers{std::clamp(std::thread::hardware_concurrency() * 2, 4U, 16U)};
  Workers reapers{1, Workers::Urgency::background};
};

// The next message of a process that is starting.
Packet await_packet(int control);

// Removes the cgroups that earlier daemons of that home left, as far as they are empty.
void remove_old_cgroups(int home);

}  // namespace cubby::isolation
