#pragma once

#include "isolation/container/container.hpp"

namespace cubby::isolation {

// A running machine of the gVisor tier: a container whose pid 1 is a warden.
class GvisorMachine final : public Container {
 public:
  using Container::Container;

  bool busy() const override { return !has_ended(); }
  Task<std::unique_ptr<Stream>> dial(std::uint16_t port) const override;
  Usage usage() const override;
  tree::OpenFiles open_files() const override;
  std::unique_ptr<Freeze> freeze() const override;
  Saving save(const MachineSpec& spec, int directory) const override;

 protected:
  Endpoint name_server() const override;
  std::string root_path() const override;

 private:
  Fd pause() const;
};

// As in Needs. Blocks.
std::string name_of_runsc(int program);

}  // namespace cubby::isolation
