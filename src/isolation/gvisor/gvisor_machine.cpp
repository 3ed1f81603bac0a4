#include "isolation/gvisor/gvisor_machine.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include "async/alarm.hpp"
#include "async/tcp.hpp"
#include "base/fs.hpp"
#include "isolation/container/mounts.hpp"
#include "isolation/gvisor/network.hpp"
#include "isolation/gvisor/warden.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::isolation {
namespace {

using namespace std::chrono_literals;

class Pause final : public Freeze {
 public:
  explicit Pause(Fd connection) : connection_(std::move(connection)) {}

 private:
  Fd connection_;
};

// The host knows those files by their paths in the namespace of runsc's file server.
void move_to_root(std::vector<std::string>& paths) {
  constexpr std::string_view kServed = "/root/";
  std::erase_if(paths, [&](const std::string& path) { return !path.starts_with(kServed); });
  for (std::string& path : paths) path.erase(0, kServed.size() - 1);
}

}  // namespace

std::string name_of_runsc(int program) {
  return "runsc " + build_of(program);
}

Endpoint GvisorMachine::name_server() const {
  return kGateway;
}

std::string GvisorMachine::root_path() const {
  return kBundleRoot;
}

Task<std::unique_ptr<Stream>> GvisorMachine::dial(std::uint16_t port) const {
  try {
    auto stream = std::make_unique<Stream>(make_gateway_socket(holding().guest));
    co_await connect(*stream, wire::kRelay, 5s);
    const Alarm alarm(Clock::now() + 5s, [&] { stream->close(); });
    std::array bytes{static_cast<char>(port >> 8U), static_cast<char>(port)};
    const std::string_view request(bytes.data(), bytes.size());
    co_await stream->write_all(request);
    const std::size_t count = co_await stream->read_some(std::span(bytes).first(1));
    if (count == 1) co_return stream;
  } catch (const Error& error) {
    if (error.os_error() == EMFILE) throw;
  }
  co_return nullptr;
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

tree::OpenFiles GvisorMachine::open_files() const {
  tree::OpenFiles open = Container::open_files();
  move_to_root(open.written);
  move_to_root(open.mapped);
  return open;
}

Fd GvisorMachine::pause() const {
  const Fd warden = guest_in_proc();
  Fd connection =
      warden ? connect_unix(open_dir(warden.get(), "root").get(), kWardenSocket + 1, SOCK_SEQPACKET) : Fd();
  if (!connection) fail(Errc::unavailable, "the sandbox has just stopped; try again");
  expect<Done>(await_packet(connection.get()));
  return connection;
}

std::unique_ptr<Freeze> GvisorMachine::freeze() const {
  if (has_ended()) return std::make_unique<Freeze>();
  return std::make_unique<Pause>(pause());
}

Saving GvisorMachine::save(const MachineSpec& /*spec*/, int directory) const {
  const id_t root = host().identity.ids.first;
  check(::fchown(directory, root, root), "lend a directory to runsc");
  Fd connection = pause();
  send_message(connection.get(), Save{}, {clone_mount(directory, "").get()});
  try {
    expect<Done>(await_packet(connection.get()));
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
          .freeze = std::make_unique<Pause>(std::move(connection))};
}

}  // namespace cubby::isolation
