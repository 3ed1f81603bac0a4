#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace cubby::isolation {

struct Limits {
  std::optional<std::uint64_t> memory;
  std::optional<double> cpus;
  std::optional<std::uint64_t> pids;
  std::optional<std::uint64_t> disk;

  bool has(const std::string& name) const {
    return (name == "memory" && memory) || (name == "cpus" && cpus) || (name == "pids" && pids) ||
           (name == "disk" && disk);
  }

  // These limits, with `defaults` where they have none.
  Limits over(const Limits& defaults) const {
    return {.memory = memory ? memory : defaults.memory,
            .cpus = cpus ? cpus : defaults.cpus,
            .pids = pids ? pids : defaults.pids,
            .disk = disk ? disk : defaults.disk};
  }
};

// A file or directory of the host, shared with a sandbox.
struct Mount {
  std::string host;
  std::string guest;
  bool read_only = false;
  bool is_volume = false;  // it is in the home, and its files have the sandbox's own ids
};

}  // namespace cubby::isolation
