// A sandbox's /run is new at each start, but programs expect the directories that their image has there.
#pragma once

#include "base/walk.hpp"

namespace cubby::isolation {

// Visits the first few hundred directories in the `run` of that root, parents first, but none of Cubby's own.
void each_run_directory(int root, const std::function<void(const WalkEntry&)>& visit);

// Those, as in wire::kRunDirectories.
std::string list_run_directories(int root, id_t first_id);

}  // namespace cubby::isolation
