// cubby-guest: pid 1 of every sandbox.
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "guest/guest.hpp"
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
    Fd renames;
    if (argc > 1 && argv[1] == wire::kHelpsRenames) {
      renames.reset(wire::kGuestRenamesFd);
      // We need it to read a caller's paths. A command that had it could trace us.
      check(::prctl(PR_CAPBSET_DROP, CAP_SYS_PTRACE), "keep a capability from commands");
    }
    guest::Guest(Fd(wire::kGuestChannelFd), Fd(wire::kGuestDoorFd), std::move(renames)).run();
    return 0;
  } catch (const std::exception& error) {
    const std::string line = fmt::format("{}: {}\n", is_sudo ? "sudo" : "cubby-guest", error.what());
    std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
    return 1;
  }
}
