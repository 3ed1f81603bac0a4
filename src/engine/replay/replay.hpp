// Running things again, to see whether they come out the same.
#pragma once

#include "engine/environments/environments.hpp"
#include "engine/replay/run.hpp"
#include "replay/script.hpp"

namespace cubby::engine {

struct ReplayRequest {
  std::optional<std::string> from;  // by default, where the recording begins
  Ignored ignored;
};

struct Divergence {
  std::string service;  // in an environment
  std::uint64_t step = 0;
  std::vector<std::string> command;
  Discrepancies discrepancies;
  std::string cause;  // the likeliest. These names are in the APIs.
  std::string explanation;
};

struct ReplayReport {
  std::uint64_t steps = 0;
  std::uint64_t matched = 0;
  std::optional<Divergence> divergence;
  // Among them, each step that could not be compared, and why.
  std::vector<std::string> warnings;
};

// Each works on a fork, which has no network and read-only mounts, and is gone afterwards.
Task<ReplayReport> replay_sandbox(Engine& engine, build::Order order, SandboxPtr sandbox,
                                  ReplayRequest request);
Task<ReplayReport> replay_environment(Engine& engine, build::Order order, EnvironmentPtr environment,
                                      ReplayRequest request);

// All that has been recorded up to now.
Task<std::shared_ptr<const replay::Script>> read_recording(sandbox::Vault& vault, SandboxPtr sandbox);

struct RepeatRequest {
  static constexpr std::uint64_t kMaxRuns = 1000;

  NewSandbox sandbox;
  sandbox::Command command;
  std::string input;
  std::uint64_t runs = 2;
  Ignored ignored;
};

struct RepeatReport {
  // Runs that came out alike.
  struct Group {
    std::vector<std::uint64_t> runs;  // from 1
    Run first;
    Discrepancies discrepancies;  // from the first group
  };

  std::vector<Group> groups;
  std::uint64_t ungrouped = 0;  // runs that are like none of those, once there are too many
};

// One run after another, each in a new sandbox.
Task<RepeatReport> repeat(Engine& engine, build::Order order, RepeatRequest request);

}  // namespace cubby::engine
