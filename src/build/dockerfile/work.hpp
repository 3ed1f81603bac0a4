// The instructions that change files. Each becomes a step: a text that covers all that its result depends on
// beside the tree that it starts from, and a way to make that result.
#pragma once

#include "build/dockerfile/stage.hpp"
#include "build/library.hpp"

namespace cubby::build {

// Files to copy or mount from: the build's context, a stage or an image.
struct Origin {
  store::Pin tree;
  std::string top = "/";
  bool is_context = false;

  // These two block. A link is followed, but never out of the origin.
  store::Entry root(const store::ObjectSource& objects) const;
  // Covers the file and all beneath it, but for times.
  static std::string digest_of(const store::ObjectSource& objects, const store::Entry& entry);
};

struct Workplace {
  Library& library;
  Order order;
  sandbox::Settings settings;  // of a step's sandbox
  const Stage& stage;
  store::Pin tree;
  store::Pin near;  // the last tree that was mounted
  // By what --from says; empty for the context.
  std::map<std::string, Origin> origins;
};

struct Work {
  std::vector<std::string> facts;
  std::function<Task<store::Pin>()> make;
};

// Both refer to `place`, which must outlive the work.
Task<Work> plan_copy(Workplace& place, const Instruction& instruction);
Task<Work> plan_run(Workplace& place, const Instruction& instruction);
Work plan_directory(Workplace& place);

// The settings of a RUN's --mount.
std::map<std::string, std::string> parse_mount(std::string_view text);

}  // namespace cubby::build
