// The isolate tier: a container whose guest hands every command to one process of V8.
#pragma once

#include "isolation/container/container_tier.hpp"

namespace cubby::isolation {

class IsolateTier final : public ContainerTier {
 public:
  explicit IsolateTier(Host& host);

  std::string obstacle() const override;
  std::string obstacle_to_saving() const override { return "V8 has no way to save a running isolate"; }
  Task<std::unique_ptr<Machine>> start(MachineSpec spec) override;
  void check(const Needs& /*needs*/) const override { throw Error(Errc::unsupported, obstacle_to_saving()); }
};

}  // namespace cubby::isolation
