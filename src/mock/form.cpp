#include "mock/form.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "document/json.hpp"
#include "mock/shape.hpp"

// NOLINTBEGIN(misc-no-recursion): kMaxBrackets bounds it
namespace cubby::mock {
namespace {

constexpr std::size_t kMaxBrackets = 32;

std::string decoded(std::string_view text) {
  std::string spaced(text);
  std::ranges::replace(spaced, '+', ' ');
  std::string plain = percent_decode(spaced).value_or(spaced);
  if (!is_utf8(plain)) fail(Errc::invalid_argument, "{} is not UTF-8", in_quotes(text));
  return plain;
}

// In the order of their indexes, if they are named by those.
std::optional<Json> as_list(const Json& texts) {
  if (texts.is_array()) return texts;
  if (!texts.is_object()) return Json::array({texts});
  std::map<std::size_t, Json> items;
  for (const auto& [name, item] : members_of(texts)) {
    const auto index = parse_number<std::size_t>(name);
    if (!index) return std::nullopt;
    items[*index] = item;
  }
  Json list = Json::array();
  for (auto& item : items) list.push_back(std::move(item.second));
  return list;
}

Json typed_text(const Shape& shape, const std::string& text) {
  if (shape.is("string")) return text;
  if (shape.is("boolean") && (to_lower(text) == "true" || text == "1")) return true;
  if (shape.is("boolean") && (to_lower(text) == "false" || text == "0")) return false;
  if ((text.empty() || text == "null") && (shape.is("null") || shape.has_flag("nullable"))) return nullptr;
  if (shape.types().empty() || document::nests_deeper(text, kMaxBrackets)) return text;
  const Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  return value.is_number() || (value.is_object() && shape.is("object")) ? value : Json(text);
}

Json typed_as(Validator& validator, const Shape& shape, const Json& texts, std::size_t depth);

Json typed_somehow(Validator& validator, const Schemas& schemas, const Json& texts, std::size_t depth) {
  if (depth > 2 * kMaxBrackets) return texts;
  std::optional<Json> first;
  for (std::size_t way = 0, ways = 1; way < ways; ++way) {
    const Shape shape(validator, schemas, way);
    ways = std::max(ways, shape.ways());
    Json value = typed_as(validator, shape, texts, depth + 1);
    if (ways == 1 || validator.accepts(schemas, value, Direction::request)) return value;
    if (!first) first = std::move(value);
  }
  return first.value_or(texts);
}

Json typed_as(Validator& validator, const Shape& shape, const Json& texts, std::size_t depth) {
  const bool may_be_list = shape.is("array") && !(texts.is_string() && shape.is("string"));
  if (std::optional<Json> list = may_be_list ? as_list(texts) : std::nullopt) {
    for (std::size_t index = 0; index < list->size(); ++index)
      (*list)[index] = typed_somehow(validator, shape.of_item(index), (*list)[index], depth);
    return *list;
  }
  if (texts.is_string()) return typed_text(shape, texts.get_ref<const std::string&>());
  Json value = texts;
  for (const auto& [name, member] : members_of(texts))
    value[name] = typed_somehow(validator, shape.of_member(name), member, depth);
  return value;
}

}  // namespace

void add_field(Json& form, std::string_view name, std::string value) {
  const std::size_t open = name.ends_with(']') ? name.find('[', 1) : std::string_view::npos;
  std::vector<std::string_view> keys{name.substr(0, open)};
  if (open != std::string_view::npos) {
    for (const std::string_view key : split(name.substr(open + 1), '[')) keys.push_back(cut(key, ']').first);
  }
  if (keys.size() > kMaxBrackets) fail(Errc::invalid_argument, "{} is nested too deeply", in_quotes(name));

  Json* place = &form;
  for (const std::string_view key : keys) {
    const bool appends = key.empty() && place != &form;
    if (!place->is_null() && !(appends ? place->is_array() : place->is_object()))
      fail(Errc::invalid_argument, "{} does not go with an earlier field", in_quotes(name));
    place = appends ? &place->emplace_back() : &(*place)[std::string(key)];
  }
  if (!place->is_null() && !place->is_array()) *place = Json::array({std::move(*place)});
  (place->is_null() ? *place : place->emplace_back()) = std::move(value);
}

Json parse_form(std::string_view text) {
  Json form = Json::object();
  for (const std::string_view field : split(text, '&')) {
    const auto [name, value] = cut(field, '=');
    if (!field.empty()) add_field(form, decoded(name), decoded(value));
  }
  return form;
}

Json typed(Validator& validator, const Schemas& schemas, const Json& texts) {
  return typed_somehow(validator, schemas, texts, 0);
}

}  // namespace cubby::mock
// NOLINTEND(misc-no-recursion)
