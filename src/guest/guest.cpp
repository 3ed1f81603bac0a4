#include "guest/guest.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include <climits>

#include "guest/process_tree.hpp"
#include "guest/rename_helper.hpp"

namespace cubby::guest {

Guest::Guest(Fd channel, Fd door, Fd renames)
    : channel_(std::move(channel)), renames_(std::move(renames)), door_(std::move(door)) {
  set_nonblocking(channel_.get());
  // The kernel then reaps our children, and the orphans that come to pid 1.
  std::ignore = std::signal(SIGCHLD, SIG_IGN);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
}

void Guest::run() {
  while (wait_and_serve()) {
    send();
    if (std::erase_if(tasks_, [](const auto& entry) { return entry.second.finished(); }) > 0 &&
        tasks_.empty()) {
      outbox_.shrink_to_fit();
      std::ignore = ::malloc_trim(0);
    }
    const auto has_ended = [](const auto& entry) { return entry.second.has_told_exit(); };
    if (terminating_ && outbox_.empty() && std::ranges::all_of(tasks_, has_ended) && ::kill(-1, 0) < 0) {
      return;
    }
  }
}

bool Guest::wait_and_serve() {
  const short channel_events = outbox_.empty() ? POLLIN : POLLIN | POLLOUT;
  std::vector<pollfd> waits{{.fd = channel_.get(), .events = channel_events},
                            {.fd = renames_.get(), .events = POLLIN},
                            {.fd = door_.listener(), .events = POLLIN}};
  std::vector<Task*> owners(waits.size());
  for (auto& [id, task] : tasks_) {
    task.add_waits(waits);
    owners.resize(waits.size(), &task);
  }
  check(retry([&] { return ::poll(waits.data(), waits.size(), poll_timeout()); }), "wait for events");

  if (waits[1].revents != 0) answer_rename(renames_.get());
  if (waits[2].revents != 0) door_.knock(outbox_);
  for (std::size_t i = 0; i < waits.size(); ++i) {
    if (owners[i] != nullptr && waits[i].revents != 0) owners[i]->on_ready(waits[i].fd);
  }
  const Clock::time_point now = Clock::now();
  for (auto& [id, task] : tasks_) task.on_time(now);
  return waits[0].revents == 0 || receive();
}

int Guest::poll_timeout() const {
  // Nothing reports the end of a process that is no task's.
  if (terminating_) return 5;
  std::optional<Clock::time_point> earliest;
  for (const auto& [id, task] : tasks_) {
    if (const auto due = task.deadline(); due && (!earliest || due < earliest)) earliest = due;
  }
  if (!earliest) return -1;
  return static_cast<int>(
      std::clamp<Millis::rep>(std::chrono::ceil<Millis>(*earliest - Clock::now()).count(), 0, INT_MAX));
}

bool Guest::receive() {
  static std::array<char, wire::kMaxFrame> buffer;
  const ssize_t count = ::read(channel_.get(), buffer.data(), buffer.size());
  if (count <= 0) return count < 0 && errno == EAGAIN;
  inbox_.feed({buffer.data(), static_cast<std::size_t>(count)});
  while (const auto message = inbox_.next()) dispatch(*message);
  return true;
}

template <typename Message>
void Guest::forward(const wire::RawMessage& message) {
  const auto decoded = wire::decode<Message>(message.payload);
  if (const auto found = tasks_.find(decoded.task); found != tasks_.end()) {
    found->second.handle(decoded);
  } else if constexpr (std::is_same_v<Message, wire::Kill>) {
    wire::append_message(outbox_, wire::Killed{.task = decoded.task});
  }
}

void Guest::dispatch(const wire::RawMessage& message) {
  using namespace wire;
  switch (message.type) {
    case Hello::kType:
      return greet(decode<Hello>(message.payload));
    case Start::kType: {
      const auto start = decode<Start>(message.payload);
      tasks_.try_emplace(start.task, start,
                         start.operation == Operation::answer ? door_.take_caller() : Fd());
      return;
    }
    case Input::kType:
      return forward<Input>(message);
    case CloseInput::kType:
      return forward<CloseInput>(message);
    case Ack::kType:
      return forward<Ack>(message);
    case Signal::kType:
      return forward<Signal>(message);
    case Kill::kType:
      return forward<Kill>(message);
    case Resize::kType:
      return forward<Resize>(message);
    case CloseOutput::kType:
      return forward<CloseOutput>(message);
    case Release::kType:
      return forward<Release>(message);
    case Terminate::kType:
      return terminate();
    case KillAll::kType:
      return kill_all();
    case HoldTime::kType:
      for (auto& [id, task] : tasks_) task.hold_time(wire::decode<HoldTime>(message.payload).is_held);
      return;
    default:
      return;
  }
}

void Guest::terminate() {
  terminating_ = true;
  ::kill(-1, SIGTERM);
  ::kill(-1, SIGCONT);
  for (auto& [id, task] : tasks_) {
    task.hang_up();
    task.abort_file_operation();
  }
}

void Guest::kill_all() {
  std::set<pid_t> cleaning_up;
  for (const auto& [id, task] : tasks_) {
    if (const pid_t pid = task.file_operation()) cleaning_up.insert(pid);
  }
  if (cleaning_up.empty()) {
    ::kill(-1, SIGKILL);
    return;
  }
  // In this order, a program that has asked for a restore never sees its call break off.
  kill_descendants(::getpid(), cleaning_up);
  for (auto& [id, task] : tasks_) task.abort_file_operation();
}

void Guest::greet(const wire::Hello& hello) {
  terminating_ = false;  // the daemon that asked for it is gone
  outbox_ = hello.nonce;
  for (auto& [id, task] : tasks_) task.resume(outbox_);
  wire::append_message(outbox_, wire::Welcome{});
  door_.knock_again(outbox_);
}

void Guest::send() {
  bool alone = true;
  for (const auto& [id, task] : tasks_) {
    has_strays_ = has_strays_ || task.has_left_strays();
    alone = alone && !has_strays_ && !task.may_write();
  }
  while (true) {
    // Tasks take turns, one chunk each, and only when the channel has room: a slow daemon holds back output
    // instead of growing this buffer.
    if (outbox_.size() < wire::kMaxFrame) {
      for (auto& [id, task] : tasks_) task.tell(outbox_, alone);
    }
    const ssize_t count = outbox_.empty() ? 0 : ::write(channel_.get(), outbox_.data(), outbox_.size());
    if (count <= 0) return;
    outbox_.erase(0, static_cast<std::size_t>(count));
  }
}

}  // namespace cubby::guest
