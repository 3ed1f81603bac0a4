#include "sandbox/guest_task.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace cubby::sandbox {

GuestTask::Cursor::Cursor(std::shared_ptr<GuestTask> task, std::uint64_t offset)
    : task_(std::move(task)), offset_(offset) {
  task_->cursors_.push_back(this);
}

GuestTask::Cursor::~Cursor() {
  std::erase(task_->cursors_, this);
  // The cursors that remain may be waiting for output that this one held back.
  task_->output_changed_.notify();
}

Task<std::vector<wire::Chunk>> GuestTask::Cursor::read(std::uint64_t offset) {
  constexpr std::size_t kBatch = 256_KiB;
  offset_ = offset;
  GuestTask& task = *task_;
  task.acknowledge();
  while (offset >= task.output_.end() && !task.has_ended() && !cancelled_) {
    co_await task.output_changed_.wait();
    task.acknowledge();
  }
  std::vector<wire::Chunk> chunks;
  for (std::uint64_t at = offset; !cancelled_ && at < task.output_.end() && at - offset < kBatch;) {
    at = chunks.emplace_back(task.output_.from(at)).end();
  }
  co_return chunks;
}

void GuestTask::Cursor::cancel() {
  cancelled_ = true;
  task_->output_changed_.notify();
}

void GuestTask::acknowledge() {
  std::uint64_t offset = output_.end();
  for (const Cursor* cursor : cursors_) offset = std::min(offset, cursor->offset_);
  if (offset <= output_.start()) return;
  output_.drop_before(offset);
  if (!has_ended()) send(wire::Ack{.offset = offset});
}

Task<> GuestTask::started() {
  while (!started_ && !has_ended()) co_await state_changed_.wait();
  if (started_) co_return;
  check_exit();
  fail(Errc::internal, "the guest ended a task that it had not started");
}

Task<> GuestTask::ended() {
  while (!has_ended()) co_await state_changed_.wait();
}

Task<bool> GuestTask::ended_by(Clock::time_point deadline) {
  for (bool in_time = true; in_time && !has_ended();) in_time = co_await state_changed_.wait_until(deadline);
  co_return has_ended();
}

void GuestTask::check_exit() const {
  if (!exit_) fail(Errc::unavailable, "the sandbox stopped before it could answer");
  if (exit_->ending == wire::Ending::failed) {
    throw Error(errc_from_number(exit_->code), printable(exit_->message.substr(0, 1000)));
  }
}

Task<bool> GuestTask::write_input(std::string data, const bool* give_up) {
  for (std::string_view rest = data; !rest.empty();) {
    if (input_closed_ || has_ended() || (give_up != nullptr && *give_up)) co_return false;
    const std::string_view part = rest.substr(0, 64_KiB);
    if (input_pending_ + part.size() > wire::kInputCredit) {
      co_await input_changed_.wait();
      continue;
    }
    send(wire::Input{.data = part});
    if (take_) take_->add_input(part);
    has_had_input_ = true;
    input_pending_ += part.size();
    rest.remove_prefix(part.size());
  }
  co_return true;
}

void GuestTask::close_input() {
  if (!has_ended()) send(wire::CloseInput{});
  if (take_) take_->end_input();
  input_ended_ = true;
}

void GuestTask::on(const wire::Resume& resume) {
  has_had_input_ = resume.has_had_input;
  input_ended_ = !resume.takes_input;
}

void GuestTask::on(const wire::Started& started) {
  pid_ = started.pid;
  started_ = true;
  state_changed_.notify();
}

void GuestTask::on(const wire::Output& output) {
  const bool is_stream = output.stream == wire::StreamId::out || output.stream == wire::StreamId::err;
  if (!is_stream || output.offset != output_.end() || output.data.size() > wire::OutputBuffer::kMaxChunk ||
      output_.overrun()) {
    fail(Errc::internal, "the guest sent output out of turn");
  }
  output_.append(output.stream, output.data);
  if (take_) take_->add_output(output.stream, output.data);
  output_changed_.notify();
}

void GuestTask::on(const wire::InputAck& ack) {
  input_pending_ -= std::min(ack.count, input_pending_);
  input_closed_ = input_closed_ || ack.closed;
  input_changed_.notify();
}

void GuestTask::on(const wire::Exit& exit) {
  exit_ = exit;
  notify_end();
}

void GuestTask::on_lost() {
  lost_ = true;
  notify_end();
}

void GuestTask::notify_end() {
  state_changed_.notify();
  output_changed_.notify();
  input_changed_.notify();
}

}  // namespace cubby::sandbox
