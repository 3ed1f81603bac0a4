// cubby-guest: pid 1 of every sandbox.
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/home.hpp"
#include "base/socket.hpp"
#include "guest/guest.hpp"
#include "guest/scratch.hpp"
#include "guest/sudo.hpp"

int main(int argc, char** argv) {
  using namespace cubby;
  const bool is_sudo = argc > 0 && base_name(argv[0]) == "sudo";
  try {
    if (is_sudo) return guest::run_sudo({argv + 1, argv + argc});
    // It signals "every process", which must never mean those of the host.
    if (::getpid() != 1) fail(Errc::invalid_argument, "this program runs only as pid 1 of a sandbox");
    // Keeps the sandbox's processes out of /proc/1: our executable, memory and channel.
    check(::prctl(PR_SET_DUMPABLE, 0), "protect the guest");
    ::umask(022);
    check(::prctl(PR_CAPBSET_DROP, CAP_WAKE_ALARM), "keep a capability from commands");
    const auto is_given = [&](std::string_view option) { return std::count(argv, argv + argc, option) > 0; };
    if (is_given(wire::kDeterministic)) {
      // Shepherds need these to filter and trace their jobs, and to choose process ids.
      for (const int capability : {CAP_SYS_ADMIN, CAP_SYS_PTRACE})
        check(::prctl(PR_CAPBSET_DROP, capability), "keep a capability from commands");
      check(::fcntl(wire::kGuestPidsFd, F_SETFD, FD_CLOEXEC), "keep a descriptor from commands");
    }
    Fd renames;
    if (is_given(wire::kHelpsRenames)) {
      renames.reset(wire::kGuestRenamesFd);
      // We need it to read a caller's paths. A command that had it could trace us.
      check(::prctl(PR_CAPBSET_DROP, CAP_SYS_PTRACE), "keep a capability from commands");
    }
    if (is_given(wire::kOwnKernel)) {
      // We need it to change the host name.
      check(::prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN), "keep a capability from commands");
      // That kernel does not shield pid 1 from the sandbox's signals.
      sigset_t all;
      ::sigfillset(&all);
      ::sigprocmask(SIG_SETMASK, &all, nullptr);
      Fd channel = duplicate(STDIN_FILENO);
      const Fd nothing = open_at(AT_FDCWD, "/dev/null", O_RDWR);
      guest::make_run_directories();
      Fd door = listen_unix(AT_FDCWD, home::kInsideSocket, SOCK_STREAM);
      guest::Guest guest(std::move(channel), std::move(door), {}, /*has_own_kernel=*/true);
      for (const int stream : {0, 1, 2}) check(::dup2(nothing.get(), stream), "close a stream");
      guest.run();
    } else {
      guest::Guest(Fd(wire::kGuestChannelFd), Fd(wire::kGuestDoorFd), std::move(renames),
                   /*has_own_kernel=*/false)
          .run();
    }
    return 0;
  } catch (const std::exception& error) {
    const std::string line = fmt::format("{}: {}\n", is_sudo ? "sudo" : "cubby-guest", error.what());
    std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
    return 1;
  }
}
