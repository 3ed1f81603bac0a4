// What the client knows of the isolation tiers: how to try one, and how to choose.
#pragma once

#include "cli/commands.hpp"
#include "cli/output.hpp"

namespace cubby::cli {

// Throws the daemon's reason, if it has one under that member of the tier.
void require_tier(const Json& daemon, const std::string& tier, const char* member = "problem");
// Runs a command on it. Says what it saw, or throws the cause and the way out.
std::string try_tier(const Json& daemon, const std::string& tier);
bool is_emulated(const Json& daemon, const std::string& tier);

// `creating` has the options of `create`.
Command choose_command(const std::vector<Option>& creating);

}  // namespace cubby::cli
