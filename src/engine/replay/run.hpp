// One run of a command, and how it differs from another.
#pragma once

#include "engine/engine.hpp"

namespace cubby::engine {

struct Run {
  replay::Outcome outcome;
  std::string out;  // as much as a transcript keeps
  std::string err;
  std::optional<store::Pin> files;
};

// Runs beside its owner, who must await `finish`.
class Runner {
 public:
  using Feed = std::function<Task<>(sandbox::Job&)>;

  explicit Runner(SandboxPtr sandbox) : sandbox_(std::move(sandbox)) {}
  Task<> start(sandbox::Command command, Feed feed);
  const std::shared_ptr<sandbox::Job>& job() const { return job_; }
  void kill() const;
  // It has no files yet.
  Task<Run> finish();

 private:
  Task<> listen(std::unique_ptr<sandbox::OutputReader> output);

  SandboxPtr sandbox_;
  std::shared_ptr<sandbox::Job> job_;
  Feed feed_;
  replay::Transcript transcript_;
  TaskGroup tasks_;
};

struct Discrepancy {
  std::string aspect;  // status, stdout, stderr, file or request. These names are in the APIs.
  std::string path;
  std::uint64_t line = 0;  // if the next two are lines; otherwise they are descriptions
  std::string expected;
  std::string found;
};

struct Discrepancies {
  std::vector<Discrepancy> listed;
  std::uint64_t more_files = 0;
};

// What a user does not want compared.
struct Ignored {
  std::vector<std::string> paths;  // normal, each with all beneath it
  bool output = false;
};

struct Scope {
  std::string top = "/";  // of the files that count
  Ignored ignored;
};

// Files are compared if both have them: by kind, permissions and contents, and not by time.
Task<Discrepancies> compare(sandbox::Vault& vault, image::Ground ground, const Run& expected,
                            const Run& found, Scope scope);

}  // namespace cubby::engine
