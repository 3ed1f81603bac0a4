// One request and its response. The body can be read while the response is written.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "async/stream.hpp"
#include "http/message.hpp"

namespace cubby::http {

// What lasts from one request on a socket to the next.
struct Connection {
  explicit Connection(Fd socket) : stream(std::move(socket)) {}

  // Ends its reads and writes, and leaves closing it to its server.
  void cut() const;

  Stream stream;
  std::string input;
  bool gone = false;  // the client has hung up
  std::function<void()> on_gone;
  std::function<void()> on_cut;
};

class Exchange {
 public:
  explicit Exchange(Connection& connection) : connection_(connection) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  // False if the client closed the connection instead of sending a request.
  Task<bool> read_head();
  const Head& head() const { return parser_.head(); }
  // Its value, and nobody else then sees it.
  std::string take_header(std::string_view name);

  // The next part of the body; empty at its end. Throws if the body is cut short.
  Task<std::string> read();
  Task<std::string> read_all(std::size_t limit);
  // The start of the body, which is still to be read: `size` bytes or more, or else all of it.
  Task<std::string_view> peek(std::size_t size);
  // Makes the read that is waiting, and every later one, throw. Call it when no write is waiting.
  void stop_reading();

  // Makes the response the connection's last.
  void end_connection() { parser_.head().keep_alive = false; }
  // The response does not end until that has.
  void end_after(std::function<Task<>()> step) { before_end_ = std::move(step); }
  // For the response, whichever way it is sent.
  void add_header(std::string name, std::string value);
  Task<> respond(unsigned status, std::string content_type, std::string body);

  // A streamed response: begin, write, finish. One that is not finished reaches the client as cut short.
  // The head goes out with the first write, which may be empty.
  void begin(unsigned status, const std::string& content_type);
  // False once the client has gone.
  Task<bool> write(std::string data);
  Task<> finish(std::string last = "");
  bool has_begun() const { return begun_; }

  // Answers 101. The connection then has no more requests, and is the caller's to use.
  Task<Connection*> switch_protocols(std::string protocol);

  // For a response that the caller writes to the connection, and then ends if it was whole.
  Connection& answer_directly() {
    begun_ = true;
    return connection_;
  }
  void end_direct_answer() { finished_ = true; }

  // While the result lives, `callback` runs when the client hangs up, or at once if it has.
  struct Unwatch {
    void operator()(Connection* connection) const { connection->on_gone = nullptr; }
  };
  [[nodiscard]] std::unique_ptr<Connection, Unwatch> on_hang_up(std::function<void()> callback);

  bool is_abandoned() const { return connection_.gone; }
  void cut() const { connection_.cut(); }

  bool responded() const { return finished_; }
  bool read_to_end() const { return parser_.done(); }

 private:
  Task<bool> fill();
  Task<std::string> read_more();
  void start_head(unsigned status, const std::string& content_type);
  void add_chunk(std::string_view data);
  Task<bool> flush();

  Connection& connection_;
  Parser parser_{Kind::request};
  Headers headers_;
  std::string peeked_;
  std::string output_;
  std::function<Task<>()> before_end_;
  bool asked_for_body_ = false;
  bool reading_stopped_ = false;
  bool begun_ = false;
  bool finished_ = false;
};

}  // namespace cubby::http
