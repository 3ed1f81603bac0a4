#pragma once

#include <string>
#include <vector>

namespace cubby::blueprint {

// The name that `word` is likely a slip for. Empty if there is none.
std::string likely_meant(std::string_view word, const std::vector<std::string>& names);

}  // namespace cubby::blueprint
