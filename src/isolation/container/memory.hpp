// A container's memory, saved and restored by CRIU. Both block.
//
// Its overlays, shares and programs are no part of the image, and neither is its network, which is laid out
// anew. /run and /dev are.
#pragma once

#include "isolation/container/host.hpp"

namespace cubby::isolation {

Saving save_container(const Holding& holding, const MachineSpec& spec, int directory);
std::unique_ptr<Machine> restore_container(Host& host, const MachineSpec& spec);

}  // namespace cubby::isolation
