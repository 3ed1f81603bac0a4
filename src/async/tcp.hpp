// Making connections, and joining two of them.
#pragma once

#include "async/stream.hpp"
#include "base/inet.hpp"
#include "base/units.hpp"

namespace cubby {

// Throws if it is refused, or has no answer in time, or the stream is closed meanwhile.
Task<> connect(Stream& stream, Endpoint to, Millis patience);
// Empty once the listener is closed. It lets other tasks run between connections.
Task<Fd> accept(Stream& listener);
// A peer that closes looks like one that only stops writing. On the connections of this listener the kernel
// finds out which it was, about a minute later, and is_gone then says so.
void probe_idle_peers(int listener);
bool is_gone(const Stream& stream);

enum class Copied : std::uint8_t { all, source_broke, sink_broke };
// Copies until `from` ends, or `limit` bytes have gone, and adds them to `count` as they go. Between plain
// sockets, the bytes of a fast stream stay in the kernel.
Task<Copied> copy(Stream& from, Stream& to, std::uint64_t& count, std::uint64_t limit = kMaxSize);
// Resets a stream, once what was written to it has gone out.
Task<> break_off(Stream& stream);
// Copies to the end, and passes on whether that was an orderly one.
Task<> pour(Stream& from, Stream& to, std::uint64_t& count);

struct Traffic {
  std::uint64_t sent = 0;  // by the client
  std::uint64_t received = 0;
};
// Pours both ways, until both have ended.
Task<> tunnel(Stream& client, Stream& server, Traffic& traffic);

}  // namespace cubby
