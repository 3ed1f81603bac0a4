#include "document/json.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace cubby::document {

using nlohmann::json;

bool nests_deeper(std::string_view text, std::size_t levels) {
  std::size_t depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\') ++at;
    } else if ((c == '[' || c == '{') && ++depth > levels) {
      return true;
    } else if ((c == ']' || c == '}') && depth > 0) {
      --depth;
    }
  }
  return false;
}

json parse_json(std::string_view text) {
  if (nests_deeper(text, kMaxDepth))
    throw SyntaxError({1, 1}, fmt::format("it is nested more than {} levels deep", kMaxDepth));
  const auto refusal = [&](const json::exception& error, std::size_t offset) {
    std::string_view reason = cut(error.what(), ']').second;
    if (const std::size_t dash = reason.find(" - "); dash != std::string_view::npos)
      reason.remove_prefix(dash + 3);
    return SyntaxError(place_at(text, offset), "not valid JSON: " + printable(trim(reason).substr(0, 200)));
  };
  try {
    return json::parse(text);
  } catch (const json::parse_error& error) {
    throw refusal(error, error.byte - 1);
  } catch (const json::exception& error) {
    throw refusal(error, 0);
  }
}

json parse_json_or_yaml(std::string_view text, std::size_t max_weight) {
  const std::string_view start = trim(without_bom(text));
  const bool is_json =
      start.starts_with('[') || (start.starts_with('{') && trim(start.substr(1)).starts_with('"'));
  return is_json ? parse_json(without_bom(text)) : to_json(*parse_yaml(text, max_weight));
}

// NOLINTNEXTLINE(misc-no-recursion): kMaxDepth bounds it
json to_json(const Node& node) {
  if (node.kind == Node::Kind::scalar) {
    const std::string& text = node.text;
    if (!node.is_plain) return text;
    if (node.is_null()) return nullptr;
    if (text == "true" || text == "True" || text == "TRUE") return true;
    if (text == "false" || text == "False" || text == "FALSE") return false;
    if (text.find_first_not_of("0123456789+-.eE") != std::string::npos) return text;
    // JSON's numbers, so 007 stays as it is written.
    const json number = json::parse(text, nullptr, /*allow_exceptions=*/false);
    return number.is_number() ? number : json(text);
  }
  json value = node.kind == Node::Kind::list ? json::array() : json::object();
  for (const NodePtr& item : node.items) value.push_back(to_json(*item));
  for (const auto& [key, member] : node.members) value[key->text] = to_json(*member);
  return value;
}

}  // namespace cubby::document
