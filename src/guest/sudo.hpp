// A small sudo, for sandboxes that promise one. It is this program under that name, set-user-id to the
// sandbox's root. A host's own sudo would belong to nobody there, and most images have none.
#pragma once

#include <string>
#include <vector>

namespace cubby::guest {

// Returns only if it runs no command.
int run_sudo(std::vector<std::string> arguments);

}  // namespace cubby::guest
