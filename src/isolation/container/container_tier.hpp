// The container tier: namespaces, cgroups and seccomp on the host's own kernel.
#pragma once

#include <deque>

#include "async/condition.hpp"
#include "isolation/container/blank.hpp"

namespace cubby::isolation {

class ContainerTier : public Tier {
 public:
  explicit ContainerTier(Host& host) : ContainerTier(host, host.capabilities, nullptr) {}

  const Capabilities& capabilities() const override { return capabilities_; }
  std::string obstacle() const override { return ""; }
  std::string obstacle_to_saving() const override;
  void check(const Needs& needs) const override;
  Task<std::unique_ptr<Machine>> start(MachineSpec spec) override;

  Task<> shut_down();

 protected:
  // With an isolate, blanks are made only once one has been used.
  ContainerTier(Host& host, Capabilities capabilities, BlankMaker::IsolateMounts isolate);

 private:
  std::unique_ptr<Machine> launch(const MachineSpec& spec, std::optional<Blank> blank);
  Task<> keep_blanks_ready();

  Host& host_;
  Capabilities capabilities_;
  bool wants_blanks_;
  BlankMaker blank_maker_;
  Workers blank_makers_{1};
  std::deque<Blank> blanks_;
  Condition blanks_changed_;
  TaskGroup tasks_;
  bool stopping_ = false;
};

}  // namespace cubby::isolation
