#include "isolation/container/warden_steps.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <csignal>

#include "base/fs.hpp"
#include "base/units.hpp"
#include "guest/rename_helper.hpp"
#include "isolation/container/boot_steps.hpp"

namespace cubby::isolation {

Fd begin_warden(std::span<const Fd> task_files, bool has_groups) {
  ::prctl(PR_SET_NAME, "cubby-warden");
  ::clearenv();
  join_cgroups(task_files);
  become_sandbox_root(has_groups);
  const rlimit no_cores{};
  ::setrlimit(RLIMIT_CORE, &no_cores);
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);

  check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private");
  Fd stage = new_mount("tmpfs", {{"mode", "755"}, {"size", "16m"}}, kPlain);
  attach_mount(stage.get(), AT_FDCWD, "/");
  make_dirs(stage.get(), kBundleRoot + 1, 0755);
  mount_dev(stage.get());
  return stage;
}

// The helper comes first, so that its own renames are not held.
void help_with_renames(const std::string& filter) {
  const auto [ours, theirs] = make_socket_pair(SOCK_SEQPACKET);
  in_child(theirs.get(), [socket = theirs.get()] {
    const Packet packet = receive_packet(socket);
    std::ignore = std::signal(SIGCHLD, SIG_IGN);
    while (wait_readable(packet.fds.at(0).get(), Millis(-1))) guest::answer_rename(packet.fds[0].get());
  });
  send_packet(ours.get(), "!", std::array{Fd(load_rename_filter(filter)).get()});
}

}  // namespace cubby::isolation
