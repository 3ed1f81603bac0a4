#pragma once

#include "engine/engine.hpp"

namespace cubby::fleet {

// Takes a checkpoint of each sandbox that has writes in none. With --no-history, nothing else would send them
// to the bucket before this node leaves it.
Task<> save_unrecorded(engine::Engine& engine);

}  // namespace cubby::fleet
