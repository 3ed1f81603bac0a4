// Running a service's init scripts.
#pragma once

#include "blueprint/blueprint.hpp"
#include "engine/environments/environment.hpp"

namespace cubby::engine {

// A service has failed to start, for a cause that is known.
class StartFailure : public Error {
 public:
  explicit StartFailure(Finding finding)
      : Error(Errc::unavailable, finding.message), finding_(std::make_shared<Finding>(std::move(finding))) {}
  const Finding& finding() const { return *finding_; }

 private:
  std::shared_ptr<const Finding> finding_;
};

// The service must be up. It throws a StartFailure if the script fails.
Task<> run_init(Environment& environment, Member& member, blueprint::Init init);

// How many TCP connections have been begun in the sandbox, to itself too. Empty if that cannot be read.
Task<std::string> count_connections(SandboxPtr sandbox);

// After a crash, which is how a fork finds it, PostgreSQL opens every file for writing in order to sync it.
// That would copy the whole database into each fork, so it is told to sync the file system instead. One that
// is older than version 14, or refuses, stays as it is.
Task<> make_forks_cheap(Member& database);

}  // namespace cubby::engine
