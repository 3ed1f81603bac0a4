#pragma once

#include <memory>

#include "async/workers.hpp"
#include "isolation/container/cgroup.hpp"
#include "isolation/container/keeper_client.hpp"
#include "isolation/container/spare_roots.hpp"
#include "isolation/tier.hpp"

namespace cubby::isolation {

// A running machine of the container tier: a guest that is pid 1 of its namespaces, and a cgroup.
class Container final : public Machine {
 public:
  // What goes back for other sandboxes to use when this one ends.
  struct Borrowed {
    SpareRoots::Loan overlays;
    std::function<void(Cgroup)> recycle_cgroup;
  };

  Container(std::shared_ptr<Holding> holding, Cgroup cgroup, Workers& reapers, Exits exits = {},
            Borrowed borrowed = {})
      : holding_(std::move(holding)),
        cgroup_(std::move(cgroup)),
        reapers_(reapers),
        exits_(std::move(exits)),
        borrowed_(std::move(borrowed)) {}

  int channel() const override { return holding_->channel.get(); }
  std::uint64_t out_of_memory_kills() const override { return cgroup_.out_of_memory_kills(); }
  bool busy() const override;
  bool has_ended() const override;
  Exits open_exits() override;
  Fd make_socket(const Address& family) const override;
  std::uint64_t deleted_file_bytes() const override;
  tree::MountedRoot files(const image::Image& image) const override;
  Usage usage() const override;
  tree::OpenFiles open_files() const override;
  std::unique_ptr<Freeze> freeze() const override;
  void kill() override;
  Task<> destroy() override;

 private:
  // The guest's directory in /proc, or nothing once it has ended.
  Fd guest_in_proc() const;
  // Gives each process's directory in /proc. An error means that the process has ended, and is ignored.
  void each_process(const std::function<void(int directory)>& visit) const;

  std::shared_ptr<Holding> holding_;
  Cgroup cgroup_;
  Workers& reapers_;
  Exits exits_;
  Borrowed borrowed_;
};

}  // namespace cubby::isolation
