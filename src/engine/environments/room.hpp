// Whether this machine can take more environments. Forks share their files, so it is mostly memory that
// counts.
#pragma once

#include "engine/environments/environment.hpp"

namespace cubby::engine {

// Notes in its plan what each service that is awake now uses.
Task<> weigh(sandbox::Vault& vault, Environment& environment);
// Throws unless that many more of it would leave the machine some memory and disk.
void check_room(const sandbox::Context& context, const Environment& environment, std::size_t count);

}  // namespace cubby::engine
