// QEMU's arguments. They decide what devices a machine has, so a saved one needs the same.
#pragma once

#include <string>
#include <vector>

#include "isolation/microvm/warden.hpp"

namespace cubby::isolation {

std::vector<std::string> qemu_arguments(const std::string& program, const Shape& shape, bool emulates,
                                        bool restores);

}  // namespace cubby::isolation
