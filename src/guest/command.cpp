#include "guest/command.hpp"

#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/fs.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace cubby::guest {
namespace {

std::optional<std::string> lookup(const std::vector<std::string>& env, const std::string& name) {
  const auto found =
      std::ranges::find_if(env, [&](const std::string& entry) { return entry.starts_with(name + "="); });
  return found == env.end() ? std::nullopt : std::optional(found->substr(name.size() + 1));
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
  // A second try in the same process has its session already.
  if ((::setsid() >= 0 || ::getsid(0) == ::getpid()) &&
      (!launch.has_terminal || ::ioctl(STDIN_FILENO, TIOCSCTTY, 0) == 0) &&
      ::sigprocmask(SIG_SETMASK, &none, nullptr) == 0) {
    ::execve(launch.program, launch.argv, launch.env);
  }
  launch.error = errno;
  return 127;
}

int try_program(const std::string& program, const std::vector<std::string>& argv,
                const std::vector<std::string>& env, bool has_terminal, const auto& run) {
  const std::vector<char*> arguments = c_strings(argv);
  const std::vector<char*> variables = c_strings(env);
  Launch launch{.program = program.c_str(),
                .argv = arguments.data(),
                .env = variables.data(),
                .has_terminal = has_terminal};
  run(launch);
  return launch.error;
}

int start_command(const wire::Start& start, const Account& account, const auto& run) {
  const std::vector<std::string> env = environment_for(account, start.env);
  const std::string& name = start.argv.at(0);
  const bool is_path = name.find('/') != std::string::npos;
  const auto program = is_path ? name : find_program(name, lookup(env, "PATH").value_or("/usr/bin:/bin"));
  if (!program) return ENOENT;
  const int error = try_program(*program, start.argv, env, start.has_terminal, run);
  if (error != ENOEXEC || !looks_like_text(*program)) return error;
  std::vector<std::string> argv = start.argv;
  argv[0] = *program;
  argv.insert(argv.begin(), "sh");
  return try_program("/bin/sh", argv, env, start.has_terminal, run);
}

std::string describe_missing(const std::string& name) {
  if (name.find('/') == std::string::npos || !exists(AT_FDCWD, name)) return "command not found";
  const Fd file(::open(name.c_str(), O_RDONLY | O_CLOEXEC));
  const std::string start = file ? read_at(file.get(), 0, 256, name) : "";
  const bool has_crlf = start.starts_with("#!") && cut(start, '\n').first.ends_with('\r');
  return has_crlf ? "its interpreter was not found, since its first line ends in CRLF"
                  : "its interpreter was not found";
}

}  // namespace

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

void take_on(const wire::Start& start, const Account& account) {
  if (start.overrides_permissions) {
    make_files_as(account);
  } else {
    become(account);
  }
  enter_directory(start.directory);
}

// posix_spawn would add 130 system calls to reset signal handlers, of which we have none.
int spawn_command(pid_t& pid, const wire::Start& start, const Account& account) {
  return start_command(start, account, [&](Launch& launch) {
    alignas(16) std::array<char, 4096> stack;
    pid = ::clone(exec_command, stack.end(), CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);
    if (pid < 0) launch.error = errno;
  });
}

int become_command(const wire::Start& start, const Account& account) {
  return start_command(start, account, [](Launch& launch) { exec_command(&launch); });
}

wire::Exit explain_failure(const std::string& name, int error) {
  if (error == EAGAIN || error == ENOMEM) {
    throw_os_error(error, "start a process, as the sandbox is at its limit");
  }
  const std::string reason =
      error == ENOENT ? describe_missing(name) : std::generic_category().message(error);
  write_all(STDERR_FILENO, fmt::format("cubby: {}: {}\n", printable(name.substr(0, 200)), reason), "stderr");
  return {.code = static_cast<std::uint8_t>(error == ENOENT ? 127 : 126)};
}

}  // namespace cubby::guest
