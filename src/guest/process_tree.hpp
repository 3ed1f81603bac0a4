#pragma once

#include <sys/types.h>

#include <set>

namespace cubby::guest {

// Sends SIGKILL to every descendant of `root`, which must be a subreaper so that none can leave the tree. It
// starts no process itself, so it works when the sandbox is at its limit.
// With a `session`, its members that have been given to pid 1 count as children of `root`.
void kill_descendants(pid_t root, const std::set<pid_t>& spared = {}, pid_t session = 0);

}  // namespace cubby::guest
