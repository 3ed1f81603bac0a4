// Saving, restoring and forking an environment: all of its services and mocks, or none.
#pragma once

#include "async/bridge.hpp"
#include "engine/environments/environments.hpp"

namespace cubby::engine {

using store::EnvironmentCheckpoint;

// Of the state in which an environment was when it had been created, or forked.
constexpr const char* kFirstLabel = "start";

// A checkpoint that can be used for as long as this lives.
struct Instant {
  EnvironmentCheckpoint checkpoint;
  std::map<std::string, sandbox::Moment> moments;  // by service
  store::Pin mocks;
};

// These need the environment's turn, and store nothing of its own. Every service stands still for the first.
Task<Instant> capture(Environments& all, EnvironmentPtr environment, bool with_memory, bool is_explicit);
Task<EnvironmentCheckpoint> origin_of(EnvironmentPtr environment);
// By label, or by a prefix of its id.
Task<Instant> find_instant(Environments& all, EnvironmentPtr environment, std::string reference);

// Oldest first. A fork has those that led to it.
Task<std::vector<EnvironmentCheckpoint>> history_of(Environments& all, EnvironmentPtr environment);
Task<EnvironmentCheckpoint> make_checkpoint(Environments& all, EnvironmentPtr environment, std::string label,
                                            bool with_memory);

struct Restored {
  EnvironmentCheckpoint left;  // has all that was there before
  EnvironmentCheckpoint target;
  std::vector<std::string> warnings;
};
// Returns when every service is healthy again, or has had its time.
Task<Restored> restore(Environments& all, EnvironmentPtr environment, std::string reference);
// For one that a daemon died in.
Task<> finish_restore(Environments& all, EnvironmentPtr environment);

struct ForkRequest {
  std::vector<std::string> names;
  std::optional<std::string> reference;  // by default, the present
  bool with_memory = false;
  std::optional<Millis> ttl;  // by default, as long as the parent's
  std::function<void(const std::string& service, sandbox::Settings&)> adjust;
};
// All of them, healthy, or none.
Task<std::vector<EnvironmentPtr>> fork_environment(Environments& all, build::Order order,
                                                   EnvironmentPtr parent, ForkRequest request);

struct EnvironmentDiff {
  std::string from = kFirstLabel;
  std::optional<std::string> to;  // by default, the present
  // Turns one difference into output: a file's path, or that of a mock's object. It may run on another
  // thread.
  std::function<std::string(const std::string& service, snapshot::Change, const std::string& path)> format;
};
Task<> write_diff(Environments& all, EnvironmentPtr environment, EnvironmentDiff request, Download download);

}  // namespace cubby::engine
