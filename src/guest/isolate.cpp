#include "guest/isolate.hpp"

#include <poll.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/fs.hpp"
#include "base/memory_file.hpp"
#include "base/socket.hpp"
#include "guest/command.hpp"
#include "wire/codec.hpp"
#include "wire/isolate_protocol.hpp"

namespace cubby::guest {
namespace {

// For code that V8 cannot interrupt. Then the isolate goes, and its globals with it.
constexpr Millis kGrace{1000};

// In the sandbox's root, the loader would obey an /etc/ld.so.preload that a script had written.
[[noreturn]] void become_isolate(int directory, int orders) {
  const std::vector<std::string> argv{wire::kIsolateLoader, "--library-path", "/",
                                      join_path("/", wire::kIsolateProgram)};
  const std::vector<std::string> env{"MALLOC_ARENA_MAX=1"};
  if (::dup2(orders, STDIN_FILENO) >= 0 && ::fchdir(directory) == 0 && ::chroot(".") == 0 &&
      ::chdir("/") == 0 && ::setsid() >= 0) {
    close_other_fds();
    ::execve(argv[0].c_str(), c_strings(argv).data(), c_strings(env).data());
  }
  ::_exit(1);
}

// The isolate does it so too, and those calls report no error.
bool can_act_as(const Account& account) {
  ::setfsuid(account.uid);
  ::setfsgid(account.gid);
  const auto uid = static_cast<uid_t>(::setfsuid(0));
  return static_cast<gid_t>(::setfsgid(0)) == account.gid && uid == account.uid;
}

[[noreturn]] void stand_in_for(const wire::Start& start, int lifeline) {
  ::setsid();
  if (start.has_terminal) ::ioctl(STDIN_FILENO, TIOCSCTTY, 0);
  // When memory runs out, the isolate is to go.
  std::ignore = ::write(::open("/proc/self/oom_score_adj", O_WRONLY), "0", 1);
  close_other_fds({&lifeline, 1});
  reset_signals();
  while (true) ::pause();
}

}  // namespace

Isolate::Isolate(Fd directory) : directory_(std::move(directory)) {
  revive();
}

void Isolate::revive() {
  // The socket closes a moment before the process has ended.
  if (orders_ && !wait_readable(orders_.get(), Millis(0))) return;
  auto [ours, theirs] = make_socket_pair(SOCK_SEQPACKET);
  const pid_t pid = check(::fork(), "start the isolate, as the sandbox is at its limit");
  if (pid == 0) become_isolate(directory_.get(), theirs.get());
  process_ = Process::open(pid);
  orders_ = std::move(ours);
}

Evaluation::Evaluation(const Isolate& isolate, const wire::Start& start, const Account& account)
    : isolate_(isolate) {
  if (!can_act_as(account)) refuse_account(account);
  enter_directory(start.directory);
  const wire::IsolateOrder contents{.argv = start.argv,
                                    .env = environment_for(account, start.env),
                                    .uid = account.uid,
                                    .gid = account.gid,
                                    .groups = account.groups};
  const Fd order = memory_file(wire::encode(contents));
  const Pipe lifeline = make_pipe();
  stand_in_ = check(::fork(), "start a process, as the sandbox is at its limit");
  if (stand_in_ == 0) stand_in_for(start, lifeline.write.get());

  Pipe verdicts = make_pipe();
  verdicts_ = std::move(verdicts.read);
  try {
    send_packet(isolate.orders(), "!",
                std::array<int, wire::kIsolateFdCount>{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO,
                                                       order.get(), open_at(AT_FDCWD, "/", O_PATH).get(),
                                                       open_at(AT_FDCWD, ".", O_PATH).get(),
                                                       verdicts.write.get(), lifeline.read.get()});
  } catch (const Error&) {
    return;  // it has just ended, as the missing verdict will show
  }
}

// The pipe closes when the command has ended, or the isolate has.
std::string Evaluation::await_verdicts(const Process& stand_in) {
  std::string verdicts;
  std::array<pollfd, 2> waits{
      {{.fd = verdicts_.get(), .events = POLLIN}, {.fd = stand_in.pidfd(), .events = POLLIN}}};
  for (std::array<char, 64> part{};;) {
    check(retry([&] { return ::poll(waits.data(), waits.size(), -1); }), "wait for the isolate");
    if (waits[0].revents == 0) {
      // One that is still waiting for its turn never begins.
      if (verdicts.empty()) return verdicts;
      if (!wait_readable(verdicts_.get(), kGrace)) isolate_.process().signal(SIGKILL);
    }
    const std::size_t count = read_some(verdicts_.get(), part, "the isolate's verdict");
    if (count == 0 || verdicts.size() > part.size()) return verdicts;
    verdicts.append(part.data(), count);
  }
}

wire::Exit Evaluation::wait() {
  const Process stand_in = Process::open(stand_in_);
  const std::string verdicts = await_verdicts(stand_in);
  const bool was_stopped = stand_in.wait_until_ended(Millis(0));
  stand_in.signal(SIGKILL);
  const auto signal = static_cast<std::uint8_t>(stand_in.reap() - 128);
  const auto says = [&](wire::IsolateVerdict verdict) {
    return verdicts.size() > 1 && verdicts[1] == static_cast<char>(verdict);
  };
  if (!was_stopped && says(wire::IsolateVerdict::ended)) {
    const auto result = wire::decode<wire::IsolateResult>(verdicts.substr(2));
    return {.code = result.exit_code, .cpu_us = result.cpu_us, .peak_memory = result.peak_memory};
  }
  if (!was_stopped && verdicts.empty())
    fail(Errc::unavailable,
         "the command has not run, since the isolate ended first: an earlier command may have ended it, or "
         "--memory or --pids is too low");
  // So that the next command finds it gone.
  if (!was_stopped) isolate_.process().wait_until_ended(kGrace);
  return {.ending = wire::Ending::signaled,
          .code = signal,
          .ran_out_of_memory = says(wire::IsolateVerdict::out_of_memory)};
}

}  // namespace cubby::guest
