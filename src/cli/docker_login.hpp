// The logins that `docker login` and its like have stored.
#pragma once

#include "cli/output.hpp"

namespace cubby::cli {

// As the API takes it; null if there is none. It may run a credential helper.
Json find_login(const std::string& registry);

}  // namespace cubby::cli
