#pragma once

#include "async/condition.hpp"

namespace cubby {

// Nothing ends the wait early, so it is for short ones.
inline Task<> pause_until(Clock::time_point time) {
  Condition never;
  co_await never.wait_until(time);
}

}  // namespace cubby
