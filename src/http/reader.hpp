// The messages of one stream, for passing on to another.
#pragma once

#include <functional>

#include "async/tcp.hpp"
#include "http/message.hpp"

namespace cubby::http {

class Reader {
 public:
  // It may change a part of a body, or keep some of it back until the last, but the whole keeps its length.
  using Filter = std::function<void(std::string& part, bool is_last)>;

  // `input` is what has been read from the stream already.
  explicit Reader(Stream& stream, std::string input = "") : stream_(stream), input_(std::move(input)) {}

  Stream& stream() const { return stream_; }
  // Whether the stream has more. It reads only if it must.
  Task<bool> has_input();
  std::string take_input() { return std::exchange(input_, {}); }

  // False if the stream ends first. Throws if the head is malformed.
  Task<bool> next(Kind kind);
  Head& head() const { return parser_->head(); }
  // Whether the body has no end but that of the stream.
  bool runs_to_the_end() const;
  // Sends the head as it is now, and then the body as it comes, framed as it was. Throws if that is
  // malformed.
  Task<Copied> pass_on(Stream& to, std::uint64_t& count, const Filter& filter = {});

  // Gives the body of a request to `take`. False if the stream ends first.
  Task<bool> read_body(const Filter& take);

 private:
  Task<Copied> pass_unparsed(Stream& to, std::string output, std::uint64_t& count);

  Stream& stream_;
  std::string input_;
  std::unique_ptr<Parser> parser_;
};

}  // namespace cubby::http
