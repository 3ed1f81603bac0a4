#include "replay/playback.hpp"

#include "async/bridge.hpp"
#include "base/text.hpp"
#include "replay/transcript.hpp"

namespace cubby::replay {
namespace {

using Ending = Exchange::Ending;

constexpr unsigned kSwitching = 101;

std::string line_of(const Exchange& exchange, const http::Head& request) {
  return fmt::format("{} {}", request.method, url_of(exchange, request));
}

// Other headers hold dates, signatures and versions, which say nothing of what is asked.
std::string key_of(const Exchange& exchange, const http::Head& request) {
  std::string key = line_of(exchange, request) + "\n" + exchange.sent.hash.hex();
  for (const char* name : {"range", "accept", "accept-encoding", "if-none-match"})
    key += "\n" + request.get(name);
  return key;
}

bool has_body(const http::Head& request, const http::Head& response) {
  return request.method != "HEAD" && response.status != 204 && response.status != 304;
}

}  // namespace

Playback::Playback(std::shared_ptr<const Script> script) : script_(std::move(script)) {
  for (const Script::Item& item : script_->items()) {
    if (item.entry.kind != Entry::Kind::exchange) continue;
    const Exchange& exchange = item.entry.exchange;
    by_origin_[exchange.origin].push_back(&item);
    if (exchange.request.empty()) continue;
    const http::Head request = parse_head(exchange.request, http::Kind::request);
    by_request_[key_of(exchange, request)].push_back(&item);
    if (request.method != "GET" && request.method != "HEAD" && exchange.ending == Ending::whole)
      changes_.emplace(item.entry.step, &item);
  }
}

void Playback::set_steps(std::uint64_t first, std::uint64_t last) {
  first_step_ = first;
  last_step_ = last;
}

const Script::Item* Playback::next_in(Queue& queue) const {
  while (!queue.empty() && (queue.front()->entry.step < first_step_ || given_.contains(queue.front())))
    queue.pop_front();
  return !queue.empty() && queue.front()->entry.step <= last_step_ ? queue.front() : nullptr;
}

std::string Playback::unsent(std::uint64_t step, std::uint64_t time_us) const {
  for (auto [at, end] = changes_.equal_range(step); at != end; ++at) {
    const Entry& entry = at->second->entry;
    if (!given_.contains(at->second) && entry.time_us <= time_us)
      return line_of(entry.exchange, parse_head(entry.exchange.request, http::Kind::request));
  }
  return "";
}

void Playback::connect(const std::string& origin, bool is_secure) {
  const auto queue = by_origin_.find(origin);
  const Script::Item* item = queue == by_origin_.end() ? nullptr : next_in(queue->second);
  if (item == nullptr) return;
  const Exchange& exchange = item->entry.exchange;
  if (exchange.ending == Ending::opaque) refuse_opaque(origin);
  if (exchange.ending != Ending::unreachable || exchange.is_secure != is_secure) return;
  given_.insert(item);
  throw Error(errc_from_number(static_cast<unsigned>(exchange.failure)), printable(exchange.reason));
}

void Playback::refuse_opaque(const std::string& origin) {
  refuse("a connection to " + origin, "it does not carry HTTP/1, and nothing else is recorded");
}

void Playback::refuse(std::string request, std::string hint) {
  if (!miss_) {
    miss_ = {.request = std::move(request), .hint = std::move(hint)};
    if (on_miss) on_miss();
  }
  fail(Errc::unavailable, "this is a replay, and the recording has no answer to that");
}

std::string Playback::hint_for(const Exchange& asked, const http::Head& request) const {
  if (by_request_.contains(key_of(asked, request)))
    return "the recording has it less often, or in another step";
  const std::string line = line_of(asked, request) + "\n";
  if (const auto near = by_request_.lower_bound(line);
      near != by_request_.end() && near->first.starts_with(line))
    return "the recording has it with another body, or asking for another part or form";
  const std::string path = line.substr(0, line.find_first_of("?\n")) + "?";
  if (const auto near = by_request_.lower_bound(path);
      near != by_request_.end() && near->first.starts_with(path))
    return fmt::format("the recording has {}", cut(near->first, '\n').first);
  return "the recording has nothing like it";
}

Task<bool> Playback::answer(http::Reader& client, std::string origin, bool is_secure, Traffic& traffic) {
  const http::Head request = client.head();
  if (to_lower(request.get("expect")) == "100-continue")
    co_await client.stream().write_all("HTTP/1.1 100 Continue\r\n\r\n");
  Digester body;
  const http::Reader::Filter digest = [&](std::string& part, bool /*is_last*/) { body.add(part); };
  const bool is_whole = co_await client.read_body(digest);
  if (!is_whole) co_return false;
  const Exchange asked{.origin = std::move(origin), .is_secure = is_secure, .sent = body.finish()};
  traffic.sent += request.text().size() + asked.sent.size;

  const auto queue = by_request_.find(key_of(asked, request));
  const Script::Item* item = queue == by_request_.end() ? nullptr : next_in(queue->second);
  if (item == nullptr) refuse(line_of(asked, request), hint_for(asked, request));
  if (item->entry.exchange.ending == Ending::too_large)
    refuse(line_of(asked, request), "its body did not fit into the recording");
  const std::string& response = item->entry.exchange.response;
  if (!response.empty() && parse_head(response, http::Kind::response_to_head).status == kSwitching)
    refuse(line_of(asked, request), "it switches to another protocol, which is not recorded");
  given_.insert(item);
  const bool goes_on = co_await send(client.stream(), *item, request, traffic);
  if (item->entry.exchange.ending == Ending::abandoned) {
    for (std::string unread; co_await client.stream().receive(unread);) unread.clear();
  }
  if (item->entry.exchange.ending == Ending::broken && !response.empty()) co_await break_off(client.stream());
  co_return goes_on;
}

Task<bool> Playback::send(Stream& client, const Script::Item& item, http::Head request,
                          Traffic& traffic) const {
  const Exchange& exchange = item.entry.exchange;
  if (exchange.response.empty()) co_return false;
  const http::Head response = parse_head(exchange.response, http::Kind::response_to_head);
  const bool is_chunked = has_body(request, response) && response.is_chunked;
  bool is_open = true;
  const Download write = [&](std::string data) -> Task<bool> {
    traffic.received += data.size();
    is_open = co_await client.write_all(data);
    co_return is_open;
  };
  const std::function<void(const Sink&)> produce = [&](const Sink& sink) {
    sink(response.text());
    const Source body = script_->source(item, kResponseBody);
    std::string buffer(64_KiB, '\0');
    while (const std::size_t count = body(buffer)) {
      std::string framed;
      if (is_chunked) http::append_body_chunk(framed, {buffer.data(), count});
      sink(is_chunked ? std::string_view(framed) : std::string_view(buffer.data(), count));
    }
    if (is_chunked && exchange.ending == Ending::whole) sink("0\r\n\r\n");
  };
  co_await drain_writer(produce, write);
  const bool has_an_end = !has_body(request, response) || response.is_chunked || response.content_length;
  co_return is_open&& exchange.ending ==
      Ending::whole&& has_an_end&& response.keep_alive&& request.keep_alive;
}

}  // namespace cubby::replay
