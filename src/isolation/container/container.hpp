#pragma once

#include <memory>

#include "isolation/container/host.hpp"

namespace cubby::isolation {

// A running machine of the container tier: a guest that is pid 1 of its namespaces, and a cgroup. Other tiers
// run their runtime in one.
class Container : public Machine {
 public:
  // What goes back for other sandboxes to use when this one ends.
  struct Borrowed {
    SpareRoots::Loan overlays;
    std::function<void(Cgroup)> recycle_cgroup;
  };

  Container(Host& host, std::shared_ptr<Holding> holding, Cgroup cgroup, Exits exits = {},
            Borrowed borrowed = {})
      : host_(host),
        holding_(std::move(holding)),
        cgroup_(std::move(cgroup)),
        exits_(std::move(exits)),
        borrowed_(std::move(borrowed)) {}

  int channel() const override { return holding_->channel.get(); }
  std::uint64_t out_of_memory_kills() const override { return cgroup_.out_of_memory_kills(); }
  bool busy() const override;
  bool has_ended() const override;
  Exits open_exits() override;
  Task<std::unique_ptr<Stream>> dial(std::uint16_t port) const override;
  Fd listen_at(std::uint16_t port) const override;
  std::uint64_t deleted_file_bytes() const override;
  tree::MountedRoot files(const image::Image& image) const override;
  Usage usage() const override;
  tree::OpenFiles open_files() const override;
  std::unique_ptr<Freeze> freeze() const override;
  Saving save(const MachineSpec& spec, int directory) const override;
  void resupply(const MachineSpec& spec) const override;
  void kill() override;
  Task<> destroy() override;

 protected:
  virtual Endpoint name_server() const;
  // Where the sandbox's root is, as pid 1 sees it. It is empty, or starts with a slash.
  virtual std::string root_path() const { return ""; }
  Host& host() const { return host_; }
  const Holding& holding() const { return *holding_; }
  const Cgroup& cgroup() const { return cgroup_; }

  // The guest's directory in /proc, or nothing once it has ended.
  Fd guest_in_proc() const;
  // Gives each process's directory in /proc. An error means that the process has ended, and is ignored.
  void each_process(const std::function<void(int directory)>& visit) const;

 private:
  Host& host_;
  std::shared_ptr<Holding> holding_;
  Cgroup cgroup_;
  Exits exits_;
  Borrowed borrowed_;
};

}  // namespace cubby::isolation
