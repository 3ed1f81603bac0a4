// Pid 1 of a microVM. It sets the kernel up, and then passes files and connections to and from the warden.
//
// The sandbox's files are the host's, through FUSE, so this process never touches one: it would wait for
// itself. Whatever does is left to the steward.
#pragma once

namespace cubby::guest {

// The program's name in that role.
constexpr const char* kInitName = "/init";

// The machine ends when this does.
[[noreturn]] void run_init();

}  // namespace cubby::guest
