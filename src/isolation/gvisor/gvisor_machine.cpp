#include "isolation/gvisor/gvisor_machine.hpp"

#include "base/fs.hpp"
#include "isolation/gvisor/network.hpp"
#include "isolation/gvisor/warden.hpp"

namespace cubby::isolation {

std::string name_of_runsc(int program) {
  return "runsc " + build_of(program);
}

Endpoint GvisorMachine::name_server() const {
  return kGateway;
}

Fd GvisorMachine::make_visitor_socket() const {
  return make_gateway_socket(holding().guest);
}

// All of the sandbox's memory is in one file of its kernel's.
Usage GvisorMachine::usage() const {
  Usage usage = Container::usage();
  std::uint64_t held = 0;
  each_process([&](int process) {
    if (read_file(process, "cmdline").starts_with("runsc-sandbox")) {
      const Fd links = open_dir(process, "fd");
      for (const std::string& name : list_dir(links.get())) {
        if (read_link(links.get(), name).starts_with("/memfd:runsc-memory")) {
          held = std::max(
              held,
              static_cast<std::uint64_t>(stat_fd(open_at(links.get(), name, O_PATH).get()).st_blocks) * 512);
          return;
        }
      }
    }
  });
  usage.memory += held;
  usage.cache -= std::min(usage.cache, held);
  return usage;
}

// The host knows those files by their paths in the namespace of runsc's file server.
tree::OpenFiles GvisorMachine::open_files() const {
  return open_files_in("/root");
}

Saving GvisorMachine::save(const MachineSpec& /*spec*/, int directory) const {
  std::unique_ptr<Freeze> pause;
  try {
    pause = have_saved(directory);
  } catch (const Error& error) {
    if (std::string_view(error.what()).find("deleted and invalidated") == std::string_view::npos) throw;
    fail(
        Errc::conflict,
        "a process is using a file or directory that has been deleted or replaced, which gVisor cannot save");
  }
  const Fd runsc = open_at(guest_in_proc().get(), std::string("root") + kRunsc, O_PATH);
  return {.needs = {.runtime = name_of_runsc(runsc.get()),
                    .programs = holding().facts.programs,
                    .cpu = describe_cpu()},
          .freeze = std::move(pause)};
}

}  // namespace cubby::isolation
