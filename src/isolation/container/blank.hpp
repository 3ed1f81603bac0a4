// Blanks: guests that are booted and confined ahead of time, and belong to no sandbox yet.
#pragma once

#include <mutex>
#include <string>

#include "isolation/container/host.hpp"

namespace cubby::isolation {

// Destroying one blocks: its guest exits when the channel closes, and then the cgroup can go.
struct Blank {
  Cgroup cgroup;
  Limits limits;
  pid_t pid = 0;
  Process guest;
  Fd channel;
  Exits exits;
};

// Files in memory count against the sandbox's limit but belong to no process, so they must not be able to
// fill it.
struct ScratchSizes {
  explicit ScratchSizes(const Limits& limits);
  std::string run;
  std::string shm;
};

// Any thread may call it.
class BlankMaker {
 public:
  // Gives the mounts that BootPlan needs for an isolate.
  using IsolateMounts = std::function<std::vector<Fd>()>;
  BlankMaker(Host& host, Limits defaults, IsolateMounts isolate);

  // Blocks.
  Blank make(Confinement confinement, bool is_deterministic = false);
  // Takes the cgroup of a sandbox that has ended, and still has a blank's limits. Using one again saves a
  // tenth of what a short command's sandbox costs. Blocks.
  void recycle(Cgroup cgroup);
  void remove_spare_cgroups();

 private:
  BootPlan plan(Confinement confinement, bool is_deterministic) const;
  Cgroup take_cgroup();

  Host& host_;
  Limits defaults_;
  IsolateMounts isolate_;

  std::string rename_filter_;
  std::mutex mutex_;
  std::vector<Cgroup> spare_cgroups_;
};

}  // namespace cubby::isolation
