#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "async/task.hpp"
#include "base/fd.hpp"

namespace cubby {

// What a read or write that does not wait came to.
struct Progress {
  enum class State : std::uint8_t { done, needs_input, needs_room, ended, broken };
  State state = State::done;
  std::size_t count = 0;
};

// A protocol between a socket and its user, such as TLS. No call waits.
class StreamLayer {
 public:
  virtual ~StreamLayer() = default;
  virtual Progress read(std::span<char> buffer) = 0;
  // After a wait, it must be given the same bytes again.
  virtual Progress write(std::string_view data) = 0;
  virtual Progress end_writing() = 0;
  // Whether the socket ended with no word of that in the protocol, so that anyone might have ended it.
  virtual bool has_ended_silently() const = 0;
};

// A socket, or another descriptor that can be polled, on the event loop. One task may read while one writes.
// A peer that went away is no exception here: it is the end of the stream.
class Stream {
 public:
  explicit Stream(Fd fd);
  ~Stream();

  // -1 once it is closed.
  int fd() const;
  // Holds that for as long as the stream lives.
  void keep(std::shared_ptr<void> token) { token_ = std::move(token); }
  // receive, write_all and end_writing go through it from now on.
  void set_layer(std::unique_ptr<StreamLayer> layer) { layer_ = std::move(layer); }
  bool has_layer() const { return layer_ != nullptr; }

  // 0 at the end of the stream, or when interrupted.
  Task<std::size_t> read_some(std::span<char> buffer);
  // Appends what a socket has, up to `limit` bytes. It holds no buffer while it waits. False at the end of
  // the stream, or when interrupted.
  Task<bool> receive(std::string& input, std::size_t limit = kMaxReceive);
  // Whether the end that receive found was not an orderly one.
  bool is_broken() const { return is_broken_; }

  // False if not everything could be written.
  Task<bool> write_all(std::string_view data);
  // Writes what fits now to a socket, and returns how much that was.
  std::size_t try_write(std::string_view data) const;
  // The peer reads to the end of the stream, and may go on writing.
  Task<> end_writing();
  // The same, but silently if `source` ended so: the peer decides whether it has had everything.
  Task<> end_writing_as(const Stream& source);

  // False when interrupted.
  Task<bool> readable();
  Task<bool> writable();
  // Waits for what the last try lacked, and may return early. False if waiting is of no use.
  Task<bool> ready_after(Progress progress);
  // Returns when the peer has closed its end, or we have, without reading what it sent.
  Task<> hung_up();

  // Ends the reads and writes that are waiting.
  void interrupt();
  void close();
  // Closes it so that a TCP peer sees an error, and not an end that it could take for the true one.
  void abort();

  static constexpr std::size_t kMaxReceive = std::size_t{64} << 10U;

 private:
  Progress read_now(std::span<char> buffer);

  struct Descriptor;
  std::unique_ptr<Descriptor> descriptor_;
  std::unique_ptr<StreamLayer> layer_;
  std::unique_ptr<Stream> hang_ups_;
  std::shared_ptr<void> token_;
  bool is_drained_ = false;
  bool is_broken_ = false;
  unsigned interruptions_ = 0;
};

}  // namespace cubby
