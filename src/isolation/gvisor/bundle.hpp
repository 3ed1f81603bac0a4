// What runsc is given: the sandbox's root, and a description of the rest.
#pragma once

#include "isolation/container/host.hpp"

namespace cubby::isolation {

// `programs` are the mounts of the guest and of the client. Blocks.
void make_bundle(const Host& host, const Process& warden, const MachineSpec& spec,
                 const std::vector<PendingMount>& mounts, const std::vector<Fd>& programs);

}  // namespace cubby::isolation
