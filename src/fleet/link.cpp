#include "fleet/link.hpp"

#include "async/alarm.hpp"
#include "base/text.hpp"
#include "http/reader.hpp"

namespace cubby::fleet {
namespace {

using namespace std::chrono_literals;

constexpr auto kDialPatience = 2s;
// A node that has vanished closes nothing, so a line that has been idle this long is tried before it is
// trusted.
constexpr auto kTrustedFor = 1s;
constexpr std::size_t kMaxIdle = 32;
constexpr std::size_t kMaxAnswer = 256_MiB;

Task<std::string> ask(Stream& stream, std::string operation, std::string body, Millis patience) {
  const Alarm alarm(Clock::now() + patience, [&] { stream.close(); });
  const std::string request = fmt::format("POST {}{} HTTP/1.1\r\nHost: fleet\r\nContent-Length: {}\r\n\r\n{}",
                                          Link::kCalls, operation, body.size(), body);
  co_await stream.write_all(request);
  http::Reader reader(stream);
  std::string answer;
  const http::Reader::Filter gather = [&](std::string& part, bool /*is_last*/) {
    if (answer.append(part).size() > kMaxAnswer) fail(Errc::too_large, "another node's answer is too large");
  };
  bool is_whole = co_await reader.next(http::Kind::response);
  if (is_whole && reader.head().status == 101) co_return "";
  if (is_whole) is_whole = co_await reader.read_body(gather);
  if (!is_whole || !reader.head().keep_alive) stream.close();
  if (!is_whole) fail(Errc::unavailable, "another node gave no answer");
  if (reader.head().status == 200) co_return answer;
  const auto [code, message] = cut(answer, ' ');
  throw Error(errc_from_name(code), std::string(message));
}

Task<> ping(Stream& stream) {
  co_await ask(stream, "ping", "", kDialPatience);
}

}  // namespace

Link::Link(const std::string& key) : server_(crypto::SharedKey{key}), client_(crypto::SharedKey{key}) {}

Task<std::unique_ptr<Stream>> Link::dial(Member member) {
  try {
    if (!member.link) fail(Errc::unavailable, "the Service has no address for it");
    auto stream = std::make_unique<Stream>(make_inet_socket(member.link->address));
    keep_alive(stream->fd());
    const Alarm alarm(Clock::now() + kDialPatience, [&] { stream->close(); });
    co_await connect(*stream, *member.link, kDialPatience);
    co_await client_.connect(*stream, "fleet");
    co_return stream;
  } catch (const Error& error) {
    throw Unreached(fmt::format("node {} does not answer: {}", member.node, error.what()));
  }
}

Link::Line Link::lend(const std::string& node, std::unique_ptr<Stream> stream) {
  std::shared_ptr<Lines>& lines = lines_[node];
  if (!lines) lines = std::make_shared<Lines>();
  lines->busy.insert(stream.get());
  return {stream.release(), [lines](Stream* returned) {
            std::unique_ptr<Stream> owned(returned);
            lines->busy.erase(returned);
            if (owned->fd() >= 0 && lines->idle.size() < kMaxIdle)
              lines->idle.push_back({std::move(owned), Clock::now()});
          }};
}

Task<Link::Line> Link::open(Member member) {
  while (lines_.contains(member.node) && !lines_[member.node]->idle.empty()) {
    std::vector<Idle>& idle = lines_[member.node]->idle;
    Idle last = std::move(idle.back());
    idle.pop_back();
    if (wait_readable(last.stream->fd(), 0ms)) continue;
    const bool is_trusted = Clock::now() - last.since < kTrustedFor;
    std::exception_ptr failure;
    if (!is_trusted) failure = co_await attempt(ping(*last.stream));
    if (!failure) co_return lend(member.node, std::move(last.stream));
    if (lines_.contains(member.node)) lines_[member.node]->idle.clear();
  }
  co_return lend(member.node, co_await dial(member));
}

Task<std::string> Link::call(Member member, std::string operation, std::string body, Millis patience) {
  const Line line = co_await open(std::move(member));
  co_return co_await ask(*line, std::move(operation), std::move(body), patience);
}

Task<std::unique_ptr<Stream>> Link::upgrade(Member member, std::string operation, std::string body) {
  std::unique_ptr<Stream> stream = co_await dial(std::move(member));
  co_await ask(*stream, std::move(operation), std::move(body), kDialPatience);
  co_return stream;
}

void Link::cut(const std::optional<std::string>& node) {
  std::erase_if(lines_, [&](const auto& entry) {
    if (node && entry.first != *node) return false;
    for (Stream* stream : entry.second->busy) stream->abort();
    return true;
  });
}

}  // namespace cubby::fleet
