#include "api/call.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cubby::api {

std::optional<Parameters> match_path(std::string_view pattern, const std::vector<std::string>& path) {
  if (static_cast<std::size_t>(std::ranges::count(pattern, '/')) != path.size()) return std::nullopt;
  Parameters parameters;
  for (const std::string& segment : path) {
    pattern.remove_prefix(1);
    const std::string_view wanted = pattern.substr(0, pattern.find('/'));
    pattern.remove_prefix(wanted.size());
    if (wanted.starts_with('{')) {
      parameters.emplace(wanted.substr(1, wanted.size() - 2), segment);
    } else if (wanted != segment) {
      return std::nullopt;
    }
  }
  return parameters;
}

unsigned status_for(Errc code) {
  switch (code) {
    case Errc::invalid_argument:
      return 400;
    case Errc::unauthenticated:
      return 401;
    case Errc::permission_denied:
      return 403;
    case Errc::not_found:
      return 404;
    case Errc::already_exists:
    case Errc::conflict:
    case Errc::version_mismatch:
      return 409;
    case Errc::too_large:
      return 413;
    case Errc::unsupported:
      return 422;
    case Errc::unavailable:
      return 503;
    case Errc::no_space:
      return 507;
    case Errc::damaged:
    case Errc::internal:
      break;
  }
  return 500;
}

Task<JsonInput> RoutedCall::read_json() const {
  const std::string text = co_await exchange.read_all(kMaxJsonSize);
  co_return JsonInput::parse(text);
}

std::optional<std::string> RoutedCall::query(const std::string& name) const {
  const auto& all = request.query;
  const auto found = all.find(name);
  return found == all.end() ? std::nullopt : std::optional(found->second);
}

std::string RoutedCall::required_query(const std::string& name) const {
  const auto value = query(name);
  if (!value) fail(Errc::invalid_argument, "the query parameter {} is missing", name);
  return *value;
}

bool RoutedCall::query_flag(const std::string& name) const {
  const std::string value = query(name).value_or("false");
  if (value == "true" || value == "1" || value.empty()) return true;
  if (value == "false" || value == "0") return false;
  fail(Errc::invalid_argument, "the query parameter {} must be true or false", name);
}

std::uint64_t RoutedCall::query_number(const std::string& name, std::uint64_t fallback,
                                       std::uint64_t max) const {
  const auto text = query(name);
  const auto number = text ? parse_number<std::uint64_t>(*text) : fallback;
  if (!number || *number > max) {
    fail(Errc::invalid_argument, "the query parameter {} must be a number from 0 to {}", name, max);
  }
  return *number;
}

Task<> RoutedCall::reply(unsigned status, std::string json) const {
  return exchange.respond(status, kJson, std::move(json));
}

Task<> RoutedCall::reply_done() const {
  return exchange.respond(204, "", "");
}

Download RoutedCall::download(const std::string& content_type) const {
  return [this, content_type](std::string part) {
    if (!exchange.has_begun()) exchange.begin(200, content_type);
    return exchange.write(std::move(part));
  };
}

Task<> RoutedCall::end_download(const std::string& content_type) const {
  if (!exchange.has_begun()) exchange.begin(200, content_type);
  return exchange.finish();
}

}  // namespace cubby::api
