#pragma once

#include <string_view>

#include "base/fd.hpp"

namespace cubby {

// A file that has no name and is on no disk. It is read, or written, from its start.
Fd memory_file(std::string_view contents = {});

}  // namespace cubby
