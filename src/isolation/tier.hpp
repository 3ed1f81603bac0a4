// The one interface to every kind of isolation. A tier turns a sandbox's directory into a running machine
// with a guest in it; all else goes over the guest's channel, and is the same for every tier.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "async/stream.hpp"
#include "async/task.hpp"
#include "base/error.hpp"
#include "base/inet.hpp"
#include "image/image.hpp"
#include "image/root_builder.hpp"
#include "isolation/kind.hpp"
#include "isolation/limits.hpp"
#include "tree/change_finder.hpp"
#include "tree/mounted_root.hpp"

namespace cubby::isolation {

// Files beneath image::kSuppliedDir, by their paths.
using Supplies = std::map<std::string, std::shared_ptr<const std::string>>;

// Where all of a machine's lookups and connections arrive. The local address of one that is accepted is the
// address that it was meant for.
struct Exits {
  Fd queries;
  Fd listener;
  std::string problem;  // why there are none, and the way out
};

// What saved memory needs of the host that restores it. A stored format.
struct Needs {
  std::string runtime;   // the name and build of the program that saved it
  std::string programs;  // the build of the guest
  std::string cpu;       // its architecture, and then its features
  static auto fields(auto& m) { return std::tie(m.runtime, m.programs, m.cpu); }
};

struct SavedMemory {
  std::string directory;
  Needs needs;
  // Is called, on a worker, when the machine would outlive the daemon and its processes have yet to go on.
  std::function<void()> before_resuming;
};

struct MachineSpec {
  Kind isolation = Kind::container;
  std::string name;                 // by which a later daemon finds the machine
  std::string directory;            // holds all that it has written. The tier creates it.
  std::vector<std::string> layers;  // of a checkpoint, from the top down, between that and the image
  std::string hostname;
  std::string machine_id;
  std::function<std::shared_ptr<const image::Image>()> image;  // may block
  std::vector<Mount> mounts;
  Supplies supplies;
  Limits limits;
  // Its files need not outlive a crash of the host.
  bool disposable = false;
  // With that, it goes on from where that was saved, on the files of that instant.
  std::optional<SavedMemory> memory;
  // Its guest gets the means to trace jobs.
  bool is_deterministic = false;
  std::string kernel;  // of a microVM, if not the usual one
};

struct Usage {
  std::uint64_t cpu_us = 0;  // of its processes, and of those that they have waited for
  std::uint64_t memory = 0;
  std::uint64_t cache = 0;  // of files, beyond that
};

// While it lives, a machine's processes stand still.
class Freeze {
 public:
  virtual ~Freeze() = default;
};

struct Saving {
  Needs needs;
  std::unique_ptr<Freeze> freeze;
};

class Machine {
 public:
  virtual ~Machine() = default;

  virtual int channel() const = 0;
  // How many of its processes have been killed for lack of memory.
  virtual std::uint64_t out_of_memory_kills() const = 0;
  // Whether any process but the guest may be running. On a kernel of its own, only the guest knows.
  virtual bool busy() const = 0;
  virtual bool has_ended() const = 0;
  // Call it once.
  virtual Exits open_exits() = 0;
  // A connection to that port, at whichever of its own addresses listens. Null if none does.
  virtual Task<std::unique_ptr<Stream>> dial(std::uint16_t port) const = 0;
  // On its loopback. Not for a machine with a kernel of its own.
  virtual Fd listen_at(std::uint16_t port) const = 0;

  // These block, and any thread may call them.
  // Disk that is held by files that are deleted but still open.
  virtual std::uint64_t deleted_file_bytes() const = 0;
  virtual tree::MountedRoot files(const image::Image& image) const = 0;
  virtual Usage usage() const = 0;
  virtual tree::OpenFiles open_files() const = 0;
  virtual std::unique_ptr<Freeze> freeze() const = 0;
  // Writes its memory into an empty directory. It must not be frozen, and nothing may be on its way to the
  // guest. If this fails, its processes go on.
  virtual Saving save(const MachineSpec& spec, int directory) const = 0;
  // Gives it the names and supplies of that spec.
  virtual void resupply(const MachineSpec& spec) const = 0;
  // Its files have been changed from outside, and it must drop what it has cached of them.
  virtual void refresh() const {}

