// What saved memory holds besides the runtime's image: a note, and the output so far of each running job.
#pragma once

#include "sandbox/context.hpp"
#include "sandbox/settings.hpp"

namespace cubby::sandbox {

// A stored format.
struct MemoryNote {
  static constexpr const char* kFile = "cubby-note";

  bool has_image = false;  // without one it had no process, and a new machine does as well
  std::string isolation;
  isolation::Needs needs;
  std::string ground;               // its fingerprint
  std::vector<std::string> mounts;  // their paths in the sandbox
  std::string names;                // that its gate had made addresses up for
  std::vector<std::string> jobs;

  static auto fields(auto& m) {
    return std::tie(m.has_image, m.isolation, m.needs, m.ground, m.mounts, m.names, m.jobs);
  }

  static std::string log_of(const std::string& job) { return "./cubby-output-" + job; }
  static std::vector<std::string> mounts_of(const Settings& settings);
};

// Throws, with the reason, unless a sandbox with those settings could go on from that memory here. Blocks.
MemoryNote read_usable_note(const Context& context, const Settings& settings, const store::Hash& memory);
// The same on a worker. `remedy` says how to do with the files alone.
Task<> check_memory(const Context& context, Settings settings, store::Hash memory, std::string remedy);

}  // namespace cubby::sandbox
