// What a pull, a build or an install tells whoever asked for it, and how they call it off.
#pragma once

#include <atomic>
#include <mutex>

#include "async/condition.hpp"

namespace cubby::build {

struct Event {
  enum class Kind : std::uint8_t { status, layer, output };
  Kind kind = Kind::status;
  std::string text;  // for a layer, its digest
  // For a layer: cached, waiting, downloading, unpacking or done, and the bytes of it that have got that far.
  std::string_view state;
  std::uint64_t done = 0;
  std::uint64_t total = 0;
};

class Feed : public std::enable_shared_from_this<Feed> {
 public:
  // With no reader, the events are dropped.
  static std::shared_ptr<Feed> make(bool has_reader) { return std::shared_ptr<Feed>(new Feed(has_reader)); }
  bool has_reader() const { return has_reader_; }

  // Any thread may call these three. A layer's event takes the place of one that has not been read.
  void post(Event event);
  void say(std::string text) { post({.text = std::move(text)}); }
  // Throws once it is called off.
  void keep_going() const;

  // Waits while the reader is far behind.
  Task<> write_output(std::string text);
  // Empty once it is closed and all has been read.
  Task<std::vector<Event>> read();
  void close();

  void cancel();
  std::function<void()> on_cancel;

 private:
  explicit Feed(bool has_reader) : has_reader_(has_reader) {}

  bool has_reader_;
  std::mutex mutex_;
  std::vector<Event> events_;
  std::size_t unread_output_ = 0;
  std::atomic<bool> is_cancelled_ = false;
  bool is_closed_ = false;
  Condition changed_;
};

}  // namespace cubby::build
