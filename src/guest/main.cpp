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
#include "guest/vm/init.hpp"

namespace cubby::guest {
namespace {

void keep_from_commands(int capability) {
  check(::prctl(PR_CAPBSET_DROP, capability), "keep a capability from commands");
}

void run_on_own_kernel(Guest::Kernel kernel) {
  Guest::Means means{.channel = duplicate(STDIN_FILENO), .kernel = kernel};
  if (kernel == Guest::Kernel::gvisor) {
    // We need it to change the host name.
    keep_from_commands(CAP_SYS_ADMIN);
    // That kernel does not shield pid 1 from the sandbox's signals.
    sigset_t all;
    ::sigfillset(&all);
    ::sigprocmask(SIG_SETMASK, &all, nullptr);
    make_run_directories(read_file(AT_FDCWD, wire::kRunDirectories));
  }
  const Fd nothing = open_at(AT_FDCWD, "/dev/null", O_RDWR);
  means.door = listen_unix(AT_FDCWD, home::kInsideSocket, SOCK_STREAM);
  Guest guest(std::move(means));
  for (const int stream : {0, 1, 2}) check(::dup2(nothing.get(), stream), "close a stream");
  guest.run();
}

void run_guest(std::span<char*> arguments) {
  const auto is_given = [&](std::string_view option) { return std::ranges::count(arguments, option) > 0; };
  // Keeps the sandbox's processes out of /proc/1: our executable, memory and channel.
  check(::prctl(PR_SET_DUMPABLE, 0), "protect the guest");
  ::umask(022);
  if (is_given(wire::kMicroVm)) {
    ::prctl(PR_SET_NAME, "cubby-guest");
    return run_on_own_kernel(Guest::Kernel::microvm);
  }
  keep_from_commands(CAP_WAKE_ALARM);
  if (is_given(wire::kOwnKernel)) return run_on_own_kernel(Guest::Kernel::gvisor);

  Guest::Means means{.channel = Fd(wire::kGuestChannelFd), .door = Fd(wire::kGuestDoorFd)};
  if (is_given(wire::kDeterministic)) {
    // Shepherds need these to filter and trace their jobs, and to choose process ids.
    for (const int capability : {CAP_SYS_ADMIN, CAP_SYS_PTRACE}) keep_from_commands(capability);
    check(::fcntl(wire::kGuestPidsFd, F_SETFD, FD_CLOEXEC), "keep a descriptor from commands");
  }
  if (is_given(wire::kHelpsRenames)) {
    means.renames.reset(wire::kGuestRenamesFd);
    // We need it to read a caller's paths. A command that had it could trace us.
    keep_from_commands(CAP_SYS_PTRACE);
  }
  if (is_given(wire::kIsolate)) means.isolate.reset(wire::kGuestIsolateFd);
  Guest(std::move(means)).run();
}

}  // namespace
}  // namespace cubby::guest

int main(int argc, char** argv) {
  using namespace cubby;
  const bool is_sudo = argc > 0 && base_name(argv[0]) == "sudo";
  try {
    if (is_sudo) return guest::run_sudo({argv + 1, argv + argc});
    // It signals "every process", which must never mean those of the host.
    if (::getpid() != 1) fail(Errc::invalid_argument, "this program runs only as pid 1 of a sandbox");
    if (argc > 0 && std::string_view(argv[0]) == guest::kInitName) guest::run_init();
    guest::run_guest({argv, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    const std::string line = fmt::format("{}: {}\n", is_sudo ? "sudo" : "cubby-guest", error.what());
    std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
    return 1;
  }
}
