#include "async/stream.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/error.hpp"

namespace cubby {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using State = Progress::State;

bool is_unix_socket(int fd) {
  int domain = AF_UNIX;
  socklen_t size = sizeof domain;
  ::getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size);
  return domain == AF_UNIX;
}

}  // namespace

struct Stream::Descriptor : asio::posix::stream_descriptor {
  using asio::posix::stream_descriptor::stream_descriptor;

  Task<bool> await(wait_type event) {
    error_code error;
    co_await async_wait(event, asio::redirect_error(asio::use_awaitable, error));
    co_return !error && is_open();
  }

  // Asio can report an event of a descriptor that was just closed as one of the next to be opened.
  Task<bool> await_truly(wait_type event, const unsigned* interruptions) {
    const unsigned before = *interruptions;
    pollfd state{.fd = native_handle(), .events = static_cast<short>(event == wait_read ? POLLIN : POLLOUT)};
    while (*interruptions == before) {
      const bool has_woken = co_await await(event);
      if (!has_woken) break;
      if (::poll(&state, 1, 0) > 0) co_return true;
    }
    co_return false;
  }
};

Stream::Stream(Fd fd) : descriptor_(std::make_unique<Descriptor>(event_loop(), fd.get())) {
  fd.release();
  descriptor_->non_blocking(true);
}

Stream::~Stream() = default;

int Stream::fd() const {
  return descriptor_->native_handle();
}

Task<std::size_t> Stream::read_some(std::span<char> buffer) {
  error_code ended;
  co_return co_await descriptor_->async_read_some(asio::buffer(buffer.data(), buffer.size()),
                                                  asio::redirect_error(asio::use_awaitable, ended));
}

Progress Stream::read_now(std::span<char> buffer) {
  if (fd() < 0) return {.state = State::broken};
  if (layer_) return layer_->read(buffer);
  const ssize_t count = ::recv(fd(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count > 0) return {.count = static_cast<std::size_t>(count)};
  if (count == 0) return {.state = State::ended};
  return {.state = errno == EAGAIN ? State::needs_input : State::broken};
}

Task<bool> Stream::receive(std::string& input, std::size_t limit) {
  static std::array<char, kMaxReceive> buffer;
  limit = std::min(limit, buffer.size());
  const unsigned interruptions = interruptions_;
  Progress progress = is_drained_ ? Progress{.state = State::needs_input} : read_now({buffer.data(), limit});
  const bool was_ready = progress.state == State::done;
  while (progress.state == State::needs_input || progress.state == State::needs_room) {
    const bool is_ready = co_await ready_after(progress);
    if (!is_ready || interruptions != interruptions_) break;
    progress = read_now({buffer.data(), limit});
  }
  input.append(buffer.data(), progress.count);
  // After a short read, another would only find that there is no more.
  is_drained_ = !layer_ && progress.count > 0 && progress.count < limit;
  is_broken_ = progress.state != State::done && progress.state != State::ended;
  // A peer that never lets the socket run dry must not keep the loop to itself.
  if (was_ready && !is_drained_) co_await yield();
  co_return progress.state == State::done;
}

Task<bool> Stream::write_all(std::string_view data) {
  while (layer_ && !data.empty()) {
    const Progress progress = fd() < 0 ? Progress{.state = State::broken} : layer_->write(data);
    data.remove_prefix(progress.count);
    if (progress.state != State::done && !co_await ready_after(progress)) co_return false;
  }
  error_code error;
  if (!data.empty()) data.remove_prefix(try_write(data));
  while (!data.empty() && !error) {
    data.remove_prefix(co_await descriptor_->async_write_some(
        asio::buffer(data.data(), data.size()), asio::redirect_error(asio::use_awaitable, error)));
  }
  co_return data.empty();
}

std::size_t Stream::try_write(std::string_view data) const {
  const ssize_t count = ::send(fd(), data.data(), data.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  return count < 0 ? 0 : static_cast<std::size_t>(count);
}

Task<> Stream::end_writing() {
  while (layer_ && fd() >= 0) {
    const Progress progress = layer_->end_writing();
    if (!co_await ready_after(progress)) break;
  }
  if (const int socket = fd(); socket >= 0) ::shutdown(socket, SHUT_WR);
}

Task<> Stream::end_writing_as(const Stream& source) {
  if (!source.layer_ || !source.layer_->has_ended_silently()) co_return co_await end_writing();
  if (const int socket = fd(); socket >= 0) ::shutdown(socket, SHUT_WR);
}

Task<bool> Stream::readable() {
  return descriptor_->await_truly(Descriptor::wait_read, &interruptions_);
}

Task<bool> Stream::writable() {
  return descriptor_->await_truly(Descriptor::wait_write, &interruptions_);
}

Task<bool> Stream::ready_after(Progress progress) {
  if (progress.state == State::needs_input) return descriptor_->await(Descriptor::wait_read);
  if (progress.state == State::needs_room) return descriptor_->await(Descriptor::wait_write);
  return []() -> Task<bool> { co_return false; }();
}

Task<> Stream::hung_up() {
  // A TCP peer's close raises only EPOLLRDHUP, for which Asio does not ask.
  if (descriptor_->is_open() && !is_unix_socket(fd())) {
    Fd watcher(check(::epoll_create1(EPOLL_CLOEXEC), "watch a connection"));
    epoll_event wanted{.events = EPOLLRDHUP};
    check(::epoll_ctl(watcher.get(), EPOLL_CTL_ADD, fd(), &wanted), "watch a connection");
    hang_ups_ = std::make_unique<Stream>(std::move(watcher));
    co_await hang_ups_->readable();
    co_return;
  }
  while (descriptor_->is_open()) {
    co_await descriptor_->await(Descriptor::wait_error);
    pollfd state{.fd = fd()};
    if (::poll(&state, 1, 0) > 0) break;
  }
}

void Stream::interrupt() {
  ++interruptions_;
  if (descriptor_->is_open()) descriptor_->cancel();
}

void Stream::close() {
  descriptor_->close();
  if (hang_ups_) hang_ups_->descriptor_->close();
}

void Stream::abort() {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  if (fd() >= 0) ::setsockopt(fd(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  close();
}

}  // namespace cubby
