// HTTP/1 messages, parsed strictly into a type of our own. Beast stays behind this header.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.hpp"

namespace cubby::http {

constexpr std::size_t kMaxHead = 32_KiB;

enum class Kind : std::uint8_t { request, response, response_to_head };

using Headers = std::vector<std::pair<std::string, std::string>>;

// Names of headers are matched in any case.
struct Head {
  std::string method;
  std::string target;
  unsigned status = 0;  // 0 in a request
  std::string reason;
  bool is_http_1_0 = false;
  Headers headers;  // as they came

  std::optional<std::uint64_t> content_length;
  bool is_chunked = false;
  bool keep_alive = false;

  // Its values, with commas between. Empty if there is no such header.
  std::string get(std::string_view name) const;
  std::size_t count(std::string_view name) const;
  void remove(std::string_view name);
  void set(std::string_view name, std::string value);
  // Written anew, so the next reader can take it only as we did.
  std::string text() const;
};

bool is_named(const std::pair<std::string, std::string>& header, std::string_view name);
std::string_view reason_for(unsigned status);
// Nothing for no data, since that would end the body.
void append_body_chunk(std::string& out, std::string_view data);
// A whole response, after which the connection is closed.
std::string last_response(unsigned status, std::string_view text, const Headers& headers = {});

// Parses one message as its bytes arrive. Trailers are dropped.
class Parser {
 public:
  explicit Parser(Kind kind);
  ~Parser();

  // Consumes what it can from the front of `input`, and appends body bytes to `body`. It stops after the
  // head, so call it again for the body. Throws on anything malformed or ambiguous.
  void parse(std::string& input, std::string& body);

  bool has_head() const;
  bool done() const;
  Head& head() const;

 private:
  class Impl;
  template <bool is_request>
  class Beast;
  std::unique_ptr<Impl> impl_;
};

}  // namespace cubby::http
