#include "guest/guest.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include <climits>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "guest/elevator.hpp"
#include "guest/process_tree.hpp"
#include "guest/rename_helper.hpp"
#include "guest/scratch.hpp"

namespace cubby::guest {

Guest::Guest(Means means)
    : channel_(std::move(means.channel)), renames_(std::move(means.renames)), door_(std::move(means.door)) {
  set_nonblocking(channel_.get());
  // The kernel then reaps our children, and the orphans that come to pid 1.
  std::ignore = std::signal(SIGCHLD, SIG_IGN);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  if (means.isolate) isolate_.emplace(std::move(means.isolate));
  if (means.kernel != Kernel::host) relay_.listen();
  if (means.kernel == Kernel::gvisor) sudo_ = listen_for_sudo();
  if (means.kernel == Kernel::microvm)
    memory_events_ = open_at(AT_FDCWD, "/sys/fs/cgroup/memory.events", O_RDONLY);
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
                            {.fd = door_.listener(), .events = POLLIN},
                            {.fd = sudo_.get(), .events = POLLIN}};
  const std::size_t relayed = waits.size();
  relay_.add_waits(waits);
  std::vector<Task*> owners(waits.size());
  for (auto& [id, task] : tasks_) {
    task.add_waits(waits);
    owners.resize(waits.size(), &task);
  }
  check(retry([&] { return ::poll(waits.data(), waits.size(), poll_timeout()); }), "wait for events");

  if (waits[1].revents != 0) answer_rename(renames_.get());
  if (waits[2].revents != 0) door_.knock(outbox_);
  if (waits[3].revents != 0) {
    answer_sudo(sudo_.get());
    has_strays_ = true;
  }
  relay_.on_ready(waits.data() + relayed);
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
  if (!earliest) return has_strays_ && tasks_.empty() ? 1000 : -1;
  return static_cast<int>(
      std::clamp<Millis::rep>(std::chrono::ceil<Millis>(*earliest - Clock::now()).count(), 0, INT_MAX));
}

bool Guest::receive() {
  static std::array<char, wire::kMaxFrame> buffer;
  iovec payload{.iov_base = buffer.data(), .iov_len = buffer.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr received{
      .msg_iov = &payload, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  // A microVM's is a serial port.
  if (memory_events_) received.msg_controllen = 0;
  const ssize_t count =
      memory_events_ ? ::readv(channel_.get(), &payload, 1) : ::recvmsg(channel_.get(), &received, 0);
  if (count <= 0) return count < 0 && errno == EAGAIN;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&received);
      header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    int passed = -1;
    std::memcpy(&passed, CMSG_DATA(header), sizeof passed);
    check(::dup2(Fd(passed).get(), channel_.get()), "take a new channel");
    set_nonblocking(channel_.get());
    has_strays_ = true;  // CRIU has restored us, and may have given us orphans
  }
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
      if (!first_task_) first_task_ = file_clock();
      tasks_.try_emplace(start.task, start, start.operation == Operation::answer ? door_.take_caller() : Fd(),
                         isolate_ ? &*isolate_ : nullptr);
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
      return hold_time(decode<HoldTime>(message.payload).is_held);
    case Settle::kType:
      return settle();
    case Rename::kType: {
      const std::string name = decode<Rename>(message.payload).hostname;
      std::ignore = ::sethostname(name.data(), name.size());
      return;
    }
    case Forward::kType:
      return relay_.forward(decode<Forward>(message.payload).ports);
    default:
      return;
  }
}

// CRIU cannot save a process a second time unless it is dumpable. Our extra capability protects us meanwhile.
void Guest::hold_time(bool is_held, bool is_dumpable) {
  for (auto& [id, task] : tasks_) task.hold_time(is_held);
  ::prctl(PR_SET_DUMPABLE, is_dumpable ? 1 : 0);
}

void Guest::settle() {
  hold_time(/*is_held=*/true, /*is_dumpable=*/true);
  take_census();
  const bool has_tasks =
      !std::ranges::all_of(tasks_, [](const auto& entry) { return entry.second.has_told_exit(); });
  const bool is_empty = !has_tasks && census_.is_empty() && !(first_task_ && has_scratch_since(*first_task_));
  wire::append_message(outbox_, wire::Settled{.is_empty = is_empty});
}

std::uint64_t Guest::count_out_of_memory_kills() const {
  const auto awaits_verdict = [](const auto& entry) { return entry.second.has_exit_to_tell(); };
  if (!memory_events_ || std::ranges::none_of(tasks_, awaits_verdict)) return census_.out_of_memory_kills;
  const std::string events = read_at(memory_events_.get(), 0, 512, "memory.events");
  const std::vector<std::string_view> all = words(events);
  const auto name = std::ranges::find(all, "oom_kill");
  return all.end() - name > 1 ? parse_number<std::uint64_t>(name[1]).value_or(0) : 0;
}

void Guest::take_census() {
  wire::Census census{.out_of_memory_kills = count_out_of_memory_kills()};
  bool has_shepherds = false;
  for (const auto& [id, task] : tasks_) {
    has_strays_ = has_strays_ || task.has_left_strays();
    has_shepherds = has_shepherds || task.has_shepherd();
    if (task.lingers()) census.lingering.push_back(id);
  }
  if (has_strays_ && !has_shepherds) has_strays_ = ::kill(-1, 0) == 0;
  census.has_strays = has_strays_;
  if (census != census_) wire::append_message(outbox_, census_ = std::move(census));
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
  hold_time(/*is_held=*/false);
  outbox_ = hello.nonce;
  wire::append_message(outbox_, census_);
  for (auto& [id, task] : tasks_) task.resume(outbox_);
  wire::append_message(outbox_, wire::Welcome{});
  door_.knock_again(outbox_);
}

void Guest::send() {
  take_census();
  const bool alone = !has_strays_ &&
                     std::ranges::none_of(tasks_, [](const auto& entry) { return entry.second.may_write(); });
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
