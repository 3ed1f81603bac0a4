// The gVisor tier: the guest runs on runsc's kernel, and that runs in a container.
#pragma once

#include "isolation/container/host.hpp"

namespace cubby::isolation {

class GvisorTier final : public Tier {
 public:
  explicit GvisorTier(Host& host);

  const Capabilities& capabilities() const override { return capabilities_; }
  std::string obstacle() const override;
  std::string obstacle_to_saving() const override { return obstacle(); }
  void check(const Needs& needs) const override;
  Task<std::unique_ptr<Machine>> start(MachineSpec spec) override;

 private:
  std::unique_ptr<Machine> launch(const MachineSpec& spec);

  Host& host_;
  Capabilities capabilities_;
};

}  // namespace cubby::isolation
