#include "http/reader.hpp"

namespace cubby::http {

Task<bool> Reader::has_input() {
  if (!input_.empty()) co_return true;
  co_return co_await stream_.receive(input_);
}

Task<bool> Reader::next(Kind kind) {
  parser_ = std::make_unique<Parser>(kind);
  std::string no_body;
  do {
    // Some clients end a body with a line break that its length does not count.
    if (kind == Kind::request && head().method.empty()) input_.erase(0, input_.find_first_not_of("\r\n"));
    parser_->parse(input_, no_body);
    if (parser_->has_head()) co_return true;
  } while (co_await stream_.receive(input_));
  co_return false;
}

bool Reader::runs_to_the_end() const {
  return head().status >= 200 && !parser_->done() && !head().is_chunked && !head().content_length;
}

Task<bool> Reader::read_body(const Filter& take) {
  for (bool has_more = true; has_more; has_more = co_await stream_.receive(input_)) {
    std::string part;
    parser_->parse(input_, part);
    take(part, parser_->done());
    if (parser_->done()) co_return true;
  }
  co_return false;
}

Task<Copied> Reader::pass_unparsed(Stream& to, std::string output, std::uint64_t& count) {
  std::uint64_t left = head().content_length.value_or(kMaxSize);
  const std::size_t at_hand = std::min<std::uint64_t>(left, input_.size());
  output.append(input_, 0, at_hand);
  input_.erase(0, at_hand);
  left -= at_hand;
  count += output.size();
  if (!co_await to.write_all(output)) co_return Copied::sink_broke;
  if (left == 0) co_return Copied::all;
  const std::uint64_t end = count + left;
  const Copied result = co_await copy(stream_, to, count, left);
  co_return result == Copied::all&& count != end && !runs_to_the_end() ? Copied::source_broke : result;
}

Task<Copied> Reader::pass_on(Stream& to, std::uint64_t& count, const Filter& filter) {
  std::string output = head().text();
  if (!parser_->done() && !head().is_chunked && !filter) {
    co_return co_await pass_unparsed(to, std::move(output), count);
  }
  const bool is_chunked = head().is_chunked && !parser_->done();
  for (bool has_ended = false;; has_ended = !co_await stream_.receive(input_)) {
    if (has_ended && (stream_.is_broken() || !runs_to_the_end())) co_return Copied::source_broke;
    std::string part;
    parser_->parse(input_, part);
    const bool is_last = has_ended || parser_->done();
    if (filter) filter(part, is_last);
    if (is_chunked) {
      append_body_chunk(output, part);
      if (is_last) output += "0\r\n\r\n";
    } else {
      output += part;
    }
    count += output.size();
    if (!co_await to.write_all(output)) co_return Copied::sink_broke;
    if (is_last) co_return Copied::all;
    std::string().swap(output);
  }
}

}  // namespace cubby::http
