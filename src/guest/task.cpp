#include "guest/task.hpp"

#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "base/fs.hpp"
#include "guest/determinism/pids.hpp"
#include "guest/process_tree.hpp"
#include "guest/shepherd.hpp"

namespace cubby::guest {
namespace {

constexpr auto kKillAgainAfter = std::chrono::milliseconds(100);
constexpr char kEndOfFile = '\x04';

// Static, so that an idle guest has touched only as much of it as it has needed.
std::span<char> scratch() {
  static std::array<char, wire::OutputBuffer::kMaxChunk> buffer;
  return buffer;
}

void set_window(int terminal, wire::WindowSize window) {
  const winsize size{.ws_row = window.rows, .ws_col = window.columns};
  ::ioctl(terminal, TIOCSWINSZ, &size);
}

Fd open_terminal_side(int master) {
  check(::unlockpt(master), "unlock a terminal");
  Fd terminal(::ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC));
  // gVisor lacks that call.
  if (unsigned number = 0; !terminal && check(::ioctl(master, TIOCGPTN, &number), "open a terminal") == 0)
    terminal = open_at(AT_FDCWD, fmt::format("/dev/pts/{}", number), O_RDWR | O_NOCTTY);
  if (termios modes{}; ::tcgetattr(terminal.get(), &modes) == 0) {
    modes.c_iflag |= IUTF8;
    ::tcsetattr(terminal.get(), TCSANOW, &modes);
  }
  return terminal;
}

}  // namespace

Task::Task(const wire::Start& start, Fd caller, Isolate* isolate)
    : id_(start.task),
      note_(start.note),
      is_command_(start.operation == wire::Operation::command),
      writes_(wire::may_write(start.operation)),
      has_terminal_(start.has_terminal) {
  if (start.timeout_ms > 0) timeout_ = began_ + Millis(start.timeout_ms);
  try {
    launch(start, std::move(caller), is_command_ ? isolate : nullptr);
  } catch (const std::exception& error) {
    outputs_ = {};
    conclude(wire::Exit::failure(code_of(error), error.what()));
  }
}

void Task::launch(const wire::Start& start, Fd caller, Isolate* isolate) {
  if (isolate != nullptr) isolate->revive();
  std::array<Fd, 3> theirs;
  if (has_terminal_) {
    outputs_[0] = open_at(AT_FDCWD, "/dev/pts/ptmx", O_RDWR | O_NOCTTY);
    set_window(outputs_[0].get(), start.window);
    input_ = duplicate(outputs_[0].get());
    theirs[0] = open_terminal_side(input_.get());
    theirs[1] = duplicate(theirs[0].get());
    theirs[2] = duplicate(theirs[0].get());
  } else {
    const auto connect = [](Fd& reader, Fd& writer) {
      Pipe pipe = make_pipe();
      reader = std::move(pipe.read);
      writer = std::move(pipe.write);
    };
    if (start.has_input) {
      connect(theirs[0], input_);
      set_nonblocking(input_.get());
    } else {
      theirs[0] = open_at(AT_FDCWD, "/dev/null", O_RDONLY);
    }
    connect(outputs_[0], theirs[1]);
    theirs[2] = std::move(caller);
    if (!theirs[2]) connect(outputs_[1], theirs[2]);
  }
  Pipe report = make_pipe();
  for (const Fd* ours : {outputs_.data(), &outputs_[1], &report.read}) {
    if (*ours) set_nonblocking(ours->get());
  }

  if (start.determinism.is_on) determinism::choose_next_pid(determinism::shepherd_pid(start));
  shepherd_ =
      check(::fork(), "start a process, as the sandbox is at its limit (kill a job, or stop the sandbox)");
  if (shepherd_ == 0) {
    run_shepherd(start, {theirs[0].get(), theirs[1].get(), theirs[2].get()}, report.write.get(), isolate);
  }
  report_ = std::move(report.read);
}

void Task::handle(const wire::Input& input) {
  has_had_input_ = true;
  if (input.data.empty()) return;
  in_mid_line_ = !input.data.ends_with('\n');
  pending_input_.append(input.data);
  write_input();
}

