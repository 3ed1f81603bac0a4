#include "gateway/opening.hpp"

#include <algorithm>
#include <optional>

#include "base/text.hpp"
#include "http/message.hpp"

namespace cubby::gateway {
namespace {

using Kind = Opening::Kind;

constexpr char kFirstRecordType = 20;
constexpr char kHandshake = 22;
constexpr char kLastRecordType = 24;
constexpr std::size_t kProtocols = 16;
constexpr std::size_t kMaxHello = 64_KiB;
// Each new byte has all the earlier ones read again.
constexpr std::size_t kMaxRecords = 64;

// Once it has run out, it gives zeros and nothing.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : bytes_(bytes) {}

  bool is_short() const { return is_short_; }
  bool is_empty() const { return bytes_.empty(); }
  std::string_view take(std::size_t size) {
    is_short_ = is_short_ || size > bytes_.size();
    const std::string_view taken = bytes_.substr(0, size);
    bytes_.remove_prefix(taken.size());
    return is_short_ ? std::string_view() : taken;
  }
  std::size_t number(std::size_t width) {
    std::size_t value = 0;
    for (const char byte : take(width)) value = value << 8U | static_cast<std::uint8_t>(byte);
    return value;
  }
  std::string_view sized(std::size_t width) { return take(number(width)); }

 private:
  std::string_view bytes_;
  bool is_short_ = false;
};

// RFC 7301, 3.1.
bool names_http1(Cursor protocols) {
  while (!protocols.is_empty()) {
    if (protocols.sized(1).starts_with("http/1.")) return true;
  }
  return false;
}

// RFC 8446, 4.1.2, and RFC 6066, 3.
Opening read_hello(std::string_view body) {
  Cursor hello(body);
  hello.take(2 + 32);
  for (const std::size_t width : {1, 2, 1}) hello.sized(width);  // the session, ciphers and compressions
  Cursor extensions(hello.is_empty() ? "" : hello.sized(2));
  Opening opening{.kind = Kind::tls};
  while (!extensions.is_empty()) {
    const std::size_t type = extensions.number(2);
    Cursor extension(extensions.sized(2));
    if (type == kProtocols) opening.refuses_http1 = !names_http1(Cursor(extension.sized(2)));
    if (type != 0) continue;
    Cursor names(extension.sized(2));
    if (!opening.server_name.empty() || names.number(1) != 0) return {.kind = Kind::malformed};
    opening.server_name = names.sized(2);
    if (opening.server_name.empty() || !names.is_empty() || !extension.is_empty())
      return {.kind = Kind::malformed};
  }
  const bool is_exact = !hello.is_short() && hello.is_empty() && !extensions.is_short();
  return is_exact ? opening : Opening{.kind = Kind::malformed};
}

// A hello may be cut into any number of records.
Opening read_records(std::string_view bytes) {
  std::string joined;
  Cursor records(bytes);
  for (std::size_t count = 0; count < kMaxRecords && joined.size() < kMaxHello; ++count) {
    const std::string_view header = records.take(3);
    if (!header.empty() && header[0] != kHandshake) break;
    joined += records.sized(2);
    if (records.is_short()) return {.kind = Kind::unfinished};
    Cursor message(joined);
    const std::size_t type = message.number(1);
    const std::string_view body = message.sized(3);
    if (!joined.empty() && type != 1) break;
    if (!message.is_short()) return read_hello(body);
  }
  return {.kind = Kind::malformed};
}

bool starts_as_a_request(std::string_view line) {
  const auto [method, target] = cut(line, ' ');
  return !method.empty() &&
         method.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ-") == std::string_view::npos &&
         (target.starts_with('/') || target.starts_with("http"));
}

// It takes more for HTTP than the parser accepts, since some server might.
Kind read_first_line(std::string_view bytes) {
  const std::string_view text = bytes.substr(std::min(bytes.find_first_not_of(" \t\r\n"), bytes.size()));
  const std::string_view line = text.substr(0, text.find('\n'));
  const bool is_whole = line.size() < text.size();
  if (line == "PRI * HTTP/2.0\r") return is_whole ? Kind::http2 : Kind::unfinished;
  const std::vector<std::string_view> parts = words(line);
  if (is_whole) {
    const bool has_version = parts.size() > 2 && to_lower(parts.back()).starts_with("http/");
    const bool has_url =
        parts.size() == 2 && parts[0] == "GET" && parts[1].find("://") != std::string_view::npos;
    return has_version || has_url ? Kind::http : Kind::other;
  }
  if (bytes.size() > http::kMaxHead)
    return line.empty() || starts_as_a_request(line) ? Kind::http : Kind::other;
  if (starts_as_a_request(line)) return Kind::unfinished;
  const bool is_binary =
      !parts.empty() && std::ranges::any_of(parts[0], [](char byte) { return byte <= ' '; });
  return is_binary ? Kind::other : Kind::undecided;
}

}  // namespace

Opening read_opening(std::string_view bytes, bool expects_tls) {
  if (bytes.empty()) return {.kind = Kind::unfinished};
  if (bytes[0] >= kFirstRecordType && bytes[0] <= kLastRecordType) {
    if (bytes.size() == 1) return {.kind = Kind::unfinished};
    // Some servers take any version, but other protocols start with a length that may look like this.
    if (bytes[1] == 3 || expects_tls) return read_records(bytes);
  }
  return {.kind = read_first_line(bytes)};
}

}  // namespace cubby::gateway
