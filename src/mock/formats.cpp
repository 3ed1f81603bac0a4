#include "mock/formats.hpp"

#include <array>
#include <chrono>

#include <fmt/core.h>

#include "base/inet.hpp"
#include "base/text.hpp"

namespace cubby::mock {
namespace {

constexpr std::string_view kHex = "0123456789abcdef";

bool is_date(std::string_view text) {
  if (text.size() != 10 || text[4] != '-' || text[7] != '-') return false;
  const auto part = [&](std::size_t start, std::size_t size) {
    return parse_number<unsigned>(text.substr(start, size)).value_or(0);
  };
  const std::chrono::year year(static_cast<int>(part(0, 4)));
  return part(0, 4) > 0 && (year / std::chrono::month(part(5, 2)) / std::chrono::day(part(8, 2))).ok();
}

std::string_view format_for_name(const std::string& name) {
  if (name.ends_with("email")) return "email";
  if (name.ends_with("url") || name.ends_with("uri") || name == "href") return "uri";
  if (name.ends_with("_at")) return "date-time";
  if (name.ends_with("uuid")) return "uuid";
  return name;
}

}  // namespace

bool has_format(const Patterns& patterns, std::string_view format, std::string_view text) {
  const auto is = [&](std::string_view pattern, std::string_view part) {
    return patterns.matches(pattern, part) == true;
  };
  constexpr std::string_view kTime =
      R"(^([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)$)";
  if (format == "date") return is_date(text);
  if (format == "time") return is(kTime, text);
  if (format == "date-time") {
    return text.size() > 11 && is_date(text.substr(0, 10)) && (text[10] == 'T' || text[10] == 't') &&
           is(kTime, text.substr(11));
  }
  if (format == "uuid") return is("^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$", text);
  if (format == "email") return is(R"(^[\w.!#$%&'*+/=?^`{|}~-]+@[[:alnum:]-]+(\.[[:alnum:]-]+)*$)", text);
  if (format == "uri" || format == "uri-reference") {
    return is(R"(^([\w.~:/?@!$&'()*+,;=-]|%[[:xdigit:]]{2}|//\[[[:xdigit:]:.]+\])*(#([\w.~:/?@!$&'()*+,;=-]|%[[:xdigit:]]{2})*)?$)",
              text) &&
           (format != "uri" || is("^[[:alpha:]][[:alnum:]+.-]*:", text));
  }
  if (format == "ipv4" || format == "ipv6")
    return Address::parse(text).has_value() &&
           (text.find(':') != std::string_view::npos) == (format == "ipv6");
  return true;
}

std::string sample_text(std::string_view format, std::string_view name, Dice& dice) {
  static constexpr std::array kWords{"amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "heron",
                                     "iris",  "jade",  "kelp",  "larch", "maple", "north", "olive", "pearl"};
  const std::string word = kWords.at(dice.below(kWords.size()));
  const std::string field = to_lower(name);
  const std::string_view kind = format.empty() ? format_for_name(field) : format;
  const std::uint64_t small = dice.below(12) + 1;
  std::string date = fmt::format("2024-{:02}-{:02}", small, dice.below(28) + 1);
  std::string time = fmt::format("{:02}:{:02}:00Z", small + 6, dice.below(60));

  if (kind == "date") return date;
  if (kind == "time") return time;
  if (kind == "date-time") return date + "T" + time;
  if (kind == "duration") return fmt::format("PT{}M", small);
  if (kind.ends_with("email")) return word + "@example.com";
  if (kind.ends_with("hostname")) return word + ".example.com";
  if (kind.starts_with("uri") || kind.starts_with("iri") || kind == "url")
    return "https://example.com/" + word;
  if (kind == "ipv4") return fmt::format("192.0.2.{}", small);
  if (kind == "ipv6") return fmt::format("2001:db8::{}", small);
  if (kind == "byte" || kind == "base64") return base64_encode(word);
  if (kind == "json-pointer") return "/" + word;
  if (kind.starts_with("int") || kind.starts_with("uint") || kind == "decimal") return std::to_string(small);
  if (kind == "currency") return "usd";
  if (kind == "country") return "US";
  if (kind == "uuid") {
    const std::string digits = dice.text(30, kHex);
    return fmt::format("{}-{}-4{}-a{}-{}", digits.substr(0, 8), digits.substr(8, 4), digits.substr(12, 3),
                       digits.substr(15, 3), digits.substr(18));
  }
  return kind == "id" || kind.ends_with("_id") ? dice.text(12, kHex) : word;
}

}  // namespace cubby::mock
