// What an environment's services have written, and its mocks have been asked, as one log.
#pragma once

#include "engine/environments/environment.hpp"

namespace cubby::engine {

struct LogLine {
  WallTime time;
  std::string service;
  std::string text;
};

// It wakes nothing.
class LogReader {
 public:
  // With no `services`, it reads all. If it `follows`, it leaves a line that has no end yet for the next
  // call.
  LogReader(const sandbox::Context& context, EnvironmentPtr environment, std::vector<std::string> services,
            bool follows);

  // What has come since the last call, by time. Of each run it reads the last mebibyte at most.
  Task<std::vector<LogLine>> next();

 private:
  Task<> read_jobs(Member& member, std::vector<LogLine>& lines);

  const sandbox::Context& context_;
  EnvironmentPtr environment_;
  std::vector<std::string> services_;
  bool follows_;
  std::map<std::string, std::uint64_t> read_to_;  // an offset by job, or a request's number by mock
};

// The runs of a service's command and its init scripts, oldest first: the last few.
Task<std::vector<store::JobRecord>> runs_of(const Member& member);
// The end of a job's output.
Task<std::vector<std::string>> last_lines(SandboxPtr sandbox, std::shared_ptr<sandbox::Job> job);

}  // namespace cubby::engine
