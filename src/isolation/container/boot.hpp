// From a fresh clone to a blank: a guest that is running, confined, and has no root file system yet.
//
// A blank's root is a small tmpfs, the stage. Claiming it attaches the sandbox's overlays at kStageRoot,
// moves the kernel's file systems into them, and pivots, so that the stage becomes the sandbox's /run.
#pragma once

#include <array>

namespace cubby::isolation {

// Relative to the stage.
constexpr const char* kStageSupplied = "cubby";
constexpr const char* kStageMounts = "cubby/stage";
constexpr const char* kStageRoot = "cubby/stage/root";
// Each is mounted in kStageMounts.
inline constexpr std::array kKernelMounts{"proc", "sys", "dev"};

// Runs in the cloned process. Waits for a BootPlan, or a warden's plan, on `control`, and answers with Booted
// or Failed.
[[noreturn]] void boot(int control);

}  // namespace cubby::isolation
