#include "isolation/container/errands.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "isolation/container/boot_steps.hpp"

namespace cubby::isolation {
namespace {

constexpr int kFirstMount = 5;

void prepare_restore(const std::vector<std::string>& arguments) {
  const auto dashes = std::ranges::find(arguments, "--");
  if (arguments.end() - dashes < 2) fail(Errc::invalid_argument, "there is no command");
  std::vector<Fd> task_files;
  for (auto file = arguments.begin() + 2; file < dashes; ++file)
    task_files.push_back(open_at(AT_FDCWD, *file, O_WRONLY));
  join_cgroups(task_files);

  check(::unshare(CLONE_NEWNS), "create a mount namespace");
  check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private");
  attach_mount(new_mount("tmpfs", {{"mode", "755"}}, kPlain).get(), AT_FDCWD, kRestoreStage);
  for (unsigned at = 0; at < parse_number<unsigned>(arguments.at(1)).value_or(0); ++at) {
    const Fd mount(kFirstMount + static_cast<int>(at));
    if (S_ISDIR(stat_fd(mount.get()).st_mode)) {
      make_dir(AT_FDCWD, restore_place(at), 0755);
      attach_mount(mount.get(), AT_FDCWD, restore_place(at));
    } else {
      bind_file(mount.get(), AT_FDCWD, restore_place(at));
    }
  }
  const std::vector<std::string> command(dashes + 1, arguments.end());
  check(::execv(command[0].c_str(), c_strings(command).data()), "run {}", command[0]);
}

}  // namespace

void run_errand(const std::vector<std::string>& arguments) {
  if (arguments.at(0) == kPrepareRestore) return prepare_restore(arguments);
  if (arguments.at(0) != kForbidNamespaces)
    fail(Errc::invalid_argument, "unknown argument {}", in_quotes(arguments[0]));
  const Process inside = Process::open(parse_number<pid_t>(arguments.at(1)).value_or(0));
  check(::setns(inside.pidfd(), CLONE_NEWUSER), "enter a sandbox");
  write_setting(AT_FDCWD, "/proc/sys/user/max_user_namespaces", "0");
}

}  // namespace cubby::isolation
