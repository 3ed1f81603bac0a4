// An environment: services that reach each other by name, and are saved, restored and forked as one.
//
// Each service is a sandbox called ENVIRONMENT/SERVICE, or a mock that the daemon serves. What concerns one
// sandbox alone is in that sandbox's settings, and the rest is in the plan here.
#pragma once

#include "engine/engine.hpp"
#include "mock/options.hpp"

namespace cubby::engine {

class MockService;

// A cause of trouble. This and the two plans are stored, so fields are only added at the end.
struct Finding {
  std::string service;
  std::string cause;  // these names are in the APIs
  std::string message;
  std::vector<std::string> evidence;
  std::string fix;
  static auto fields(auto& m) { return std::tie(m.service, m.cause, m.message, m.evidence, m.fix); }
};

struct ServicePlan {
  struct Share {
    std::string digest;
    std::uint64_t expiry_ms = 0;
    static auto fields(auto& m) { return std::tie(m.digest, m.expiry_ms); }
  };

  std::string name;
  std::string image;
  std::uint16_t port = 0;
  bool is_exposed = false;
  std::vector<std::string> depends_on;
  std::vector<std::string> inferred;
  std::vector<std::string> health_command;
  std::string health_path;
  std::uint64_t health_timeout_ms = 0;
  bool is_postgres = false;
  std::vector<std::string> init_jobs;
  bool is_from_cache = false;
  std::uint64_t memory = 0;  // what it was last seen to use, or the size of a mock's document

  // Only a mock has these. Its id stands in its URLs as a sandbox's does.
  std::string mock_id;
  mock::Options options;
  std::vector<std::string> hosts;
  std::vector<Share> shares;

  bool is_mock() const { return !mock_id.empty(); }
  static auto fields(auto& m) {
    return std::tie(m.name, m.image, m.port, m.is_exposed, m.depends_on, m.inferred, m.health_command,
                    m.health_path, m.health_timeout_ms, m.is_postgres, m.init_jobs, m.is_from_cache, m.memory,
                    m.mock_id, m.options, m.hosts, m.shares);
  }
};

struct Plan {
  std::string blueprint;  // its name
  std::string parent;     // the name of the one that it was forked from
  std::string project;    // the id of the `cubby mcp` that made it
  std::uint64_t ttl_ms = 0;
  std::string head;  // the checkpoint that it has gone on from
  // While this names a checkpoint, some services may be at that and some not. Whoever finds it so goes on.
  std::string restoring;
  std::vector<Finding> failure;  // why it did not start, if so
  static auto fields(auto& m) {
    return std::tie(m.blueprint, m.parent, m.project, m.ttl_ms, m.head, m.restoring, m.failure);
  }
};

struct Member {
  ServicePlan plan;
  SandboxPtr sandbox;  // null for a mock, and for a service that has not been started
  std::shared_ptr<MockService> mock;
  std::string healthy_job;  // the run of its command that last passed its check
  bool is_prepared = true;  // it has been healthy, and has had its init
  bool was_called_early = false;
  // Of the callers that wait for its health, so that only one checks it at a time.
  std::shared_ptr<Turnstile> callers = std::make_shared<Turnstile>();
};

struct Environment {
  store::EnvironmentRecord record;
  Plan plan;
  std::vector<Member> members;  // each after those that it depends on. None is ever added or removed.
  store::Pin documents;
  store::Pin mocks;

  bool is_whole = false;  // it is in the catalog
  // Why whatever waits on it is to give up: it is being removed, or a service has failed to start.
  std::string interruption;
  // Its services are being put in place, and calls between them wait.
  bool is_settling = false;
  std::uint64_t restores = 0;
  Turnstile turns;  // of the operations on the whole
  Condition changed;

  const char* state() const;
  std::optional<WallTime> expiry() const;
  std::string sandbox_name(const Member& member) const { return record.name + "/" + member.plan.name; }
  gateway::Peers peers_of(const Member& member) const;
  // By name, or by a host that it stands in for. The first gives null if there is none, and the second
  // throws.
  Member* find(const std::string& name);
  Member& get(const std::string& name);
  void interrupt(const std::string& reason);
  void check_uninterrupted() const;
  // Throws unless it has started, and is still there.
  void check_usable() const;
  // The same, and unless a restore has been left half done. It needs the turn.
  void check_whole() const;
};

using EnvironmentPtr = std::shared_ptr<Environment>;

}  // namespace cubby::engine
