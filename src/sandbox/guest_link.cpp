#include "sandbox/guest_link.hpp"

#include <sys/socket.h>

#include <array>

#include "base/random.hpp"
#include "sandbox/guest_task.hpp"

namespace cubby::sandbox {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxOutbox = 64_MiB;
constexpr std::size_t kMaxTasks = 1024;

}  // namespace

void GuestLink::take_over(Takeover takeover) {
  takeover_ = std::move(takeover);
  const wire::Hello hello{.nonce = random_bytes(16)};
  inbox_.skip_past(hello.nonce);
  outbox_ = wire::padding();
  send(hello);
}

Task<> GuestLink::run() {
  const std::exception_ptr breach = co_await attempt(receive_all());
  close();
  if (!is_parked() || breach) give_up();
  takeover_.reset();
  killing_.clear();
  answered_.notify();
  co_await drainers_.join();
  stream_->close();
  if (breach) std::rethrow_exception(breach);
}

void GuestLink::give_up() {
  on_input_ = nullptr;
  for (const auto& [id, task] : std::exchange(tasks_, {})) task->on_lost();
}

Task<std::optional<wire::Settled>> GuestLink::settle() {
  unsettle();
  ++unanswered_;
  send(wire::Settle{});
  is_holding_ = true;
  const auto deadline = Clock::now() + 10s;
  for (bool in_time = true; in_time && open_ && unanswered_ > 0;)
    in_time = co_await answered_.wait_until(deadline);
  co_return open_&& unanswered_ == 0 ? std::optional(settled_) : std::nullopt;
}

void GuestLink::unsettle() {
  if (is_parked() || !std::exchange(is_holding_, false)) return;
  wire::append_message(outbox_, wire::HoldTime{});
  outbox_ += std::exchange(held_, {});
  flush();
}

void GuestLink::reopen(Fd channel) {
  stream_ = std::make_unique<Stream>(std::move(channel));
  on_input_ = nullptr;
  open_ = true;
  unsettle();
}

void GuestLink::close() {
  open_ = false;
  stream_->interrupt();
}

Task<> GuestLink::receive_all() {
  // Shared by all links, so that an idle sandbox holds no buffer.
  static std::array<char, 256_KiB> buffer;
  while (open_) {
    // Waiting first also lets other tasks run between two reads.
    co_await stream_->readable();
    if (!open_) break;
    const ssize_t count = ::recv(stream_->fd(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN) continue;
    if (count <= 0) break;
    inbox_.feed({buffer.data(), static_cast<std::size_t>(count)});
    while (const auto message = inbox_.next()) dispatch(*message);
  }
}

template <wire::Message T>
void GuestLink::deliver(const wire::RawMessage& message) {
  const T decoded = wire::decode<T>(message.payload);
  const auto found = tasks_.find(decoded.task);
  if (found == tasks_.end()) return;
  found->second->on(decoded);
  if constexpr (std::is_same_v<T, wire::Exit>) tasks_.erase(found);
}

void GuestLink::dispatch(const wire::RawMessage& message) {
  switch (message.type) {
    case wire::Started::kType:
      return deliver<wire::Started>(message);
    case wire::Output::kType:
      return deliver<wire::Output>(message);
    case wire::InputAck::kType:
      return deliver<wire::InputAck>(message);
    case wire::Exit::kType:
      return deliver<wire::Exit>(message);
    case wire::Killed::kType:
      killing_.erase(wire::decode<wire::Killed>(message.payload).task);
      return answered_.notify();
    case wire::Resume::kType:
      return resume(wire::decode<wire::Resume>(message.payload));
    case wire::Census::kType:
      census_ = wire::decode<wire::Census>(message.payload);
      return;
    case wire::Settled::kType:
      settled_ = wire::decode<wire::Settled>(message.payload);
      unanswered_ -= unanswered_ > 0 ? 1 : 0;
      return answered_.notify();
    case wire::Knock::kType:
      return on_knock_();
    case wire::Welcome::kType:
      if (const auto takeover = std::exchange(takeover_, std::nullopt)) takeover->on_complete();
      return;
    default:
      return;
  }
}

void GuestLink::resume(const wire::Resume& resume) {
  if (!takeover_ || tasks_.size() >= kMaxTasks || tasks_.contains(resume.task) || resume.offset > kMaxSize) {
    fail(Errc::internal, "the guest resumed a task that it cannot have");
  }
  const auto& on_task = takeover_->on_task;
  const auto task =
      std::make_shared<GuestTask>(shared_from_this(), resume.task, resume.offset, resume.input_pending);
  task->on(resume);
  tasks_[resume.task] = task;
  on_task(task, resume.note);
}

std::shared_ptr<GuestTask> GuestLink::start(const wire::Start& start) {
  if (!open_) fail(Errc::unavailable, "the sandbox has just stopped; try again");
  if (tasks_.size() >= kMaxTasks) {
    fail(Errc::unavailable, "the sandbox has {} jobs and file operations running, which is the limit",
         kMaxTasks);
  }
  auto task = std::make_shared<GuestTask>(shared_from_this(), start.task, 0, 0);
  tasks_[start.task] = task;
  send(start);
  return task;
}

Task<> GuestLink::kill(wire::TaskId task) {
  if (!open_) co_return;
  killing_.insert(task);
  send(wire::Kill{.task = task});
  const auto deadline = Clock::now() + 30s;
  while (killing_.contains(task)) {
    if (!co_await answered_.wait_until(deadline)) {
      fail(Errc::unavailable,
           "some of the job's processes have not ended yet; stopping the sandbox ends them all");
    }
  }
}

void GuestLink::flush() {
  if (outbox_.size() > kMaxOutbox) close();  // the guest has stopped reading
  if (!open_) return outbox_.clear();
  if (draining_) return;
  outbox_.erase(0, stream_->try_write(outbox_));
  if (outbox_.empty()) {
    if (outbox_.capacity() > 4_KiB) outbox_.shrink_to_fit();
    return;
  }
  draining_ = true;
  drainers_.spawn("writing to a guest", drain());
}

Task<> GuestLink::drain() {
  while (open_ && !outbox_.empty()) {
    const std::string bytes = std::exchange(outbox_, {});
    if (!co_await stream_->write_all(bytes)) break;
  }
  draining_ = false;
}

}  // namespace cubby::sandbox
