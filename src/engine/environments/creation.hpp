// Making an environment from a blueprint.
#pragma once

#include "blueprint/blueprint.hpp"
#include "engine/environments/environments.hpp"

namespace cubby::engine {

// What a service needs that only the holder of the blueprint's folder can bring.
struct Materials {
  std::string image;  // the name under which its `build` was built
  std::string dependencies;
  std::optional<Copy> copy;
  // Its presets and labels, and the limits and tier that it has unless it names its own.
  sandbox::Settings settings;
  std::string problem;  // why they could not be brought
};

struct NewEnvironment {
  std::string name;  // by default the blueprint's
  blueprint::Blueprint blueprint;
  std::map<std::string, Materials> materials;
  std::optional<Millis> ttl;
  std::string project;
  bool uses_cache = true;
  bool may_pull = true;
  std::shared_ptr<const sandbox::Recording> recording;  // for each service
};

// Returns when every service is healthy. If one fails it throws, and the environment stays, stopped, for its
// logs and its diagnosis, until it is removed or made again. After any other failure nothing is left.
Task<EnvironmentPtr> create_environment(Environments& all, build::Order order, NewEnvironment request);

}  // namespace cubby::engine
