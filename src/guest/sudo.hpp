// A small sudo, for sandboxes that promise one. It is this program under that name, set-user-id to the
// sandbox's root. A host's own sudo would belong to nobody there, and most images have none.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace cubby::guest {

constexpr const char* kSudoPath = "/usr/local/bin/sudo";

// These return an exit code, unless they become the command.
int run_sudo(const std::vector<std::string>& arguments);
// In a process that is root already.
int run_sudo_for(uid_t uid, const std::vector<std::string>& arguments, const std::vector<std::string>& given);

}  // namespace cubby::guest
