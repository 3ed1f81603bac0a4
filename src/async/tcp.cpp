#include "async/tcp.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <vector>

#include "async/alarm.hpp"
#include "async/pause.hpp"
#include "base/error.hpp"

namespace cubby {
namespace {

constexpr std::size_t kPipeSize = 1_MiB;
constexpr std::size_t kMaxPipes = 16;
// Less is copied sooner than spliced.
constexpr std::size_t kWorthSplicing = 16_KiB;
constexpr std::chrono::seconds kFlushPatience(5);

// A stream borrows a pipe only while bytes are in it, so a few serve every connection.
class PipePool {
 public:
  std::optional<Pipe> take() {
    std::array<int, 2> ends{};
    if (idle_.empty() && count_ < kMaxPipes && ::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) == 0) {
      ::fcntl(ends[0], F_SETPIPE_SZ, kPipeSize);
      idle_.push_back({.read = Fd(ends[0]), .write = Fd(ends[1])});
      ++count_;
    }
    if (idle_.empty()) return std::nullopt;
    Pipe pipe = std::move(idle_.back());
    idle_.pop_back();
    return pipe;
  }

  void give_back(Pipe pipe, bool is_empty) {
    if (is_empty) return idle_.push_back(std::move(pipe));
    --count_;
  }

 private:
  std::vector<Pipe> idle_;
  std::size_t count_ = 0;
};

PipePool& pipes() {
  static PipePool pool;
  return pool;
}

ssize_t splice_now(int from, int to, std::size_t size) {
  return ::splice(from, nullptr, to, nullptr, size, SPLICE_F_NONBLOCK | SPLICE_F_MOVE);
}

// Moves what `from` has now, and sets `moved`. The end of the stream is left for a read to find.
Task<Copied> splice_some(Stream& from, Stream& to, Pipe pipe, std::uint64_t limit, std::size_t& moved) {
  const ssize_t taken = splice_now(from.fd(), pipe.write.get(), std::min<std::uint64_t>(limit, kPipeSize));
  Copied result = taken >= 0 || errno == EAGAIN ? Copied::all : Copied::source_broke;
  moved = static_cast<std::size_t>(std::max<ssize_t>(taken, 0));
  std::size_t left = moved;
  while (left > 0 && result == Copied::all) {
    if (const ssize_t given = splice_now(pipe.read.get(), to.fd(), left); given > 0) {
      left -= static_cast<std::size_t>(given);
    } else if (errno != EAGAIN || !co_await to.writable()) {
      result = Copied::sink_broke;
    }
  }
  pipes().give_back(std::move(pipe), left == 0);
  co_return result;
}

}  // namespace

Task<> connect(Stream& stream, Endpoint to, Millis patience) {
  sockaddr_storage raw;
  const socklen_t size = to.to(raw);
  int error = ::connect(stream.fd(), reinterpret_cast<const sockaddr*>(&raw), size) < 0 ? errno : 0;
  if (error == EINPROGRESS) {
    // On this machine the answer has come already.
    if (pollfd state{.fd = stream.fd(), .events = POLLOUT}; ::poll(&state, 1, 0) == 0) {
      const Alarm alarm(Clock::now() + patience, [&] { stream.close(); });
      co_await stream.writable();
      error = alarm.has_rung() ? ETIMEDOUT : ECONNABORTED;
    }
    socklen_t length = sizeof error;
    ::getsockopt(stream.fd(), SOL_SOCKET, SO_ERROR, &error, &length);
  }
  if (error != 0) throw_os_error(error, "connect to " + to.text());
}

Task<Fd> accept(Stream& listener) {
  // With a queue of connections, this returns at once, but behind the tasks that are ready.
  for (bool is_open = co_await listener.readable(); is_open; is_open = co_await listener.readable()) {
    Fd socket(::accept4(listener.fd(), nullptr, nullptr, SOCK_CLOEXEC));
    if (socket) co_return socket;
    if (errno == EAGAIN || errno == ECONNABORTED) continue;
    co_await pause_until(Clock::now() + Millis(100));  // out of descriptors
  }
  co_return Fd();
}

void probe_idle_peers(int listener) {
  constexpr int kIdleSeconds = 5;
  keep_alive(listener);
  set_socket_option(listener, IPPROTO_TCP, TCP_KEEPIDLE, kIdleSeconds);
  set_socket_option(listener, IPPROTO_TCP, TCP_KEEPINTVL, kIdleSeconds);
}

bool is_gone(const Stream& stream) {
  pollfd state{.fd = stream.fd()};
  return ::poll(&state, 1, 0) > 0 && (state.revents & POLLERR) != 0;
}

Task<Copied> copy(Stream& from, Stream& to, std::uint64_t& count, std::uint64_t limit) {
  const bool can_splice = !from.has_layer() && !to.has_layer();
  for (std::size_t last = 0; limit > 0; limit -= last, count += last) {
    std::optional<Pipe> pipe = can_splice && last >= kWorthSplicing ? pipes().take() : std::nullopt;
    if (pipe) {
      const Copied result = co_await splice_some(from, to, std::move(*pipe), limit, last);
      if (result != Copied::all) co_return result;
      if (last > 0 && last < limit) co_await from.readable();
      continue;
    }
    std::string data;
    const bool has_more = co_await from.receive(data, std::min<std::uint64_t>(limit, Stream::kMaxReceive));
    if (!has_more) co_return from.is_broken() ? Copied::source_broke : Copied::all;
    if (!co_await to.write_all(data)) co_return Copied::sink_broke;
    last = data.size();
  }
  co_return Copied::all;
}

Task<> break_off(Stream& stream) {
  // With this, it is writable only when nothing is unsent.
  const int one = 1;
  if (::setsockopt(stream.fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &one, sizeof one) == 0) {
    const Alarm alarm(Clock::now() + kFlushPatience, [&] { stream.abort(); });
    co_await stream.writable();
  }
  stream.abort();
}

Task<> pour(Stream& from, Stream& to, std::uint64_t& count) {
  const Copied result = co_await copy(from, to, count);
  if (result == Copied::all) co_return co_await to.end_writing_as(from);
  if (result == Copied::source_broke) co_return co_await break_off(to);
  // A sink that has broken may still have an answer to read, for which the other direction gets a moment.
  const Alarm alarm(Clock::now() + kFlushPatience, [&] {
    from.abort();
    to.abort();
  });
  std::string unwanted;
  while (co_await from.receive(unwanted)) unwanted.clear();
}

Task<> tunnel(Stream& client, Stream& server, Traffic& traffic) {
  TaskGroup other_way;
  other_way.spawn("a tunnel", pour(server, client, traffic.received));
  co_await pour(client, server, traffic.sent);
  co_await other_way.join();
}

}  // namespace cubby
