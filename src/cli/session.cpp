#include "cli/session.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/autostart.hpp"
#include "cli/client.hpp"
#include "cli/terminal.hpp"
#include "cli/tools.hpp"

namespace cubby::cli {
namespace {

using wire::FrameKind;

constexpr int kSignalBase = 128;
constexpr int kNotFound = 127;
constexpr int kSignalsBeforeKill = 3;

// Signal numbers arrive on this pipe. It lasts as long as the handlers do.
std::array<int, 2> signal_pipe{-1, -1};
volatile std::sig_atomic_t last_stop_signal = 0;

extern "C" void note_signal(int number) {
  const int saved = errno;
  const auto byte = static_cast<char>(number);
  if (number != SIGWINCH && number != SIGALRM) last_stop_signal = number;
  if (number != SIGALRM) std::ignore = ::write(signal_pipe[1], &byte, 1);
  // The signal may have come just before a write that stalls, which only another one would interrupt.
  if (last_stop_signal != 0) ::alarm(1);
  errno = saved;
}

void catch_signals(bool has_terminal) {
  check(::pipe2(signal_pipe.data(), O_CLOEXEC | O_NONBLOCK), "create a pipe");
  struct sigaction action{};
  action.sa_handler = note_signal;  // no SA_RESTART, so that a stalled write returns
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    // As under nohup, a signal that was ignored stays so.
    if (struct sigaction before{};
        ::sigaction(number, &action, &before) == 0 && before.sa_handler == SIG_IGN) {
      ::sigaction(number, &before, nullptr);
    }
  }
  ::sigaction(SIGALRM, &action, nullptr);
  if (has_terminal) ::sigaction(SIGWINCH, &action, nullptr);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  std::ignore = std::signal(SIGTTIN, SIG_IGN);  // in the background, stdin ends instead of stopping us
}

class Session {
 public:
  Session(Connection& connection, const SessionOptions& options)
      : connection_(connection), options_(options), reads_input_(options.forwards_input) {}

  int run() {
    if (!reads_input_) connection_.end_body();
    connection_.send_some();
    catch_signals(options_.has_terminal);
    while (!exit_code_) {
      wait_and_relay();
      if (connection_.response().done() && !exit_code_) fail(Errc::internal, "the daemon sent no result");
    }
    raw_mode_.reset();
    for (const std::string& remark : remarks_) say(remark);
    return *exit_code_;
  }

 private:
  void wait_and_relay() {
    // Input waits for the job to start, so that a refused command consumes none. So do signals, but for the
    // last.
    const bool wants_input = reads_input_ && !job_.empty() && !connection_.has_unsent();
    std::array<pollfd, 3> waits{
        {{.fd = connection_.fd(),
          .events = static_cast<short>(POLLIN | (connection_.has_unsent() ? POLLOUT : 0))},
         {.fd = wants_input ? STDIN_FILENO : -1, .events = POLLIN},
         {.fd = signal_pipe[0], .events = POLLIN}}};
    const int patience = job_.empty() && last_stop_signal != 0 ? 500 : -1;
    if (check(retry([&] { return ::poll(waits.data(), waits.size(), patience); }), "wait for the job") == 0) {
      exit_code_ = kSignalBase + last_stop_signal;
    }
    if (waits[2].revents != 0) take_signal();
    if (waits[1].revents != 0) relay_input();
    if (connection_.has_unsent()) connection_.send_some();
    if ((waits[0].revents & ~POLLOUT) != 0 && !exit_code_) receive();
  }

  void receive() {
    try {
      connection_.receive_some();
    } catch (const Error&) {
      if (job_.empty()) throw;
      fail(Errc::unavailable,
           "lost the daemon; if the job is still running, `cubby attach {} {}` picks it up", sandbox_, job_);
    }
    if (!connection_.response().has_head()) return;
    if (job_.empty()) begin();
    if (options_.wants_json) {
      if (connection_.response().done()) finish(connection_.take_body());
      return;
    }
    frames_.feed(connection_.take_body());
    while (!exit_code_) {
      const auto frame = frames_.next();
      if (!frame) break;
      take_frame(*frame);
    }
  }

