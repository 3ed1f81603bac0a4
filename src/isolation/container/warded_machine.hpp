#pragma once

#include "isolation/container/container.hpp"

namespace cubby::isolation {

// A container whose pid 1 is a warden, and whose guest is on a kernel of its own.
class WardedMachine : public Container {
 public:
  using Container::Container;

  bool busy() const override { return !has_ended(); }
  Task<std::unique_ptr<Stream>> dial(std::uint16_t port) const override;
  std::unique_ptr<Freeze> freeze() const override;

 protected:
  std::string root_path() const override;
  // One that can reach wire::kRelay.
  virtual Fd make_visitor_socket() const = 0;

  // These block.
  Fd call_warden(const char* socket) const;
  // It stays paused while the result lives.
  std::unique_ptr<Freeze> have_saved(int directory) const;
  // The open files that the host knows beneath that directory, by their paths in the sandbox.
  tree::OpenFiles open_files_in(std::string_view served) const;
};

// Attaches the sandbox's files at kBundleRoot, with what Cubby supplies in a /run of their own. `programs`
// are the mounts of the guest and of the client. Blocks, and needs a Visit.
void furnish_bundle(const MachineSpec& spec, const std::vector<PendingMount>& mounts,
                    const std::vector<Fd>& programs, const Fd& run, const Address& name_server);
// For that. It must be made outside of any Visit.
Fd make_run_mount(id_t sandbox_root);

}  // namespace cubby::isolation
