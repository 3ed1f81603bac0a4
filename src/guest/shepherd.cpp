#include "guest/shepherd.hpp"

#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/fs.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "guest/account.hpp"
#include "guest/file_operations.hpp"
#include "wire/guest_frames.hpp"

namespace cubby::guest {
namespace {

void tell(int report, const auto& message) {
  std::string frames;
  wire::append_message(frames, message);
  write_all(report, frames, "a report");
}

std::optional<std::string> lookup(const std::vector<std::string>& env, const std::string& name) {
  const auto found =
      std::ranges::find_if(env, [&](const std::string& entry) { return entry.starts_with(name + "="); });
  return found == env.end() ? std::nullopt : std::optional(found->substr(name.size() + 1));
}

std::vector<std::string> environment_for(const Account& account, std::vector<std::string> env) {
  const auto supply = [&](const std::string& name, const std::string& value) {
    if (!lookup(env, name)) env.push_back(name + "=" + value);
  };
  supply("HOME", account.home);
  supply("USER", account.name);
  supply("LOGNAME", account.name);
  supply("SHELL", account.shell);
  return env;
}

void enter_directory(const std::string& directory) {
  if (::chdir(directory.c_str()) == 0) return;
  fail(Errc::invalid_argument, "cannot enter the working directory {}: {}; choose another",
       in_quotes(directory), std::generic_category().message(errno));
}

bool looks_like_text(const std::string& path) {
  std::array<char, 128> start{};
  const Fd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  const ssize_t count = ::read(file.get(), start.data(), start.size());
  return count >= 0 && std::count(start.begin(), start.begin() + count, '\0') == 0;
}

// What the command's process needs before exec. It shares our memory until then, and may only make system
// calls.
struct Launch {
  const char* program;
  char* const* argv;
  char* const* env;
  bool has_terminal;
  int error = 0;
};

int exec_command(void* argument) {
  auto& launch = *static_cast<Launch*>(argument);
  sigset_t none;
  ::sigemptyset(&none);
  if (::setsid() >= 0 && (!launch.has_terminal || ::ioctl(STDIN_FILENO, TIOCSCTTY, 0) == 0) &&
      ::sigprocmask(SIG_SETMASK, &none, nullptr) == 0) {
    ::execve(launch.program, launch.argv, launch.env);
  }
  launch.error = errno;
  return 127;
}

// Starts the command in a session of its own. Returns 0 or an errno. posix_spawn would add 130 system calls
// to reset signal handlers, of which we have none.
int spawn_command(pid_t& pid, const std::string& program, const std::vector<std::string>& argv,
                  const std::vector<std::string>& env, bool has_terminal) {
  const std::vector<char*> arguments = c_strings(argv);
  const std::vector<char*> variables = c_strings(env);
  Launch launch{.program = program.c_str(),
                .argv = arguments.data(),
                .env = variables.data(),
                .has_terminal = has_terminal};
  alignas(16) std::array<char, 4096> stack;
  pid = ::clone(exec_command, stack.end(), CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);
  return pid < 0 ? errno : launch.error;
}

// Finds and starts the command as a shell would.
int start_command(pid_t& pid, const wire::Start& start, const std::vector<std::string>& env) {
  const std::string& name = start.argv.at(0);
  const bool is_path = name.find('/') != std::string::npos;
  const auto program = is_path ? name : find_program(name, lookup(env, "PATH").value_or("/usr/bin:/bin"));
  if (!program) return ENOENT;
  const int error = spawn_command(pid, *program, start.argv, env, start.has_terminal);
  if (error != ENOEXEC || !looks_like_text(*program)) return error;
  std::vector<std::string> argv = start.argv;
  argv[0] = *program;
  argv.insert(argv.begin(), "sh");
  return spawn_command(pid, "/bin/sh", argv, env, start.has_terminal);
}

std::string describe_missing(const std::string& name) {
  if (name.find('/') == std::string::npos || !exists(AT_FDCWD, name)) return "command not found";
  const Fd file(::open(name.c_str(), O_RDONLY | O_CLOEXEC));
  const std::string start = file ? read_at(file.get(), 0, 256, name) : "";
  const bool has_crlf = start.starts_with("#!") && cut(start, '\n').first.ends_with('\r');
  return has_crlf ? "its interpreter was not found, since its first line ends in CRLF"
                  : "its interpreter was not found";
}

// A command that cannot run is a job like any other, with a shell's message and exit code.
wire::Exit explain_failure(const std::string& name, int error) {
  if (error == EAGAIN || error == ENOMEM) {
    throw_os_error(error, "start a process, as the sandbox is at its limit");
  }
  const std::string reason =
      error == ENOENT ? describe_missing(name) : std::generic_category().message(error);
  write_all(STDERR_FILENO, fmt::format("cubby: {}: {}\n", printable(name.substr(0, 200)), reason), "stderr");
  return {.code = static_cast<std::uint8_t>(error == ENOENT ? 127 : 126)};
}

wire::Exit wait_for(pid_t command) {
  int status = 0;
  while (check(retry([&] { return ::waitpid(-1, &status, __WALL); }), "wait for the command") != command) {
  }
  rusage usage{};
  ::getrusage(RUSAGE_CHILDREN, &usage);
  const auto micros = [](timeval time) {
    return static_cast<std::uint64_t>(time.tv_sec * 1'000'000 + time.tv_usec);
  };
  return {.ending = WIFEXITED(status) ? wire::Ending::exited : wire::Ending::signaled,
          .code = static_cast<std::uint8_t>(WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status)),
          .cpu_us = micros(usage.ru_utime) + micros(usage.ru_stime),
          .peak_memory = static_cast<std::uint64_t>(usage.ru_maxrss) * 1024};
}

// Whether any is left.
bool reap_children(int options) {
  pid_t ended = 1;
  while (ended > 0) ended = retry([&] { return ::waitpid(-1, nullptr, __WALL | options); });
  return ended == 0;
}

wire::Exit run_command(const wire::Start& start, const Account& account, int report, int oom_score) {
  check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper");
  pid_t pid = 0;
  const int error = start_command(pid, start, environment_for(account, start.env));
  if (error != 0) {
    const wire::Exit exit = explain_failure(start.argv.at(0), error);
    tell(report, Spawned{});
    return exit;
  }
  tell(report, Spawned{.pid = static_cast<std::uint32_t>(pid)});
  // The command has inherited the score that makes it the first to go when memory runs out.
  std::ignore = ::write(oom_score, "0", 1);
  ::close_range(STDIN_FILENO, STDERR_FILENO, 0);
  return wait_for(pid);
}

// Once CRIU has restored a process that is not dumpable, its files in /proc belong to the host's root.
Fd open_oom_score() {
  constexpr const char* kPath = "/proc/self/oom_score_adj";
  if (Fd score(::open(kPath, O_WRONLY | O_CLOEXEC)); score) return score;
  ::prctl(PR_SET_DUMPABLE, 1);
  Fd score = open_at(AT_FDCWD, kPath, O_WRONLY);
  check(::prctl(PR_SET_DUMPABLE, 0), "protect a shepherd");
  return score;
}

wire::Exit run_task(const wire::Start& start, std::array<int, 3> stdio, int report) {
  for (int target = 0; const int fd : stdio) check(::dup2(fd, target++), "connect the task's streams");
  close_other_fds({&report, 1});
  const Fd oom_score = open_oom_score();
  write_all(oom_score.get(), "1000", "the out-of-memory score");

  const Account account = find_account(start.user);
  if (account.uid != 0) {
    // So that /dev/stdout and the terminal can be opened again by name. /dev/null is refused, and needs
    // nothing.
    for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
      std::ignore = ::fchown(fd, account.uid, static_cast<gid_t>(-1));
    }
  }
  if (start.overrides_permissions) {
    make_files_as(account);
  } else {
    become(account);
  }
  enter_directory(start.directory);
  if (start.operation == wire::Operation::command) {
    return run_command(start, account, report, oom_score.get());
  }
  tell(report, Spawned{});
  run_file_operation(start.operation, start.argv);
  return {};
}

}  // namespace

void run_shepherd(const wire::Start& start, std::array<int, 3> stdio, int report) {
  // A command's `kill -TERM -1` must not cost it its result.
  sigset_t all;
  ::sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, nullptr);
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  std::ignore = std::signal(SIGPIPE, SIG_DFL);
  try {
    wire::Exit exit;
    try {
      exit = run_task(start, stdio, report);
    } catch (const std::exception& error) {
      exit = wire::Exit::failure(code_of(error), error.what());
    }
    exit.alone = !reap_children(WNOHANG);
    tell(report, exit);
    if (!exit.alone && !reap_children(0)) tell(report, Emptied{});
  } catch (const std::exception&) {
    ::_exit(1);  // the guest is gone
  }
  ::_exit(0);
}

}  // namespace cubby::guest
