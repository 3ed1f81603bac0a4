#pragma once

#include "isolation/container/warded_machine.hpp"
#include "isolation/microvm/warden.hpp"

namespace cubby::isolation {

// In the facts of such a machine, in place of the tier's name.
constexpr std::string_view kEmulatedTier = "emulated microvm";

// A running machine of the microVM tier.
class MicroVm final : public WardedMachine {
 public:
  using WardedMachine::WardedMachine;

  tree::OpenFiles open_files() const override;
  Saving save(const MachineSpec& spec, int directory) const override;
  void refresh() const override;

 protected:
  Fd make_visitor_socket() const override;

 private:
  void send_on_errand(const std::string& errand) const;
};

// Of a saved machine, which may be anyone's work. Blocks.
Shape read_shape(int directory);

}  // namespace cubby::isolation
