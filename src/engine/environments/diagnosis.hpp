// What is wrong with an environment, from what has happened in it. It wakes nothing.
#pragma once

#include "engine/environments/environment.hpp"

namespace cubby::engine {

// For one that failed to start, what was found then.
Task<std::vector<Finding>> diagnose(EnvironmentPtr environment);

}  // namespace cubby::engine
