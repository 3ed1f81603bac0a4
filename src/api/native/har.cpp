// A recording's exchanges as an HTTP Archive.
#include "api/native/replay_views.hpp"
#include "base/version.hpp"
#include "image/decompress.hpp"

namespace cubby::api {
namespace {

using replay::Exchange;
using Item = replay::Script::Item;

constexpr std::size_t kMaxBody = 32_MiB;

// Nothing if it is over the limit.
std::optional<std::string> read_body(const Source& source) {
  std::string body;
  std::string buffer(64_KiB, '\0');
  while (const std::size_t count = source(buffer)) {
    if (body.append(buffer, 0, count).size() > kMaxBody) return std::nullopt;
  }
  return body;
}

// The format wants a body without its compression.
Json content_view(const replay::Script& script, const Item& item, std::size_t part, const http::Head& head) {
  Json view{{"size", item.parts.at(part).size}, {"mimeType", head.get("content-type")}};
  const std::string encoding = to_lower(head.get("content-encoding"));
  std::optional<std::string> body;
  try {
    if (encoding == "gzip" || encoding == "zstd")
      body = read_body(image::decompressed(script.source(item, part)));
  } catch (const Error&) {
    body.reset();  // it was cut short, or is not what it says
  }
  if (body) view["size"] = body->size();
  if (!body && !encoding.empty() && encoding != "identity")
    view["comment"] = "it still has its Content-Encoding";
  if (!body) body = read_body(script.source(item, part));
  if (!body) view["comment"] = fmt::format("it is over {}, and left out", format_size(kMaxBody));
  const bool is_text = !body || is_utf8(*body);
  view["text"] = is_text ? body.value_or("") : base64_encode(*body);
  if (!is_text) view["encoding"] = "base64";
  return view;
}

Json message_view(const http::Head& head, std::uint64_t body_size) {
  Json headers = Json::array();
  for (const auto& header : head.headers)
    headers.push_back({{"name", header.first},
                       {"value", http::is_named(header, "set-cookie") ? "[redacted]" : header.second}});
  return {{"httpVersion", head.is_http_1_0 ? "HTTP/1.0" : "HTTP/1.1"},
          {"cookies", Json::array()},
          {"headers", headers},
          {"headersSize", -1},
          {"bodySize", body_size}};
}

Json request_view(const replay::Script& script, const Item& item) {
  const Exchange& exchange = item.entry.exchange;
  const http::Head head = replay::parse_head(exchange.request, http::Kind::request);
  Json view{{"method", head.method}, {"url", replay::url_of(exchange, head)}, {"queryString", Json::array()}};
  for (const std::string_view pair : split(cut(head.target, '?').second, '&')) {
    const auto decoded = [](std::string_view text) {
      return percent_decode(text).value_or(std::string(text));
    };
    if (!pair.empty())
      view["queryString"].push_back(
          {{"name", decoded(cut(pair, '=').first)}, {"value", decoded(cut(pair, '=').second)}});
  }
  view.update(message_view(head, exchange.sent.size));
  if (exchange.sent.size == 0) return view;
  Json& data = view["postData"] = content_view(script, item, replay::kRequestBody, head);
  data.erase("size");
  // The format has no such field here, and those of our own begin with an underscore.
  if (data.erase("encoding") > 0) data["_encoding"] = "base64";
  return view;
}

Json entry_view(const replay::Script& script, const Item& item) {
  const Exchange& exchange = item.entry.exchange;
  const http::Head head = exchange.response.empty()
                              ? http::Head()
                              : replay::parse_head(exchange.response, http::Kind::response_to_head);
  Json response{{"status", head.status},
                {"statusText", head.reason},
                {"redirectURL", head.get("location")},
                {"content", content_view(script, item, replay::kResponseBody, head)}};
  response.update(message_view(head, item.parts[replay::kResponseBody].size));
  const auto millis = [](std::uint64_t micros) { return static_cast<double>(micros) / 1000; };
  const std::uint64_t wait = std::min(exchange.wait_us, exchange.duration_us);
  Json view{
      {"startedDateTime",
       format_time(WallTime(std::min(Millis(item.entry.time_us / 1000), Millis(2 * kMaxDuration))))},
      {"time", millis(exchange.duration_us)},
      {"request", request_view(script, item)},
      {"response", response},
      {"cache", Json::object()},
      {"timings", {{"send", 0}, {"wait", millis(wait)}, {"receive", millis(exchange.duration_us - wait)}}},
      {"_step", item.entry.step}};
  if (exchange.ending != Exchange::Ending::whole) view["comment"] = "the exchange is not whole";
  return view;
}

}  // namespace

void write_har(const replay::Script& script, const Sink& sink) {
  std::multimap<std::uint64_t, const Item*> by_time;
  for (const Item& item : script.items()) {
    if (item.entry.kind == replay::Entry::Kind::exchange && !item.entry.exchange.request.empty())
      by_time.emplace(item.entry.time_us, &item);
  }
  sink(fmt::format(R"({{"log":{{"version":"1.2","creator":{{"name":"cubby","version":"{}"}},"entries":[)",
                   version()));
  for (const char* separator = "\n"; const auto& [time, item] : by_time) {
    sink(std::exchange(separator, ",\n"));
    sink(trim(line(entry_view(script, *item))));
  }
  sink("\n]}}\n");
}

}  // namespace cubby::api
