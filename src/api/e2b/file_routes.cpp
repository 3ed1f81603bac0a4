// The contents of a sandbox's files.
#include <zlib.h>

#include "api/e2b/loan.hpp"
#include "base/fs.hpp"
#include "engine/file_attributes.hpp"
#include "http/multipart.hpp"

namespace cubby::api::e2b {
namespace {

using Event = http::Multipart::Event;

constexpr const char* kBytes = "application/octet-stream";
constexpr std::size_t kMaxFiles = 10'000;

// A request's body, with any gzip undone a part at a time.
class Body {
 public:
  explicit Body(http::Exchange& exchange) : exchange_(exchange) {
    const std::string encoding = to_lower(exchange.head().get("content-encoding"));
    is_packed_ = encoding == "gzip";
    if (!is_packed_ && !encoding.empty() && encoding != "identity")
      fail(Errc::invalid_argument, "the only Content-Encoding is gzip");
    constexpr int kWithGzipHeader = 16;
    if (is_packed_ && ::inflateInit2(&state_, MAX_WBITS + kWithGzipHeader) != Z_OK) throw std::bad_alloc();
  }
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;
  ~Body() { ::inflateEnd(&state_); }

  // Empty at its end.
  Task<std::string> read() {
    if (!is_packed_) co_return co_await exchange_.read();
    std::string plain = inflate();
    while (plain.empty()) {
      packed_ = co_await exchange_.read();
      if (packed_.empty() && !is_whole_) fail(Errc::invalid_argument, "the gzip data was cut short");
      if (packed_.empty()) break;
      plain = inflate();
    }
    co_return plain;
  }

 private:
  // Empty only if all of the input is used.
  std::string inflate() {
    std::string plain(64_KiB, '\0');
    state_.next_out = reinterpret_cast<Bytef*>(plain.data());
    state_.avail_out = static_cast<uInt>(plain.size());
    state_.next_in = reinterpret_cast<Bytef*>(packed_.data());
    state_.avail_in = static_cast<uInt>(packed_.size());
    do {
      if (is_whole_ && state_.avail_in == 0) break;
      if (is_whole_) ::inflateReset(&state_);  // another member follows
      const int result = ::inflate(&state_, Z_NO_FLUSH);
      is_whole_ = result == Z_STREAM_END;
      if (!is_whole_ && result != Z_OK && result != Z_BUF_ERROR)
        fail(Errc::invalid_argument, "the body is not gzip");
    } while (is_whole_ && state_.avail_out > 0);
    packed_.erase(0, packed_.size() - state_.avail_in);
    plain.resize(plain.size() - state_.avail_out);
    return plain;
  }

  http::Exchange& exchange_;
  z_stream state_{};
  std::string packed_;
  bool is_packed_ = false;
  bool is_whole_ = false;
};

Task<Event> next_event(http::Multipart& form, Body& body) {
  while (true) {
    if (auto event = form.next()) co_return std::move(*event);
    const std::string more = co_await body.read();
    if (more.empty()) fail(Errc::invalid_argument, "the form was cut short");
    form.feed(more);
  }
}

// The part's next data. At its end, `event` is what follows it.
Task<std::string> read_part(http::Multipart& form, Body& body, Event& event) {
  event = co_await next_event(form, body);
  co_return event.kind == Event::Kind::data ? std::move(event.text) : "";
}

Task<Json> store_file(Call& call, Account account, std::string given, Upload contents) {
  if (given.empty() || given.ends_with('/')) fail(Errc::invalid_argument, "the path must name a file");
  const std::string path = account.place(given);
  sandbox::FileRequest request{.operation = wire::Operation::overwrite,
                               .path = path,
                               .options = {std::string(kMetadataPrefix)},
                               .user = account.name,
                               .overrides_permissions = true};
  Json view{{"name", base_name(path)}, {"path", path}, {"type", "file"}};
  constexpr std::string_view kHeader = "x-metadata-";
  const bool is_set_from_outside = call.inside->capabilities().has_own_kernel;
  std::vector<wire::Attribute> attributes;
  for (const auto& [header, value] : call.exchange.head().headers) {
    if (!to_lower(header).starts_with(kHeader)) continue;
    const std::string name = to_lower(header).substr(kHeader.size());
    if (!is_set_from_outside) request.options.push_back(fmt::format("{}={}", name, value));
    attributes.push_back({.name = name, .value = value});
    view["metadata"][name] = value;
  }
  const auto operation = co_await call.inside->start_file_operation(std::move(request));
  co_await operation->upload(std::move(contents));
  if (is_set_from_outside)
    co_await engine::replace_attributes(call.engine, call.inside, path, std::string(kMetadataPrefix),
                                        attributes);
  co_return view;
}

Task<Json> store_form(Call& call, Account account, Body& body) {
  http::Multipart form(call.exchange.head().get("content-type"));
  Event event = co_await next_event(form, body);
  const Upload part = [&] { return read_part(form, body, event); };
  Json stored = Json::array();
  while (event.kind != Event::Kind::end) {
    if (event.kind != Event::Kind::part || event.text != "file") {
      event = co_await next_event(form, body);
      continue;
    }
    const std::string named = call.query("path").value_or("");
    if (!named.empty() && !stored.empty())
      fail(Errc::invalid_argument, "with a path, the form can have only one file");
    if (stored.size() == kMaxFiles) fail(Errc::too_large, "a form can have {} files", kMaxFiles);
    const std::string path = named.empty() ? event.file_name : named;
    stored.push_back(co_await store_file(call, account, path, part));
  }
  if (stored.empty()) fail(Errc::invalid_argument, "the form has no part called file");
  for (bool has_more = true; has_more;) has_more = !(co_await call.exchange.read()).empty();
  co_return stored;
}

Task<> upload(Call& call) {
  const Account account = co_await account_of(call);
  Body body(call.exchange);
  Json stored = Json::array();
  if (to_lower(call.exchange.head().get("content-type")).starts_with("multipart/")) {
    stored = co_await store_form(call, account, body);
  } else {
    const Upload contents = [&] { return body.read(); };
    stored.push_back(co_await store_file(call, account, call.required_query("path"), contents));
  }
  co_await call.reply(200, line(stored));
}

Task<> download(Call& call) {
  const Account account = co_await account_of(call);
  const auto operation = co_await operate(call, account, wire::Operation::read, call.required_query("path"));
  const auto watch = call.exchange.on_hang_up([&] { operation->cancel(); });
  std::string part = co_await operation->read();
  // It has the API's origin, so a browser must never show it as a page.
  call.exchange.add_header("X-Content-Type-Options", "nosniff");
  call.exchange.add_header("Content-Disposition", "attachment; filename*=utf-8''" +
                                                      percent_encode(base_name(call.required_query("path"))));
  const Download send = call.download(kBytes);
  for (bool is_wanted = true; is_wanted && !part.empty();) {
    is_wanted = co_await send(std::exchange(part, ""));
    part = co_await operation->read();
  }
  co_await call.end_download(kBytes);
}

Task<> health(Call& call) {
  return call.reply_done();
}

}  // namespace

std::vector<Route> file_routes() {
  return {{"GET", "/files", download, Proof::sandbox_token},
          {"POST", "/files", upload, Proof::sandbox_token},
          {"GET", "/health", health, Proof::sandbox_token}};
}

}  // namespace cubby::api::e2b
