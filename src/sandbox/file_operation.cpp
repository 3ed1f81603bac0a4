#include "sandbox/file_operation.hpp"

#include "base/log.hpp"

namespace cubby::sandbox {

FileOperation::~FileOperation() {
  try {
    if (!task_->has_ended()) task_->send(wire::Kill{});
    task_->send(wire::Release{});
    task_->abandon();
  } catch (const std::exception& error) {
    log::failure("ending a file operation", error);
  }
}

void FileOperation::check_outcome() const {
  task_->check_exit();
  if (const auto& exit = task_->exit(); exit && exit->ending != wire::Ending::exited) {
    fail(Errc::unavailable,
         "the file operation was killed; the sandbox may be stopping, or over its memory or disk limit");
  }
}

Task<std::string> FileOperation::read() {
  std::string data;
  for (const wire::Chunk& chunk : co_await cursor_.read(offset_)) data += chunk.data;
  offset_ += data.size();
  if (data.empty() && !cancelled_) check_outcome();
  co_return data;
}

Task<std::string> FileOperation::read_all(std::size_t limit) {
  std::string all;
  for (std::string part = co_await read(); !part.empty(); part = co_await read()) {
    all += part;
    if (all.size() > limit) fail(Errc::too_large, "it is over the limit of {}", format_size(limit));
  }
  co_return all;
}

void FileOperation::cancel() {
  cancelled_ = true;
  cursor_.cancel();
}

Task<> FileOperation::finish() {
  co_await task_->ended();
  co_await check_disk_();
  check_outcome();
}

Task<> FileOperation::upload(Upload source) {
  // If the guest takes no more, it has either failed, or found the end of an archive ahead of its padding.
  bool wanted = true;
  for (std::string part = co_await source(); !part.empty(); part = co_await source()) {
    if (wanted) wanted = co_await task_->write_input(std::move(part));
    if (!wanted) co_await finish();
  }
  task_->close_input();
  co_await finish();
}

Task<> FileOperation::upload_all(std::string contents) {
  const Upload source = [&]() -> Task<std::string> { co_return std::exchange(contents, {}); };
  co_await upload(source);
}

}  // namespace cubby::sandbox
