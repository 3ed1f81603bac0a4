#include "base/process.hpp"

#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>

#include <climits>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/memory_file.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"

namespace cubby {

// glibc 2.36's <sys/pidfd.h> does not link from C++, hence syscall().
Process Process::open(pid_t pid) {
  return Process(Fd(check(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)), "open process {}", pid)));
}

void Process::signal(int number) const noexcept {
  ::syscall(SYS_pidfd_send_signal, pidfd_.get(), number, nullptr, 0);
}

bool Process::wait_until_ended(std::chrono::milliseconds timeout) const {
  return wait_readable(pidfd_.get(), timeout);
}

int Process::reap() const {
  // The descriptor may have been made non-blocking through a copy.
  wait_until_ended(std::chrono::milliseconds(-1));
  siginfo_t info{};
  check(retry([&] { return ::waitid(P_PIDFD, static_cast<id_t>(pidfd_.get()), &info, WEXITED); }),
        "wait for a child process");
  return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

Process spawn(const std::vector<std::string>& argv, const SpawnOptions& options) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawnattr_init(&attributes);
  const Rollback release{[&] {
    ::posix_spawn_file_actions_destroy(&actions);
    ::posix_spawnattr_destroy(&attributes);
  }};
  const auto expect = [&](int error) {
    if (error != 0) throw_os_error(error, fmt::format("run {}", argv.at(0)));
  };

  // Sources are first moved above the targets, so that one target cannot overwrite a later source.
  const int count = static_cast<int>(options.fds.size());
  std::vector<Fd> sources;
  for (int target = 0; const int fd : options.fds) {
    if (fd < 0) {
      expect(::posix_spawn_file_actions_addopen(&actions, target++, "/dev/null", O_RDWR, 0));
    } else {
      sources.emplace_back(check(::fcntl(fd, F_DUPFD_CLOEXEC, count), "duplicate a descriptor"));
      expect(::posix_spawn_file_actions_adddup2(&actions, sources.back().get(), target++));
    }
  }
  expect(::posix_spawn_file_actions_addclosefrom_np(&actions, count));
  if (options.detach) expect(::posix_spawn_file_actions_addchdir_np(&actions, "/"));

  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  const int flags =
      POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | (options.detach ? POSIX_SPAWN_SETSID : 0);
  ::posix_spawnattr_setflags(&attributes, static_cast<short>(flags));

  pid_t pid = 0;
  expect(::posix_spawnp(&pid, argv.at(0).c_str(), &actions, &attributes, c_strings(argv).data(), environ));
  return Process::open(pid);
}

Captured capture(const std::vector<std::string>& argv, std::string_view input) {
  constexpr std::size_t kLimit = std::size_t{256} << 20U;
  const Fd out = memory_file();
  const Fd err = memory_file();
  const Fd in = memory_file(input);
  Process child;
  try {
    child = spawn(argv, {.fds = {in.get(), out.get(), err.get()}});
  } catch (const Error& error) {
    return {.exit_code = 127, .err = error.what()};
  }
  const int exit_code = child.reap();
  ::lseek(out.get(), 0, SEEK_SET);
  ::lseek(err.get(), 0, SEEK_SET);
  return {.exit_code = exit_code,
          .out = read_all(out.get(), kLimit, argv[0]),
          .err = read_all(err.get(), kLimit, argv[0])};
}

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

void close_other_fds(std::span<const int> keep) {
  std::vector<int> kept(keep.begin(), keep.end());
  std::ranges::sort(kept);
  int first = 3;
  for (const int fd : kept) {
    if (fd > first) check(::close_range(first, fd - 1, 0), "close inherited descriptors");
    first = std::max(first, fd + 1);
  }
  // gVisor refuses a higher end.
  check(::close_range(first, INT_MAX, 0), "close inherited descriptors");
}

void reset_signals() {
  // By system call, since posix_spawn leaves two signals ignored that the C library will not let us name.
  const std::array<std::uint64_t, 4> default_action{};
  for (int number = 1; number < NSIG; ++number)
    ::syscall(SYS_rt_sigaction, number, default_action.data(), nullptr, 8);
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
}

std::optional<std::string> env_var(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::string> find_program(const std::string& name, const std::string& search_path) {
  for (const std::string_view dir : split(search_path, ':')) {
    std::string path = join_path(dir.empty() ? "." : dir, name);
    if (::access(path.c_str(), X_OK) == 0 && !is_directory(AT_FDCWD, path)) return path;
  }
  return std::nullopt;
}

std::string sibling_program(const std::string& name) {
  const std::string here = dir_name(read_link(AT_FDCWD, "/proc/self/exe"));
  const std::string installed = normal_path(join_path(here, CUBBY_LIBEXEC_FROM_BIN));
  for (const std::string& dir : {here, installed}) {
    if (std::string path = join_path(dir, name); exists(AT_FDCWD, path)) return path;
  }
  fail(Errc::not_found, "the program {} is in neither {} nor {}; install Cubby again", name, here, installed);
}

}  // namespace cubby