void Task::handle(const wire::CloseInput& /*unused*/) {
  if (has_terminal_) {
    // A terminal's input cannot be closed. In mid-line, the first Ctrl-D only ends the line.
    pending_input_.append(std::exchange(in_mid_line_, false) ? 2 : 1, kEndOfFile);
  } else {
    input_ended_ = true;
  }
  write_input();
}

void Task::write_input() {
  const ssize_t count =
      pending_input_.empty() ? 0 : ::write(input_.get(), pending_input_.data(), pending_input_.size());
  if (count < 0 && errno != EAGAIN) return stop_input();
  if (count > 0) {
    pending_input_.erase(0, static_cast<std::size_t>(count));
    input_ack_.count += static_cast<std::size_t>(count);
  }
  if (input_ended_ && pending_input_.empty()) input_.reset();
}

void Task::stop_input() {
  input_.reset();
  input_ack_.closed = !pending_input_.empty();
  std::string().swap(pending_input_);
}

void Task::handle(const wire::Ack& ack) {
  output_.drop_before(std::min(ack.offset, sent_));
}

void Task::handle(const wire::Signal& signal) const {
  if (command_ > 0 && !reported_) ::kill(-command_, signal.number);
}

void Task::handle(const wire::Kill& /*unused*/) {
  owes_killed_ = true;
  kill();
}

void Task::handle(const wire::Resize& resize) const {
  if (has_terminal_ && outputs_[0]) set_window(outputs_[0].get(), resize.window);
}

void Task::handle(const wire::CloseOutput& close) {
  if (!has_terminal_) outputs_.at(close.stream == wire::StreamId::out ? 0 : 1).reset();
}

void Task::handle(const wire::Release& /*unused*/) {
  released_ = true;
  output_ = wire::OutputBuffer(sent_);
  note_.clear();
}

void Task::kill() {
  if (!report_) return;
  if (is_command_) {
    next_kill_ = Clock::now() + kKillAgainAfter;
    kill_descendants(shepherd_, {}, reported_ ? 0 : command_);
    ::kill(shepherd_, SIGCONT);
  } else {
    ::kill(shepherd_, SIGTERM);
    stop_input();
  }
}

void Task::hang_up() const {
  if (has_terminal_) handle(wire::Signal{.number = SIGHUP});
}

void Task::abort_file_operation() {
  if (file_operation() != 0) kill();
}

void Task::resume(std::string& outbox) {
  owes_killed_ = false;
  if (released_) return;
  if (!is_command_) {
    kill();
    handle(wire::Release{});
    return;
  }
  sent_ = output_.start();
  told_started_ = told_exit_ = false;
  input_ack_ = {};
  wire::append_message(outbox, wire::Resume{.task = id_,
                                            .note = note_,
                                            .offset = sent_,
                                            .input_pending = pending_input_.size(),
                                            .has_had_input = has_had_input_,
                                            .takes_input = !exit_ && input_ && !input_ended_});
}

void Task::add_waits(std::vector<pollfd>& waits) const {
  if (report_) waits.push_back({.fd = report_.get(), .events = POLLIN});
  if (input_ && !pending_input_.empty()) waits.push_back({.fd = input_.get(), .events = POLLOUT});
  for (const Fd& output : outputs_) {
    // Output waits for the shepherd's word, which comes first on the channel.
    if (output && (exit_ || (started_ && !output_.full()))) {
      waits.push_back({.fd = output.get(), .events = POLLIN});
    }
  }
}

void Task::on_ready(int fd) {
  if (fd == report_.get()) read_report();
  if (fd == outputs_[0].get()) read_output(0);
  if (fd == outputs_[1].get()) read_output(1);
  if (fd != input_.get()) return;
  // A terminal that nobody has open reports a hang-up for ever, and takes nothing.
  if (has_terminal_ && !outputs_[0]) return stop_input();
  write_input();
}

