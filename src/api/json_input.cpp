#include "api/json_input.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "document/json.hpp"

namespace cubby::api {
using nlohmann::json;

JsonInput JsonInput::parse(std::string_view text) {
  if (document::nests_deeper(text, kMaxJsonDepth))
    fail(Errc::too_large, "the JSON is nested more than {} levels deep", kMaxJsonDepth);
  try {
    return {std::make_shared<const json>(trim(text).empty() ? json::object() : json::parse(text)), ""};
  } catch (const json::exception& error) {
    const std::string_view reason = trim(cut(error.what(), ']').second);
    fail(Errc::invalid_argument, "the request is not valid JSON: {}", printable(reason.substr(0, 300)));
  }
}

JsonInput JsonInput::child(const json& value, const std::string& key) const {
  return {std::shared_ptr<const json>(value_, &value),
          place_.empty() || key.starts_with('[') ? place_ + key : place_ + "." + key};
}

void JsonInput::expect(bool holds, std::string_view kind) const {
  if (!holds) {
    fail(Errc::invalid_argument, "{} must be {}", place_.empty() ? "the request" : in_quotes(place_), kind);
  }
}

std::optional<JsonInput> JsonInput::find(const std::string& key) {
  expect(value_->is_object(), "a JSON object");
  asked_.insert(key);
  const auto found = value_->find(key);
  if (found == value_->end() || found->is_null()) return std::nullopt;
  return child(*found, key);
}

JsonInput JsonInput::require(const std::string& key) {
  auto found = find(key);
  if (!found) fail(Errc::invalid_argument, "the field {} is missing", in_quotes(child(*value_, key).place_));
  return std::move(*found);
}

bool JsonInput::flag(const std::string& key) {
  const auto value = find(key);
  return value && value->boolean();
}

std::string JsonInput::text(const std::string& key, const std::string& fallback) {
  const auto value = find(key);
  return value ? value->string() : fallback;
}

std::vector<std::string> JsonInput::strings(const std::string& key) {
  std::vector<std::string> all;
  if (const auto given = find(key)) {
    for (const JsonInput& element : given->elements()) all.push_back(element.string());
  }
  return all;
}

std::map<std::string, std::string> JsonInput::strings_by_name(const std::string& key) {
  std::map<std::string, std::string> all;
  if (const auto given = find(key)) {
    for (const auto& [name, value] : given->members()) all[name] = value.string();
  }
  return all;
}

std::optional<std::uint64_t> JsonInput::count(const std::string& key, std::uint64_t max) {
  const auto value = find(key);
  return value ? std::optional(value->integer(max)) : std::nullopt;
}

void JsonInput::expect_no_more() const {
  expect(value_->is_object(), "a JSON object");
  for (const auto& [key, value] : value_->items()) {
    if (asked_.contains(key)) continue;
    fail(Errc::invalid_argument, "unknown field {}; the fields are {}", in_quotes(child(value, key).place_),
         join({asked_.begin(), asked_.end()}, ", "));
  }
}

bool JsonInput::is_boolean() const {
  return value_->is_boolean();
}

bool JsonInput::boolean() const {
  expect(is_boolean(), "true or false");
  return value_->get<bool>();
}

std::uint64_t JsonInput::integer(std::uint64_t max) const {
  expect(value_->is_number_unsigned() && value_->get<std::uint64_t>() <= max,
         fmt::format("a whole number from 0 to {}", max));
  return value_->get<std::uint64_t>();
}

double JsonInput::number() const {
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

std::string JsonInput::string() const {
  expect(value_->is_string(), "a string");
  return value_->get<std::string>();
}

std::string JsonInput::bytes() const {
  if (!value_->is_object()) return string();
  JsonInput wrapper = *this;
  const JsonInput encoded = wrapper.require("base64");
  wrapper.expect_no_more();
  const auto decoded = base64_decode(encoded.string());
  encoded.expect(decoded.has_value(), "base64");
  return decoded.value_or("");
}

std::uint64_t JsonInput::size() const {
  return value_->is_string() ? in_context(place_, [&] { return parse_size(string()); }) : integer(kMaxSize);
}

std::vector<JsonInput> JsonInput::elements() const {
  constexpr std::size_t kMaxElements = 131072;
  expect(value_->is_array() && value_->size() <= kMaxElements,
         fmt::format("an array of at most {} items", kMaxElements));
  std::vector<JsonInput> all;
  for (const json& element : *value_) all.push_back(child(element, fmt::format("[{}]", all.size())));
  return all;
}

std::vector<std::pair<std::string, JsonInput>> JsonInput::members() const {
  expect(value_->is_object(), "a JSON object");
  std::vector<std::pair<std::string, JsonInput>> all;
  for (const auto& [key, value] : value_->items()) all.emplace_back(key, child(value, key));
  return all;
}

}  // namespace cubby::api
