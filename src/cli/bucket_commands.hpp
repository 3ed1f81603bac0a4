#pragma once

#include "cli/commands.hpp"

namespace cubby::cli {

// remote, push, pull and fleet.
std::vector<Command> bucket_commands();

}  // namespace cubby::cli
