#include "replay/entry.hpp"

#include "base/text.hpp"
#include "wire/codec.hpp"

namespace cubby::replay {

std::string Position::text() const {
  return base64_encode(wire::encode(*this));
}

Position Position::parse(std::string_view text) {
  const std::optional<std::string> bytes = base64_decode(text);
  if (!bytes) fail(Errc::damaged, "a checkpoint's place in its recording is damaged");
  return wire::decode<Position>(*bytes);
}

std::string file_name(std::uint64_t entry, std::optional<std::size_t> part) {
  return part ? fmt::format("{:08}.{}", entry, *part) : fmt::format("{:08}", entry);
}

http::Head parse_head(std::string text, http::Kind kind) {
  http::Parser parser(kind);
  std::string no_body;
  parser.parse(text, no_body);
  if (!parser.has_head()) fail(Errc::damaged, "a recorded message has no head");
  return parser.head();
}

std::string url_of(const Exchange& exchange, const http::Head& request) {
  std::string_view origin = exchange.origin;
  if (const std::string_view usual = exchange.is_secure ? ":443" : ":80"; origin.ends_with(usual))
    origin.remove_suffix(usual.size());
  return fmt::format("{}://{}{}", exchange.is_secure ? "https" : "http", origin, request.target);
}

}  // namespace cubby::replay
