// The container tier: namespaces, cgroups and seccomp on the host's own kernel.
#pragma once

#include <deque>

#include "async/condition.hpp"
#include "isolation/container/blank.hpp"

namespace cubby::isolation {

class ContainerTier final : public Tier {
 public:
  explicit ContainerTier(Host& host);

  const Capabilities& capabilities() const override { return host_.capabilities; }
  std::string obstacle() const override { return ""; }
  std::string obstacle_to_saving() const override;
  void check(const Needs& needs) const override;
  Task<std::unique_ptr<Machine>> start(MachineSpec spec) override;

  std::unique_ptr<Machine> take_over(const std::shared_ptr<Holding>& holding);
  Task<> shut_down();

 private:
  std::unique_ptr<Machine> launch(const MachineSpec& spec, std::optional<Blank> blank);
  Task<> keep_blanks_ready();

  Host& host_;
  BlankMaker blank_maker_;
  Workers blank_makers_{1};
  std::deque<Blank> blanks_;
  Condition blanks_changed_;
  TaskGroup tasks_;
  bool stopping_ = false;
};

}  // namespace cubby::isolation
