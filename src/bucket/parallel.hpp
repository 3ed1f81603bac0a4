#pragma once

#include <cstddef>
#include <functional>

namespace cubby::bucket {

// Does `work` for each number below `count`, on several threads. After a failure no more is begun, and the
// first one is thrown.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work, std::size_t threads = 8);

}  // namespace cubby::bucket
