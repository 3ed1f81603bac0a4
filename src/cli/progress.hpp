// Shows on stderr how a pull, a build or an install is going.
#pragma once

#include "cli/connection.hpp"
#include "cli/output.hpp"

namespace cubby::cli {

// The header with which to ask for that.
constexpr std::string_view kAcceptsProgress = "Accept: application/x-ndjson\r\n";

// Returns the result, or throws the daemon's error. If `quiet`, a command's output is shown only if it fails.
Json follow_progress(Connection& connection, bool quiet = false);

}  // namespace cubby::cli
