#pragma once

#include <functional>
#include <optional>
#include <string>

namespace cubby::blueprint {

using LookUp = std::function<std::optional<std::string>(const std::string& name)>;

// Fills in ${NAME}, ${NAME:-DEFAULT}, ${NAME-DEFAULT} and ${NAME:?COMPLAINT}. `$${` stands for `${`, and any
// other `$` for itself, so a shell's $NAME stays. A value is never searched for more.
std::string fill_in(std::string_view text, const LookUp& look_up);

}  // namespace cubby::blueprint
