// Runs sudo's commands on a kernel that ignores the set-user-id bit, as gVisor's does.
//
// There sudo asks pid 1, which is root. It grants what that bit would have: only if the sandbox has such a
// sudo, and only to those whom it lets in. The command has the caller's streams and directory, gets its
// signals, and ends with it. It has no controlling terminal.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"

namespace cubby::guest {

Fd listen_for_sudo();
// Call when that is readable. It leaves a process that is no task's, and does not block.
void answer_sudo(int listener);

// Returns the command's exit code; nothing if nobody is there to ask.
std::optional<int> ask_for_sudo(const std::vector<std::string>& arguments);

}  // namespace cubby::guest
