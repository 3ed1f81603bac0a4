// A blueprint in an agent's sandbox. All that it refers to is read from there, so it reaches nothing of the
// host's, and that sandbox's rules, limits and tier are the most that its services can have.
#pragma once

#include "api/mcp/tools.hpp"
#include "blueprint/read.hpp"
#include "engine/environments/creation.hpp"

namespace cubby::api::mcp {

struct ProjectBlueprint {
  engine::SandboxPtr sandbox;
  std::string file;
  blueprint::Reading reading;  // what asks for too much is among its errors
};

// The one that the arguments `file` and `sandbox` name.
Task<ProjectBlueprint> read_project_blueprint(Use& use);
// Builds and installs what the service needs, and pulls nothing.
Task<engine::Materials> bring_materials(Use& use, build::Order order, const ProjectBlueprint& source,
                                        const blueprint::Service& service);

}  // namespace cubby::api::mcp