bool Task::read_output(std::size_t index) {
  Fd& output = outputs_.at(index);
  const ssize_t count = ::read(output.get(), scratch().data(), scratch().size());
  if (count <= 0) {
    if (count == 0 || errno != EAGAIN) output.reset();
    return false;
  }
  // Once the task has ended, what its children write is read and dropped: a closed pipe would kill them.
  if (!exit_ && !released_) {
    output_.append(index == 0 ? wire::StreamId::out : wire::StreamId::err,
                   {scratch().data(), static_cast<std::size_t>(count)});
  }
  return true;
}

void Task::read_report() {
  const ssize_t count = ::read(report_.get(), scratch().data(), scratch().size());
  if (count < 0 && errno == EAGAIN) return;
  if (count <= 0) {
    report_.reset();
    next_kill_.reset();
  } else {
    reports_.feed({scratch().data(), static_cast<std::size_t>(count)});
  }
  while (const auto message = reports_.next()) {
    if (message->type == Spawned::kType) {
      started_ = true;
      command_ = static_cast<pid_t>(wire::decode<Spawned>(message->payload).pid);
    } else if (message->type == Emptied::kType) {
      is_emptied_ = true;
    } else {
      reported_ = wire::decode<wire::Exit>(message->payload);
      is_emptied_ = reported_->alone;
    }
  }
  if (exit_) return;
  if (!report_ && !reported_) {
    // The shepherd was killed. Nobody can learn how the command ends, so it ends now.
    handle(wire::Signal{.number = SIGKILL});
    started_ = true;
    reported_ = {.ending = wire::Ending::signaled, .code = SIGKILL};
  }
  // A task that is being killed ends when its whole tree has.
  if (reported_ && !next_kill_) conclude(*reported_);
}

void Task::conclude(wire::Exit exit) {
  // All that the command wrote is in the kernel's buffers by now, but its children may write for ever.
  for (std::size_t index = 0; index < outputs_.size(); ++index) {
    const std::uint64_t limit = output_.end() + wire::OutputBuffer::kWindow;
    for (int reads = 0; reads < 1024 && outputs_.at(index) && output_.end() < limit && read_output(index);) {
      ++reads;
    }
  }
  stop_input();
  exit.task = id_;
  exit.duration_us = static_cast<std::uint64_t>((Clock::now() - began_) / std::chrono::microseconds(1));
  if (timed_out_) exit.ending = wire::Ending::timed_out;
  exit_ = std::move(exit);
  timeout_.reset();
}

void Task::hold_time(bool is_held) {
  if (is_held && timeout_) time_left_ = *timeout_ - Clock::now();
  if (is_held) return timeout_.reset();
  if (time_left_ && !exit_) timeout_ = Clock::now() + *time_left_;
  time_left_.reset();
}

std::optional<Clock::time_point> Task::deadline() const {
  return next_kill_ ? next_kill_ : timeout_;
}

void Task::on_time(Clock::time_point now) {
  const auto due = deadline();
  if (!due || now < *due) return;
  if (!next_kill_) timed_out_ = true;
  timeout_.reset();
  kill();
}

void Task::tell(std::string& outbox, bool alone) {
  if (!released_) {
    if (started_ && !std::exchange(told_started_, true)) {
      wire::append_message(outbox, wire::Started{.task = id_, .pid = static_cast<std::uint32_t>(command_)});
    }
    if (input_ack_.count > 0 || input_ack_.closed) {
      input_ack_.task = id_;
      wire::append_message(outbox, std::exchange(input_ack_, {}));
    }
    if (sent_ < output_.end()) {
      const wire::Chunk chunk = output_.from(sent_);
      wire::append_message(
          outbox, wire::Output{.task = id_, .offset = sent_, .stream = chunk.stream, .data = chunk.data});
      sent_ = chunk.end();
    }
    if (exit_ && sent_ == output_.end() && !std::exchange(told_exit_, true)) {
      exit_->alone = alone;
      wire::append_message(outbox, *exit_);
    }
  }
  if (!report_ && std::exchange(owes_killed_, false)) wire::append_message(outbox, wire::Killed{.task = id_});
}

}  // namespace cubby::guest
