#include "http/message.hpp"

#include <strings.h>

#include <algorithm>

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cubby::http {

namespace beast = boost::beast;
using beast::error_code;
using BeastText = beast::string_view;

bool is_named(const std::pair<std::string, std::string>& header, std::string_view name) {
  return header.first.size() == name.size() &&
         ::strncasecmp(header.first.data(), name.data(), name.size()) == 0;
}

std::string Head::get(std::string_view name) const {
  std::string values;
  for (const auto& header : headers) {
    if (is_named(header, name)) values.append(values.empty() ? "" : ", ").append(header.second);
  }
  return values;
}

std::size_t Head::count(std::string_view name) const {
  return static_cast<std::size_t>(
      std::ranges::count_if(headers, [&](const auto& header) { return is_named(header, name); }));
}

void Head::remove(std::string_view name) {
  std::erase_if(headers, [&](const auto& header) { return is_named(header, name); });
}

void Head::set(std::string_view name, std::string value) {
  remove(name);
  headers.emplace_back(name, std::move(value));
}

std::string Head::text() const {
  const char* version = is_http_1_0 ? "HTTP/1.0" : "HTTP/1.1";
  std::string text = status == 0 ? fmt::format("{} {} {}\r\n", method, target, version)
                                 : fmt::format("{} {} {}\r\n", version, status, reason);
  for (const auto& [name, value] : headers) text.append(name).append(": ").append(value).append("\r\n");
  return text += "\r\n";
}

std::string_view reason_for(unsigned status) {
  const BeastText reason = beast::http::obsolete_reason(beast::http::int_to_status(status));
  return {reason.data(), reason.size()};
}

void append_body_chunk(std::string& out, std::string_view data) {
  if (!data.empty()) out.append(fmt::format("{:x}\r\n", data.size())).append(data).append("\r\n");
}

std::string last_response(unsigned status, std::string_view text, const Headers& headers) {
  const std::string body = fmt::format("cubby: {}\n", printable(text));
  Head head{.status = status, .reason = std::string(reason_for(status)), .headers = headers};
  head.set("Content-Type", "text/plain; charset=utf-8");
  head.set("X-Content-Type-Options", "nosniff");
  head.set("Cache-Control", "no-store");
  head.set("Content-Length", std::to_string(body.size()));
  head.set("Connection", "close");
  return head.text() + body;
}

class Parser::Impl {
 public:
  virtual ~Impl() = default;
  virtual void parse(std::string& input, std::string& body) = 0;
  virtual bool done() const = 0;

  Head head;
  bool has_head = false;
};

template <bool is_request>
// NOLINTNEXTLINE(misc-multiple-inheritance): Beast gives its events only to a subclass
class Parser::Beast final : public Impl, beast::http::basic_parser<is_request> {
 public:
  explicit Beast(bool has_no_body) {
    this->header_limit(kLimit);
    this->body_limit(std::numeric_limits<std::uint64_t>::max());
    this->skip(has_no_body);
  }

  void parse(std::string& input, std::string& body) override {
    body_ = &body;
    this->eager(has_head);
    error_code error;
    const std::size_t taken = input.empty() || done() ? 0 : this->put(boost::asio::buffer(input), error);
    input.erase(0, taken);
    // Beast's own limit is on each piece.
    if (!has_head) head_size_ += taken;
    const bool stuck = error == beast::http::error::need_more;
    if (error == beast::http::error::header_limit || head_size_ > kLimit ||
        (stuck && input.size() > kLimit)) {
      fail(Errc::too_large, "the {}'s headers are over the limit of {}", kNoun, format_size(kLimit));
    }
    if (error && !stuck) fail(Errc::invalid_argument, "the {} is not valid HTTP: {}", kNoun, error.message());
    if (!has_head && this->is_header_done()) finish_head();
  }

  bool done() const override { return this->is_done(); }

 private:
  static constexpr const char* kNoun = is_request ? "request" : "response";
  static constexpr std::size_t kLimit = is_request ? kMaxHead : 4 * kMaxHead;

  // Beast accepts framing that two servers could read in two ways.
  void finish_head() {
    head.is_chunked = head.count("transfer-encoding") > 0;
    if (head.is_chunked && (to_lower(head.get("transfer-encoding")) != "chunked" || head.is_http_1_0 ||
                            head.count("transfer-encoding") + head.count("content-length") > 1)) {
      fail(Errc::invalid_argument, "the {} must have either Content-Length or Transfer-Encoding: chunked",
           kNoun);
    }
    for (const char* name : {"host", "content-length"}) {
      if (head.count(name) > 1) fail(Errc::invalid_argument, "the {} has two {} headers", kNoun, name);
    }
    head.content_length = parse_number<std::uint64_t>(head.get("content-length"));
    if (head.count("content-length") > 0 && head.content_length.value_or(kMaxSize) >= kMaxSize) {
      fail(Errc::invalid_argument, "the {}'s Content-Length is not one number", kNoun);
    }
    head.keep_alive = this->keep_alive();
    has_head = true;
  }

  void on_request_impl(beast::http::verb /*verb*/, BeastText method, BeastText target, int version,
                       error_code& /*error*/) override {
    head.method = method;
    head.target = target;
    head.is_http_1_0 = version == 10;
  }

  void on_response_impl(int status, BeastText reason, int version, error_code& error) override {
    if (status < 100) error = beast::http::error::bad_status;
    head.status = static_cast<unsigned>(status);
    head.reason = reason;
    head.is_http_1_0 = version == 10;
  }

  void on_field_impl(beast::http::field /*field*/, BeastText name, BeastText value,
                     error_code& /*error*/) override {
    if (!has_head) head.headers.emplace_back(name, value);
  }

  std::size_t on_body_impl(BeastText data, error_code& /*error*/) override {
    body_->append(data);
    return data.size();
  }

  std::size_t on_chunk_body_impl(std::uint64_t /*left*/, BeastText data, error_code& error) override {
    return on_body_impl(data, error);
  }

  void on_header_impl(error_code& /*error*/) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>& /*length*/, error_code& /*error*/) override {}
  void on_chunk_header_impl(std::uint64_t /*size*/, BeastText /*extensions*/,
                            error_code& /*error*/) override {}
  void on_finish_impl(error_code& /*error*/) override {}

  std::string* body_ = nullptr;
  std::size_t head_size_ = 0;
};

Parser::Parser(Kind kind) {
  if (kind == Kind::request) {
    impl_ = std::make_unique<Beast<true>>(false);
  } else {
    impl_ = std::make_unique<Beast<false>>(kind == Kind::response_to_head);
  }
}

Parser::~Parser() = default;

void Parser::parse(std::string& input, std::string& body) {
  impl_->parse(input, body);
}

bool Parser::has_head() const {
  return impl_->has_head;
}

bool Parser::done() const {
  return impl_->done();
}

Head& Parser::head() const {
  return impl_->head;
}

}  // namespace cubby::http
