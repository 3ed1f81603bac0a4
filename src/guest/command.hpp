// Starting a command as a shell would.
#pragma once

#include <sys/types.h>

#include "guest/account.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::guest {

// The task's variables, and those that describe the user unless it has them.
std::vector<std::string> environment_for(const Account& account, std::vector<std::string> env);
void enter_directory(const std::string& directory);
// Gives this process the task's user and directory.
void take_on(const wire::Start& start, const Account& account);

// Both start it in a session of its own, and return 0 or an errno. The second does not return if it succeeds.
int spawn_command(pid_t& pid, const wire::Start& start, const Account& account);
int become_command(const wire::Start& start, const Account& account);

// A command that cannot run is a job like any other, with a shell's message and exit code.
wire::Exit explain_failure(const std::string& name, int error);

}  // namespace cubby::guest