  // Ends every process at once.
  virtual void kill() = 0;
  // Kills, and returns when the machine's files are free for another to use. The owner must await this.
  virtual Task<> destroy() = 0;
};

struct Capabilities {
  // The limits that cannot be enforced ("memory", "cpus", "pids"), each with the cause and the way out.
  std::map<std::string, std::string> unenforceable;
  std::string cgroups;  // "v1", "v2" or "none"
  bool rootless = false;
  // Why a sandbox has no user but root, if so, and the way out.
  std::string single_id;
  bool disk_quota = false;
  // Writing to a file of a layer that has several names separates them.
  bool splits_links = false;
  // The host sees no process of the sandbox, only a kernel that keeps their files open, and freezes as a
  // whole.
  bool has_own_kernel = false;
  // Its processor is emulated, and only the container around the emulator is a security boundary.
  bool is_emulated = false;
  // The most memory that a sandbox gets without asking, if less than the daemon's default.
  std::optional<std::uint64_t> usual_memory;

  Limits defaults_from(Limits defaults) const {
    if (usual_memory) defaults.memory = std::min(*usual_memory, defaults.memory.value_or(*usual_memory));
    return defaults;
  }

  // Throws if any of these limits cannot be enforced.
  void require(const Limits& limits) const {
    for (const auto& [name, problem] : unenforceable) {
      if (limits.has(name)) fail(Errc::unsupported, "cannot enforce the {} limit: {}", name, problem);
    }
  }
};

class Tier {
 public:
  virtual ~Tier() = default;

  virtual const Capabilities& capabilities() const = 0;
  // Why it can start no machine, or save no memory, and the way out; empty if it can.
  virtual std::string obstacle() const = 0;
  virtual std::string obstacle_to_saving() const = 0;
  // Throws unless memory with those needs can be restored here. Blocks.
  virtual void check(const Needs& needs) const = 0;
  virtual Task<std::unique_ptr<Machine>> start(MachineSpec spec) = 0;
};

// All the tiers, and the files that are the same for each.
class Tiers {
 public:
  virtual ~Tiers() = default;

  virtual Tier& operator[](Kind kind) = 0;
  virtual image::IdRange ids() const = 0;
  // The machines that an earlier daemon left running, by name. They are handed over once.
  virtual std::map<std::string, std::unique_ptr<Machine>> take_survivors() = 0;

  // These block, and any thread may call them.
  virtual tree::MountedRoot mount_image(const image::Image& image) = 0;
  // The files of a sandbox that has no machine. None may start until the result is gone.
  virtual tree::MountedRoot mount_files(const MachineSpec& spec) = 0;
  // Has a part of such files, or of a machine's, drop the names that it has cached and nothing is using.
  virtual void forget_names(int part) = 0;
  // Where the writes to each part of the image go, by the part's target.
  virtual std::map<std::string, std::string> upper_directories(const std::string& directory,
                                                               const image::Image& image) const = 0;

  // After every machine has been destroyed. Leaves no process.
  virtual Task<> shut_down() = 0;
};

struct MicroVmSettings {
  bool emulates = false;
  std::string kernel;  // if not the installer's
};

struct HostSettings {
  std::string home;
  std::size_t blanks = 0;  // how many to keep ready
  Limits defaults;
  MicroVmSettings microvm;
};

// Moves the daemon into new namespaces, so call it before starting any thread. A directory that was opened
// earlier shows the mounts of the old ones.
std::unique_ptr<Tiers> open_tiers(const HostSettings& settings);

}  // namespace cubby::isolation
