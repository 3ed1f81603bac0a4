#pragma once

#include "isolation/container/warded_machine.hpp"

namespace cubby::isolation {

// A running machine of the gVisor tier.
class GvisorMachine final : public WardedMachine {
 public:
  using WardedMachine::WardedMachine;

  Usage usage() const override;
  tree::OpenFiles open_files() const override;

  Saving save(const MachineSpec& spec, int directory) const override;

 protected:
  Endpoint name_server() const override;
  Fd make_visitor_socket() const override;
};

// As in Needs. Blocks.
std::string name_of_runsc(int program);

}  // namespace cubby::isolation
