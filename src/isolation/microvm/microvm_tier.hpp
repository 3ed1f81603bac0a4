// The microVM tier: the guest runs on a Linux of its own, in QEMU, and that runs in a container.
//
// No sandbox boots. A kernel is booted once for each size of machine, on a root that has only mount points,
// and is saved. A sandbox is that machine, restored on the sandbox's own files, and shares its memory until
// it writes.
#pragma once

#include <atomic>
#include <mutex>

#include "isolation/container/host.hpp"
#include "isolation/microvm/kernel.hpp"
#include "isolation/microvm/microvm.hpp"

namespace cubby::isolation {

class MicroVmTier final : public Tier {
 public:
  explicit MicroVmTier(Host& host);

  const Capabilities& capabilities() const override { return capabilities_; }
  std::string obstacle() const override;
  std::string obstacle_to_saving() const override { return obstacle(); }
  void check(const Needs& needs) const override;
  Task<std::unique_ptr<Machine>> start(MachineSpec spec) override;

 private:
  struct Origin {
    Shape shape;
    std::vector<Fd> files;  // a saved machine, or a kernel and its initial files
    bool is_for_sandbox = true;
  };

  // These block.
  std::string runtime() const;
  std::string usual_kernel() const;
  Shape shape_for(const Limits& limits) const;
  Fd find_booted(const Kernel& kernel, const Shape& shape);
  void boot(const Kernel& kernel, const Shape& shape, int directory);
  std::unique_ptr<MicroVm> restore(const MachineSpec& spec);
  std::unique_ptr<MicroVm> launch(const MachineSpec& spec, FileSystem files, const Origin& origin);

  Host& host_;
  Capabilities capabilities_;
  std::string directory_;  // of the machines that have been booted
  std::mutex booting_;
  std::atomic<bool> has_run_a_guest_ = false;
  mutable std::mutex mutex_;
  std::string kvm_problem_;  // as a boot has shown it
};

}  // namespace cubby::isolation
