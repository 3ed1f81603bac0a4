// What the daemon says to a warden: pid 1 of a container in which another kernel runs the sandbox. A warden
// outlives the daemon, so the messages on its sockets are a stored format.
#pragma once

#include "isolation/container/keeper_protocol.hpp"

namespace cubby::isolation {

// As a warden sees them.
constexpr const char* kBundle = "/bundle";
constexpr const char* kBundleRoot = "/bundle/root";
constexpr const char* kWardenSocket = "/warden.sock";

// A connection to kWardenSocket pauses the sandbox for as long as it lasts, and gets Done. It may then send
// this. Descriptor: an empty directory.
struct Save {
  static constexpr char kType = 's';
  static auto fields(auto& /*m*/) { return std::tie(); }
};

struct Done {
  static constexpr char kType = 'D';
  static auto fields(auto& /*m*/) { return std::tie(); }
};

}  // namespace cubby::isolation
