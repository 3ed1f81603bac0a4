#include "async/stream.hpp"

#include <sys/socket.h>

#include "base/socket.hpp"
#include "support.hpp"

namespace cubby {
namespace {

struct Connection {
  Connection() {
    auto [ours, theirs] = make_socket_pair(SOCK_STREAM);
    stream = std::make_unique<Stream>(std::move(ours));
    peer = std::move(theirs);
  }
  void make_readable() const { ASSERT_EQ(::send(peer.get(), "x", 1, 0), 1); }

  std::unique_ptr<Stream> stream;
  Fd peer;
};

Task<> await_input(Stream* stream, bool* is_readable) {
  *is_readable = co_await stream->readable();
}

// The loop learns of both events at once, and handles the second after its stream has been replaced.
Task<> replace_a_stream_whose_event_is_queued(bool* is_readable) {
  const Connection first;
  Connection second;
  first.make_readable();
  second.make_readable();
  co_await first.stream->readable();
  second.stream.reset();

  const Connection silent;
  TaskGroup waiter;
  waiter.spawn("waiting", await_input(silent.stream.get(), is_readable));
  co_await yield();
  silent.stream->interrupt();
  co_await waiter.join();
}

TEST(Stream, IsNotReadableForAnEventOfOneThatWasClosed) {
  bool is_readable = true;
  run_to_completion(replace_a_stream_whose_event_is_queued(&is_readable));
  EXPECT_FALSE(is_readable);
}

}  // namespace
}  // namespace cubby
