// The process that the guest forks for each task. It does whatever may block or fail, so that pid 1 never
// does.
//
// For a command it is a subreaper: whatever the command starts stays its descendant, however it detaches, and
// it lives until the last of them has ended. A file operation it carries out itself.
#pragma once

#include <array>
#include <cstdint>
#include <tuple>

#include "guest/isolate.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::guest {

// On the report pipe, unless the task is refused. A wire::Exit follows when the task ends.
struct Spawned {
  static constexpr std::uint8_t kType = 1;
  std::uint32_t pid = 0;
  static auto fields(auto& m) { return std::tie(m.pid); }
};

// Follows an Exit that is not `alone`, when the last of the task's processes has ended.
struct Emptied {
  static constexpr std::uint8_t kType = 2;
  static auto fields(auto& /*m*/) { return std::tie(); }
};

[[noreturn]] void run_shepherd(const wire::Start& start, std::array<int, 3> stdio, int report,
                               const Isolate* isolate);

}  // namespace cubby::guest