  void begin() {
    connection_.await_success();
    sandbox_ = connection_.response().header("cubby-sandbox");
    job_ = connection_.response().header("cubby-job");
    if (options_.has_terminal && reads_input_ && ::isatty(STDIN_FILENO) != 0) raw_mode_.emplace();
    if (last_stop_signal != 0) forward(last_stop_signal);
  }

  void take_frame(const wire::StreamFrame& frame) {
    if (frame.kind == FrameKind::out || frame.kind == FrameKind::err) {
      relay_output(frame.kind == FrameKind::out ? STDOUT_FILENO : STDERR_FILENO, frame.payload);
      // A shell's "not found" is at the end.
      if (frame.kind == FrameKind::err || options_.has_terminal) {
        complaints_ =
            complaints_.substr(complaints_.size() - std::min<std::size_t>(complaints_.size(), 256)) +
            frame.payload.substr(frame.payload.size() - std::min<std::size_t>(frame.payload.size(), 1024));
      }
    } else if (frame.kind == FrameKind::gap) {
      print_to_stderr(fmt::format("\n[cubby: {} bytes of output were not kept]\n",
                                  Json::parse(frame.payload).value("omitted_bytes", 0ULL)));
    } else if (frame.kind == FrameKind::result) {
      finish(frame.payload);
    }
  }

  void relay_output(int fd, std::string_view data) {
    bool& closed = output_closed_.at(fd == STDOUT_FILENO ? 0 : 1);
    while (!data.empty() && !closed && !exit_code_) {
      const ssize_t count = ::write(fd, data.data(), data.size());
      const int error = count < 0 ? errno : 0;
      data.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
      if (error == EPIPE) {
        closed = true;
        lose_reader(fd);
      } else if (error != 0 && error != EINTR && error != EAGAIN) {
        if (options_.owns_job) tell("signal", {{"signal", "HUP"}});
        throw_os_error(error, "write the job's output");
      } else if (!data.empty()) {
        await_reader(fd);
      }
    }
  }

  // A reader that has stalled must not make us deaf to signals.
  void await_reader(int fd) {
    take_signal();
    pollfd room{.fd = fd, .events = POLLOUT};
    if (::poll(&room, 1, last_stop_signal != 0 ? 500 : -1) == 0) exit_code_ = kSignalBase + last_stop_signal;
  }

  // The job gets the SIGPIPE that it would have got in our place.
  void lose_reader(int fd) {
    if (!options_.owns_job) {
      exit_code_ = kSignalBase + SIGPIPE;
    } else if (options_.has_terminal) {
      tell("signal", {{"signal", "HUP"}});
    } else {
      tell("close-output", {{"stream", fd == STDOUT_FILENO ? "stdout" : "stderr"}});
    }
  }

  void relay_input() {
    static std::array<char, 64_KiB> buffer;
    const ssize_t count = ::read(STDIN_FILENO, buffer.data(), buffer.size());
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) return;
    if (count <= 0) {
      reads_input_ = false;
      if (options_.owns_job) connection_.add_frame(FrameKind::input, "");
      connection_.end_body();
      return;
    }
    const std::string_view data(buffer.data(), static_cast<std::size_t>(count));
    if (!raw_mode_ || options_.is_throwaway) return connection_.add_frame(FrameKind::input, data);
    const std::string keys = detach_keys_.filter(data);
    if (!detach_keys_.typed()) {
      if (!keys.empty()) connection_.add_frame(FrameKind::input, keys);
    } else {
      // By a request of their own, since the daemon drops what a client that has left was still sending.
      post("input", keys);
      remarks_.push_back(fmt::format("detached; `cubby attach {} {}` returns to the job", sandbox_, job_));
      exit_code_ = 0;
    }
  }

  void take_signal() {
    char number = 0;
    if (::read(signal_pipe[0], &number, 1) != 1) return;
    if (number == SIGWINCH) {
      if (!job_.empty()) tell("resize", window_size());
    } else if (!options_.owns_job || ++signals_ > kSignalsBeforeKill) {
      exit_code_ = kSignalBase + number;
    } else if (!job_.empty()) {
      forward(number);
    }
  }

