#pragma once

#include <string>
#include <vector>

#include "base/fd.hpp"

namespace cubby::gateway {

// Listens on both loopback addresses, at the port that `file` remembers, or else at a new one that it then
// does. `what` has that port, for the warning if it changes.
std::vector<Fd> listen_on_loopback(const std::string& file, std::string_view what);

}  // namespace cubby::gateway
