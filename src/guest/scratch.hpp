// The files that a sandbox has only in memory: those in /run and /dev, and System V's objects.
#pragma once

#include <cstdint>
#include <string_view>

namespace cubby::guest {

// `list` is as in wire::kRunDirectories.
void make_run_directories(std::string_view list);

// `time` is of file_clock(). In doubt, it is true.
bool has_scratch_since(std::int64_t time);

}  // namespace cubby::guest
