// Blueprints and environments as the APIs show them.
#pragma once

#include "api/json_output.hpp"
#include "blueprint/read.hpp"
#include "engine/environments/history.hpp"
#include "engine/environments/logs.hpp"

namespace cubby::api {

// Infers what it can from the images that the owner has. It names a database's password, and never shows it.
Json reading_view(const build::Library& library, const std::string& owner, blueprint::Reading reading);
// A line for each, as a compiler gives them.
std::string problems_text(const std::string& file, const std::set<blueprint::Problem>& problems);

Json environment_view(const engine::Environment& environment);
Json environment_checkpoint_view(const engine::Environment& environment,
                                 const engine::EnvironmentCheckpoint& checkpoint);
Json findings_view(const std::vector<engine::Finding>& findings);

}  // namespace cubby::api
