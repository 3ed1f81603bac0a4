// The two ways in which a template comes to be.
#pragma once

#include "engine/engine.hpp"

namespace cubby::engine {

struct TemplateBuild {
  Template base;
  std::vector<build::TemplateStep> steps;
  sandbox::Settings surroundings;  // the limits, which the template keeps, and the network of the steps
  std::string name;
  std::vector<std::string> tags{kDefaultTag};
  std::string build = new_build_id();
  // If both are empty, those of the base.
  std::string start;
  std::string ready;
};

// A sandbox must start from the result before that gets its name. `step` counts those that have begun, and
// the start as one more.
Task<> build_template(Engine& engine, build::Order order, TemplateBuild request, std::size_t& step);

// Of the sandbox as it is. `made` has the record's name, start and ready.
Task<> snapshot_as_template(Engine& engine, SandboxPtr sandbox, Template made, std::string tag,
                            sandbox::WithMemory memory);

}  // namespace cubby::engine
