#include "guest/elevator.hpp"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/memory_file.hpp"
#include "base/process.hpp"
#include "base/socket.hpp"
#include "base/text.hpp"
#include "guest/sudo.hpp"
#include "wire/codec.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::guest {
namespace {

constexpr const char* kSocket = "/run/cubby/sudo.sock";

// It is too large for a packet, so it comes as a file, after the three streams and the directory.
struct Request {
  std::vector<std::string> arguments;
  std::vector<std::string> env;
  static auto fields(auto& m) { return std::tie(m.arguments, m.env); }
};

Fd catch_signals(std::initializer_list<int> numbers) {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number : numbers) ::sigaddset(&signals, number);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  return Fd(check(::signalfd(-1, &signals, SFD_CLOEXEC), "catch signals"));
}

// The number of the next signal, or nothing once the socket is readable.
std::optional<int> await_signal(int signals, int socket) {
  std::array<pollfd, 2> waits{{{.fd = signals, .events = POLLIN}, {.fd = socket, .events = POLLIN}}};
  check(retry([&] { return ::poll(waits.data(), waits.size(), -1); }), "wait for the command");
  signalfd_siginfo info{};
  if (waits[0].revents == 0 || ::read(signals, &info, sizeof info) < 0) return std::nullopt;
  return static_cast<int>(info.ssi_signo);
}

// gVisor's SO_PEERCRED tells of the wrong end, so the kernel is asked to sign a message.
uid_t identify(int socket) {
  set_socket_option(socket, SOL_SOCKET, SO_PASSCRED, 1);
  send_packet(socket, "?");
  char byte = 0;
  iovec payload{.iov_base = &byte, .iov_len = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
  msghdr message{
      .msg_iov = &payload, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  const bool has_come = ::recvmsg(socket, &message, 0) == 1;
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (!has_come || header == nullptr || header->cmsg_type != SCM_CREDENTIALS)
    fail(Errc::permission_denied, "the caller is unknown");
  ucred caller{};
  std::memcpy(&caller, CMSG_DATA(header), sizeof caller);
  set_socket_option(socket, SOL_SOCKET, SO_PASSCRED, 0);
  send_packet(socket, "?");
  return caller.uid;
}

[[noreturn]] void become_command(const Packet& packet, uid_t caller) {
  int code = 1;
  try {
    for (const int stream : {0, 1, 2}) check(::dup2(packet.fds.at(stream).get(), stream), "take a stream");
    const auto sudo = stat_at(AT_FDCWD, kSudoPath);
    if (!sudo || sudo->st_uid != 0 || (sudo->st_mode & S_ISUID) == 0)
      fail(Errc::permission_denied, "{} is not set-user-id to root", kSudoPath);
    check(::fchdir(packet.fds.at(3).get()), "enter the working directory");
    const auto request =
        wire::decode<Request>(read_at(packet.fds.at(4).get(), 0, wire::kMaxMessageToGuest, "the request"));
    ::setsid();
    reset_signals();
    code = run_sudo_for(caller, request.arguments, request.env);
  } catch (const std::exception& error) {
    const std::string line = fmt::format("sudo: {}\n", error.what());
    std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
  }
  ::_exit(code);
}

void serve(int socket) {
  close_other_fds({&socket, 1});
  const uid_t caller = identify(socket);
  Packet packet = receive_packet(socket);
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  const Fd children = catch_signals({SIGCHLD});
  const pid_t command = check(::fork(), "start a process");
  if (command == 0) become_command(packet, caller);
  packet.fds.clear();

  int status = 0;
  while (::waitpid(command, &status, WNOHANG) == 0) {
    if (await_signal(children.get(), socket)) continue;
    const std::string signal = receive_packet(socket).data;
    ::kill(-command, parse_number<int>(signal).value_or(SIGKILL));
    if (signal.empty()) return;
  }
  send_packet(socket, std::to_string(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status)));
}

}  // namespace

Fd listen_for_sudo() {
  Fd listener = listen_unix(AT_FDCWD, kSocket, SOCK_SEQPACKET);
  check(::chmod(kSocket, 0666), "open {} to all", kSocket);
  set_nonblocking(listener.get());
  return listener;
}

void answer_sudo(int listener) {
  const Fd socket(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket || ::fork() != 0) return;
  try {
    serve(socket.get());
  } catch (const std::exception&) {
    ::_exit(1);  // the caller sees its connection end
  }
  ::_exit(0);
}

std::optional<int> ask_for_sudo(const std::vector<std::string>& arguments) {
  const Fd socket = connect_unix(AT_FDCWD, kSocket, SOCK_SEQPACKET);
  if (!socket) return std::nullopt;
  Request request{.arguments = arguments};
  for (char* const* entry = environ; *entry != nullptr; ++entry) request.env.emplace_back(*entry);
  const Fd file = memory_file(wire::encode(request));
  const Fd directory = open_at(AT_FDCWD, ".", O_PATH);
  const Fd signals = catch_signals({SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH});

  receive_packet(socket.get());
  send_packet(socket.get(), "!");
  receive_packet(socket.get());
  send_packet(socket.get(), "!", std::array{0, 1, 2, directory.get(), file.get()});
  while (const auto number = await_signal(signals.get(), socket.get()))
    send_packet(socket.get(), std::to_string(*number));
  return parse_number<int>(receive_packet(socket.get()).data).value_or(1);
}

}  // namespace cubby::guest
