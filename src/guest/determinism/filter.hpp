// The seccomp filter that hands calls to the tracer. It is added to the sandbox's own, and the kernel takes
// the stricter answer, so neither it nor the tracer can allow what the sandbox forbids.
#pragma once

#include <span>

#include "guest/determinism/call.hpp"

namespace cubby::guest::determinism {

// For this thread and all that it starts. Needs CAP_SYS_ADMIN, in place of a promise that would break sudo.
void load_filter(std::span<const Rule> rules);

}  // namespace cubby::guest::determinism
