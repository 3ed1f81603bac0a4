#pragma once

#include <vector>

#include "async/task.hpp"

namespace cubby {

// Runs them all at once, and to their ends. It then throws what the first to fail has thrown.
Task<> together(std::vector<Task<>> tasks);

}  // namespace cubby
