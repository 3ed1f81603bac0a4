// What a microVM sends its warden. The requests change files and dial addresses, so they run in a root and a
// network that have nothing else.
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/fs.hpp"
#include "base/inet.hpp"
#include "base/rollback.hpp"
#include "base/socket.hpp"
#include "base/walk.hpp"
#include "fuzz.hpp"
#include "guest/vm/tunnel.hpp"
#include "isolation/microvm/file_server.hpp"

namespace cubby {
namespace {

struct Jail {
  Jail() {
    const std::string users = fmt::format("0 {} 1", ::getuid());
    const std::string groups = fmt::format("0 {} 1", ::getgid());
    check(::unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET), "create namespaces");
    write_setting(AT_FDCWD, "/proc/self/setgroups", "deny");
    write_setting(AT_FDCWD, "/proc/self/uid_map", users);
    write_setting(AT_FDCWD, "/proc/self/gid_map", groups);
    outside = open_dir(AT_FDCWD, "/");
    directory = open_dir(AT_FDCWD, ".");
    check(::mount("none", "/sys", "tmpfs", 0, "size=4m"), "mount a root");
    make_dir(AT_FDCWD, "/sys/proc", 0755);
    check(::mount("/proc", "/sys/proc", nullptr, MS_BIND | MS_REC, nullptr), "mount /proc");
    inside = open_dir(AT_FDCWD, "/sys");
    const Fd socket = make_inet_socket(kLoopback);
    ifreq loopback{.ifr_ifrn = {"lo"}, .ifr_ifru = {.ifru_flags = IFF_UP}};
    check(::ioctl(socket.get(), SIOCSIFFLAGS, &loopback), "bring loopback up");
  }

  Fd outside;
  Fd directory;
  Fd inside;
};

// Before libFuzzer starts a thread.
const Jail kJail;  // NOLINT(cert-err58-cpp,bugprone-throwing-static-initialization)

// Each request is an opcode, a node and a length, a byte each, and then that many bytes.
void serve_files(std::string_view input) {
  require(::fchdir(kJail.inside.get()) == 0 && ::chroot(".") == 0 && ::chdir("/") == 0);
  const Rollback leave{[] {
    require(::fchdir(kJail.outside.get()) == 0 && ::chroot(".") == 0 && ::chdir("/") == 0 &&
            ::fchdir(kJail.directory.get()) == 0);
  }};
  require(list_dir(kJail.inside.get()) == std::vector<std::string>{"proc"});
  for (const char* name : {"/served", "/saved", "/beside"}) make_dir(AT_FDCWD, name, 0755);
  require(::symlink("../beside", "/served/l") == 0);
  const struct stat before = stat_fd(open_dir(AT_FDCWD, "/beside").get());
  {
    isolation::NodeTable table(open_dir(AT_FDCWD, "/served"), {});
    isolation::FileServer server(table);
    for (std::string_view rest = input; rest.size() >= 3;) {
      const auto byte = [&](std::size_t at) { return static_cast<std::uint8_t>(rest[at]); };
      const fuse_in_header header{.opcode = byte(0) % 64U, .nodeid = byte(1) % 8U};
      const std::string_view body = rest.substr(3, byte(2));
      server.answer(std::string(reinterpret_cast<const char*>(&header), sizeof header).append(body));
      rest.remove_prefix(3 + body.size());
    }
    table.find_changes();
    const Fd saved = open_dir(AT_FDCWD, "/saved");
    const auto load = [&] { isolation::NodeTable(open_dir(AT_FDCWD, "/served"), {}).load(saved.get()); };
    refusal_is_fine([&] {
      table.save(saved.get());
      load();
      write_file(saved.get(), "files", input);
      load();
    });
  }
  require(nanoseconds(stat_fd(open_dir(AT_FDCWD, "/beside").get()).st_ctim) == nanoseconds(before.st_ctim));
  require(::rmdir("/beside") == 0);
  for (const char* name : {"/served", "/saved"}) remove_tree(AT_FDCWD, name);
}

void carry(std::string_view input) {
  static const Fd listener = listen_tcp({.address = kLoopback, .port = 1});
  static const Fd lookups = make_inet_socket(kLoopback, SOCK_DGRAM);
  const auto [ours, theirs] = make_socket_pair(SOCK_STREAM);
  guest::Tunnel tunnel(guest::Tunnel::End::warden,
                       {.line = ours.get(), .listener = listener.get(), .lookups = lookups.get()}, "");
  write_all(theirs.get(), input.substr(0, 64_KiB), "the tunnel");
  for (int round = 0; round < 4; ++round) {
    std::vector<pollfd> waits;
    tunnel.add_waits(waits);
    ::poll(waits.data(), waits.size(), 0);
    tunnel.on_ready(waits.data());
  }
}

}  // namespace

void fuzz(std::string_view input) {
  serve_files(input);
  refusal_is_fine([&] { carry(input); });
}

}  // namespace cubby
