#include "http/forward.hpp"

#include "async/condition.hpp"
#include "base/error.hpp"
#include "http/reader.hpp"

namespace cubby::http {
namespace {

Task<> send_body(Exchange& exchange, Stream& server) {
  const bool is_chunked = exchange.head().is_chunked;
  for (bool goes_on = true; goes_on;) {
    std::string part = co_await exchange.read();
    const bool is_last = part.empty();
    if (is_chunked) append_body_chunk(part, std::exchange(part, is_last ? "0\r\n\r\n" : ""));
    goes_on = co_await server.write_all(part);
    goes_on = goes_on && !is_last;
  }
}

// A server must not take a body that was cut short for a whole one.
Task<> send_or_break_off(Exchange& exchange, Stream& server, bool& is_sent) {
  const std::exception_ptr failure = co_await attempt(send_body(exchange, server));
  if (failure) server.abort();
  is_sent = !failure;
}

Task<> switch_over(Exchange& exchange, Reader& reader) {
  Connection& client = exchange.answer_directly();
  const std::string theirs = reader.head().text() + reader.take_input();
  const std::string ours = std::exchange(client.input, {});
  co_await client.stream.write_all(theirs);
  co_await reader.stream().write_all(ours);
  Traffic traffic;
  co_await tunnel(client.stream, reader.stream(), traffic);
}

// `is_reusable` says whether the server would take another request.
Task<> pass_answer(Exchange& exchange, Stream& server, bool& is_reusable) {
  Reader reader(server);
  const Kind kind = exchange.head().method == "HEAD" ? Kind::response_to_head : Kind::response;
  do {
    const bool has_answer = co_await reader.next(kind);
    if (!has_answer) fail(Errc::unavailable, "the server closed the connection without an answer");
  } while (reader.head().status < 200 && reader.head().status != 101);

  Head& response = reader.head();
  if (response.status == 101) {
    if (exchange.head().count("upgrade") == 0 || !exchange.read_to_end())
      fail(Errc::unavailable, "the server switched protocols unasked");
    co_return co_await switch_over(exchange, reader);
  }
  if (reader.runs_to_the_end() || !exchange.read_to_end() || exchange.head().is_http_1_0)
    exchange.end_connection();
  const bool goes_on = response.keep_alive && !reader.runs_to_the_end();
  response.is_http_1_0 = false;
  response.remove("keep-alive");
  response.set("Connection", exchange.head().keep_alive ? "keep-alive" : "close");
  std::uint64_t count = 0;
  const Copied copied = co_await reader.pass_on(exchange.answer_directly().stream, count);
  if (copied == Copied::all) exchange.end_direct_answer();
  is_reusable = goes_on && copied == Copied::all;
}

Task<> pass_request(Exchange& exchange, Head request, Stream& server, bool keeps) {
  request.remove("expect");
  if (request.count("upgrade") == 0) request.set("Connection", keeps ? "keep-alive" : "close");
  const auto watch = exchange.on_hang_up([&] { server.abort(); });
  const std::string head = request.text();
  co_await server.write_all(head);
  TaskGroup sender;
  bool is_sent = false;
  bool is_reusable = false;
  sender.spawn("forwarding a request", send_or_break_off(exchange, server, is_sent));
  const std::exception_ptr failure = co_await attempt(pass_answer(exchange, server, is_reusable));
  exchange.stop_reading();
  if (!keeps || !is_reusable || !is_sent) server.close();
  co_await sender.join();
  if (failure && !exchange.has_begun()) std::rethrow_exception(failure);
}

}  // namespace

Task<> forward(Exchange& exchange, Head request, Stream& server) {
  return pass_request(exchange, std::move(request), server, /*keeps=*/false);
}

Task<> forward_and_keep(Exchange& exchange, Head request, Stream& server) {
  return pass_request(exchange, std::move(request), server, /*keeps=*/true);
}

}  // namespace cubby::http
