#include "isolation/container/warded_machine.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include "async/alarm.hpp"
#include "async/tcp.hpp"
#include "base/fs.hpp"
#include "isolation/container/boot_steps.hpp"
#include "isolation/container/staging.hpp"
#include "isolation/container/warden_protocol.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::isolation {
namespace {

using namespace std::chrono_literals;

struct Pause final : Freeze {
  explicit Pause(Fd opened) : connection(std::move(opened)) { expect<Done>(await_packet(connection.get())); }

  Fd connection;
};

}  // namespace

std::string WardedMachine::root_path() const {
  return kBundleRoot;
}

Task<std::unique_ptr<Stream>> WardedMachine::dial(std::uint16_t port) const {
  try {
    auto stream = std::make_unique<Stream>(make_visitor_socket());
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

tree::OpenFiles WardedMachine::open_files_in(std::string_view served) const {
  tree::OpenFiles open = Container::open_files();
  for (std::vector<std::string>* paths : {&open.written, &open.mapped}) {
    std::erase_if(*paths,
                  [&](const std::string& path) { return path == served || !is_within(path, served); });
    for (std::string& path : *paths) path.erase(0, served.size());
  }
  return open;
}

Fd WardedMachine::call_warden(const char* socket) const {
  const Fd warden = guest_in_proc();
  const Fd root = warden ? open_if_exists(warden.get(), "root", O_PATH) : Fd();
  Fd connection = root ? connect_unix(root.get(), socket + 1, SOCK_SEQPACKET) : Fd();
  if (!connection) fail(Errc::unavailable, "the sandbox has just stopped; try again");
  return connection;
}

std::unique_ptr<Freeze> WardedMachine::freeze() const {
  if (has_ended()) return std::make_unique<Freeze>();
  return std::make_unique<Pause>(call_warden(kWardenSocket));
}

std::unique_ptr<Freeze> WardedMachine::have_saved(int directory) const {
  const id_t root = host().identity.ids.first;
  check(::fchown(directory, root, root), "lend a directory to the sandbox's runtime");
  auto pause = std::make_unique<Pause>(call_warden(kWardenSocket));
  send_message(pause->connection.get(), Save{}, {clone_mount(directory, "").get()});
  expect<Done>(await_packet(pause->connection.get()));
  return pause;
}

Fd make_run_mount(id_t sandbox_root) {
  const std::string owner = std::to_string(sandbox_root);
  return new_mount("tmpfs", {{"mode", "755"}, {"size", "16m"}, {"uid", owner}, {"gid", owner}}, kPlain);
}

void furnish_bundle(const MachineSpec& spec, const std::vector<PendingMount>& mounts,
                    const std::vector<Fd>& programs, const Fd& run, const Address& name_server) {
  const int root = mounts.at(0).mount.get();
  attach_mount(root, AT_FDCWD, kBundleRoot);
  for (const char* name : {"proc", "sys", "dev"}) fixed_mount_point(root, name);
  attach_mount(run.get(), fixed_mount_point(root, "run").get(), "");
  make_dirs(run.get(), "cubby/bin", 0755);
  const Fd supplied = open_dir(run.get(), "cubby");
  supply_files(supplied.get(), spec, name_server);
  bind_file(programs.at(0).get(), supplied.get(), "cubby-guest");
  bind_file(programs.at(1).get(), supplied.get(), "bin/cubby");
  attach_beneath_root(mounts);
}

}  // namespace cubby::isolation
