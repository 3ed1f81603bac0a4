// Running one command of a build or an install, in a sandbox of its own.
#pragma once

#include "build/library.hpp"

namespace cubby::build {

struct StepRun {
  sandbox::Settings settings;
  store::Pin tree;
  store::Pin near;  // a tree much like it that has layers
  sandbox::Command command;
};

struct StepResult {
  store::Pin tree;
  std::map<std::string, store::Entry> directories_in_run;
};

// Its output goes to the feed. It throws unless the command succeeds, and names what the gateway refused.
Task<StepResult> run_step(Library& library, Order order, StepRun run);

}  // namespace cubby::build
