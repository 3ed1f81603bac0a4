#pragma once

#include <string>
#include <string_view>

namespace cubby {

// Replaces a private file, so that after any crash it has all of the old contents or all of the new.
void write_durably(const std::string& path, std::string_view data);

}  // namespace cubby
