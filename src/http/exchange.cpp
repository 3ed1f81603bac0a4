#include "http/exchange.hpp"

#include <sys/socket.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cubby::http {

void Connection::cut() const {
  ::shutdown(stream.fd(), SHUT_RDWR);
  if (on_cut) on_cut();
}

Task<bool> Exchange::fill() {
  if (reading_stopped_) co_return false;
  co_return co_await connection_.stream.receive(connection_.input);
}

Task<bool> Exchange::read_head() {
  std::string no_body;
  while (true) {
    parser_.parse(connection_.input, no_body);
    if (parser_.has_head()) co_return true;
    if (!co_await fill()) co_return false;
  }
}

std::string Exchange::take_header(std::string_view name) {
  std::string value = head().get(name);
  parser_.head().remove(name);
  return value;
}

Task<std::string> Exchange::read() {
  if (!peeked_.empty()) co_return std::exchange(peeked_, {});
  co_return co_await read_more();
}

Task<std::string_view> Exchange::peek(std::size_t size) {
  while (peeked_.size() < size && !parser_.done()) peeked_ += co_await read_more();
  co_return peeked_;
}

Task<std::string> Exchange::read_more() {
  if (!std::exchange(asked_for_body_, true) && !begun_ && to_lower(head().get("expect")) == "100-continue") {
    co_await connection_.stream.write_all("HTTP/1.1 100 Continue\r\n\r\n");
  }
  std::string body;
  while (true) {
    parser_.parse(connection_.input, body);
    if (!body.empty() || parser_.done()) co_return body;
    if (!co_await fill()) fail(Errc::invalid_argument, "the request's body was cut short");
  }
}

Task<std::string> Exchange::read_all(std::size_t limit) {
  std::string body;
  while (head().content_length.value_or(body.size()) <= limit) {
    const std::string part = co_await read();
    if (part.empty()) co_return body;
    body += part;
  }
  fail(Errc::too_large, "the request's body is over the limit of {}", format_size(limit));
}

void Exchange::stop_reading() {
  reading_stopped_ = !parser_.done();
  if (reading_stopped_) connection_.stream.interrupt();
}

void Exchange::add_header(std::string name, std::string value) {
  headers_.emplace_back(std::move(name), std::move(value));
}

void Exchange::start_head(unsigned status, const std::string& content_type) {
  begun_ = true;
  output_ = fmt::format("HTTP/1.1 {} {}\r\n", status, reason_for(status));
  if (!content_type.empty()) add_header("Content-Type", content_type);
  for (const auto& [name, value] : headers_) output_ += fmt::format("{}: {}\r\n", name, printable(value));
}

Task<> Exchange::respond(unsigned status, std::string content_type, std::string body) {
  if (const auto step = std::exchange(before_end_, nullptr)) co_await step();
  if (status != 204) add_header("Content-Length", std::to_string(body.size()));
  if (!parser_.done() || !head().keep_alive) add_header("Connection", "close");
  start_head(status, content_type);
  output_.append("\r\n").append(head().method == "HEAD" ? "" : body);
  finished_ = co_await flush();
}

void Exchange::begin(unsigned status, const std::string& content_type) {
  add_header("Transfer-Encoding", "chunked");
  if (!head().keep_alive) add_header("Connection", "close");
  start_head(status, content_type);
  output_ += "\r\n";
}

Task<Connection*> Exchange::switch_protocols(std::string protocol) {
  add_header("Connection", "Upgrade");
  add_header("Upgrade", std::move(protocol));
  start_head(101, "");
  output_ += "\r\n";
  co_await flush();
  co_return &connection_;
}

void Exchange::add_chunk(std::string_view data) {
  append_body_chunk(output_, data);
}

Task<bool> Exchange::flush() {
  const std::string bytes = std::exchange(output_, {});
  if (bytes.empty()) co_return true;
  co_return co_await connection_.stream.write_all(bytes);
}

Task<bool> Exchange::write(std::string data) {
  add_chunk(data);
  co_return co_await flush();
}

Task<> Exchange::finish(std::string last) {
  if (const auto step = std::exchange(before_end_, nullptr)) co_await step();
  add_chunk(last);
  output_ += "0\r\n\r\n";
  finished_ = co_await flush();
}

std::unique_ptr<Connection, Exchange::Unwatch> Exchange::on_hang_up(std::function<void()> callback) {
  if (connection_.gone) callback();
  connection_.on_gone = std::move(callback);
  return std::unique_ptr<Connection, Unwatch>(&connection_);
}

}  // namespace cubby::http