  void forward(int number) {
    // An interactive shell ignores SIGTERM, and there is nobody left at its terminal.
    if (options_.has_terminal && number == SIGTERM) tell("signal", {{"signal", "HUP"}});
    if (signals_ < kSignalsBeforeKill) return tell("signal", {{"signal", std::to_string(number)}});
    tell("kill", Json::object());
  }

  void tell(std::string_view action, const Json& body) const { post(action, body.dump()); }

  // The job may have ended a moment ago, so a refusal means nothing.
  void post(std::string_view action, std::string_view body) const {
    try {
      if (Fd socket = connect_to_running_daemon()) {
        call_on(std::move(socket), "POST", fmt::format("{}/{}", job_target(sandbox_, job_), action), body);
      }
    } catch (const Error&) {
      return;
    }
  }

  void remark_on_denials(const Json& denials) {
    constexpr std::size_t kShown = 5;
    for (std::size_t at = 0; at < std::min(denials.size(), kShown); ++at) {
      const std::string target = denials[at].at("target");
      const Json& remedy = denials[at].at("remedy");
      std::string& remark = remarks_.emplace_back(
          fmt::format("refused {}: {}", target, denials[at].at("reason").get<std::string>()));
      if (remedy.is_null()) continue;
      const bool is_private = remedy == "allow_private";
      remark += options_.is_throwaway ? fmt::format("; `cubby run --allow{} {} ...` allows it",
                                                    is_private ? "-private" : "", target)
                                      : fmt::format("; `cubby net allow {} {}{}` allows it", sandbox_, target,
                                                    is_private ? " --private" : "");
    }
    if (denials.size() > kShown)
      remarks_.push_back(fmt::format("and refused {} more", denials.size() - kShown));
  }

  void finish(const std::string& text) {
    const Json result = Json::parse(text);
    exit_code_ = result.at("exit_code").get<int>();
    if (options_.wants_json) {
      print_json(result);
      complaints_ = result.value("stderr", "");
    } else if (result.at("status") == "timed_out") {
      remarks_.emplace_back("the command timed out, and was ended with all that it had started");
    } else if (result.at("status") == "out_of_memory") {
      remarks_.emplace_back("out of memory: the sandbox went over its limit; --memory sets a higher one");
    } else if (const Json& reason = result.at("reason"); reason.is_string()) {
      remarks_.push_back("interrupted: " + reason.get<std::string>());
      if (const Json before = result.value("checkpoint_before", Json()); before.is_string()) {
        remarks_.push_back(fmt::format("after `cubby restore {} {}`, its key can run again", sandbox_,
                                       before.get<std::string>()));
      }
    }
    remark_on_denials(result.at("denials"));
    if (const Json& failures = result.at("unreachable"); !failures.empty()) {
      remarks_.push_back(fmt::format("{} is allowed, but {}", failures[0].at("target").get<std::string>(),
                                     failures[0].at("reason").get<std::string>()));
    }
    if (exit_code_ != kNotFound || !options_.owns_job) return;
    if (auto hint = tool_hint(options_.program, complaints_, options_.is_throwaway)) {
      remarks_.push_back(std::move(*hint));
    }
  }

  Connection& connection_;
  const SessionOptions& options_;
  std::string sandbox_;
  std::string job_;
  bool reads_input_;
  std::optional<RawMode> raw_mode_;
  DetachKeys detach_keys_;
  wire::StreamFrameReader frames_;
  std::array<bool, 2> output_closed_{};
  std::string complaints_;
  int signals_ = 0;
  std::vector<std::string> remarks_;  // said once the terminal is restored
  std::optional<int> exit_code_;
};

}  // namespace

std::string stream_headers(bool wants_json) {
  return fmt::format("Content-Type: {}\r\nAccept: {}\r\n", wire::kStreamMediaType,
                     wants_json ? "application/json" : wire::kStreamMediaType);
}

int run_session(Connection& connection, const SessionOptions& options) {
  return Session(connection, options).run();
}

}  // namespace cubby::cli
