#include "base/text.hpp"
#include "fuzz.hpp"
#include "gateway/ticket.hpp"
#include "http/multipart.hpp"
#include "http/request.hpp"
#include "wire/http_response.hpp"
#include "wire/stream_frames.hpp"

namespace cubby {

namespace {

// What is written anew must be read as the same message, or a server behind the gateway could see another.
void check_rewriting(http::Kind kind, const http::Head& head) {
  std::string text = head.text();
  std::string body;
  http::Parser again(kind);
  again.parse(text, body);
  const http::Head& read = again.head();
  require(again.has_head() && text.empty() && read.headers == head.headers && read.target == head.target);
  for (const auto& [name, value] : head.headers)
    require((name + value).find_first_of("\r\n") == std::string::npos);
}

void parse_in_pieces(http::Kind kind, std::string_view input) {
  http::Parser parser(kind);
  wire::StreamFrameReader frames;
  std::string pending;
  for (std::size_t at = 0; at < input.size(); at += 11) {
    pending += input.substr(at, 11);
    std::string body;
    parser.parse(pending, body);
    frames.feed(body);
    while (const auto frame = frames.next()) require(frame->payload.size() < input.size());
  }
  if (!parser.has_head()) return;
  check_rewriting(kind, parser.head());
  gateway::take_ticket(parser.head(), "localhost");
  const http::Request request(parser.head());
}

// All that a form says, with each part's data in one piece. Its first line is its Content-Type.
std::string read_form(std::string_view input, std::size_t piece) {
  const auto [type, body] = cut(input, '\n');
  http::Multipart form(type);
  std::string said;
  for (std::size_t at = 0; at < body.size(); at += piece) {
    form.feed(body.substr(at, piece));
    while (const auto event = form.next()) {
      using Kind = http::Multipart::Event::Kind;
      if (event->kind == Kind::end) return said;
      said += event->kind == Kind::data ? event->text : fmt::format("<{}|{}>", event->text, event->file_name);
    }
  }
  fail(Errc::invalid_argument, "the form has no end");
}

}  // namespace

void fuzz(std::string_view input) {
  refusal_is_fine([&] { require(read_form(input, 3) == read_form(input, input.size())); });
  for (const http::Kind kind : {http::Kind::request, http::Kind::response}) {
    refusal_is_fine([&] { parse_in_pieces(kind, input); });
  }
  refusal_is_fine([&] {
    std::string whole;
    wire::ResponseParser().feed(input, whole);
    wire::ResponseParser parser;
    std::string pieced;
    for (const char byte : input) parser.feed({&byte, 1}, pieced);
    require(pieced == whole);
  });
}

}  // namespace cubby
