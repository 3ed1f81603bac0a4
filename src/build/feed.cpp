#include "build/feed.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/units.hpp"

namespace cubby::build {

constexpr std::size_t kMaxUnread = 256_KiB;
// So that a fast download makes few events.
constexpr Millis kReadGap(40);

void Feed::post(Event event) {
  if (!has_reader_) return;
  const std::scoped_lock lock(mutex_);
  if (events_.empty()) post_to_loop([self = shared_from_this()] { self->changed_.notify(); });
  const auto older = std::ranges::find_if(events_, [&](const Event& other) {
    return event.kind == Event::Kind::layer && other.kind == event.kind && other.text == event.text;
  });
  (older != events_.end() ? *older : events_.emplace_back()) = std::move(event);
}

void Feed::keep_going() const {
  if (is_cancelled_) fail(Errc::unavailable, "it was called off: the client left, or the daemon is stopping");
}

Task<> Feed::write_output(std::string text) {
  if (!has_reader_) co_return;
  while (unread_output_ > kMaxUnread && !is_cancelled_) co_await changed_.wait();
  if (is_cancelled_) co_return;
  unread_output_ += text.size() + sizeof(Event);
  post({.kind = Event::Kind::output, .text = std::move(text)});
}

Task<std::vector<Event>> Feed::read() {
  const auto due = Clock::now() + kReadGap;
  while (!is_closed_ && unread_output_ <= kMaxUnread && Clock::now() < due) co_await changed_.wait_until(due);
  while (true) {
    std::unique_lock lock(mutex_);
    std::vector<Event> events = std::exchange(events_, {});
    lock.unlock();
    if (!events.empty() || is_closed_) {
      unread_output_ = 0;
      changed_.notify();
      co_return events;
    }
    co_await changed_.wait();
  }
}

void Feed::close() {
  is_closed_ = true;
  changed_.notify();
}

void Feed::cancel() {
  is_cancelled_ = true;
  changed_.notify();
  if (on_cancel) on_cancel();
}

}  // namespace cubby::build
