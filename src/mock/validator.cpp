#include "mock/validator.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "base/error.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "mock/formats.hpp"

// NOLINTBEGIN(misc-no-recursion): kMaxNesting bounds it
namespace cubby::mock {
namespace {

constexpr std::size_t kMaxSteps = 3'000'000;
constexpr std::size_t kMaxNesting = 400;

std::string shown(const Json& value) {
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  return text.size() > 100 ? text.substr(0, 100) + "..." : text;
}

std::optional<std::string> check_size(const Json& schema, std::size_t size, std::string_view least,
                                      std::string_view most, std::string_view noun) {
  const auto count = static_cast<double>(size);
  if (const auto bound = number_of(at(schema, least)); bound && count < *bound)
    return fmt::format("must have at least {} {}", *bound, noun);
  if (const auto bound = number_of(at(schema, most)); bound && count > *bound)
    return fmt::format("must have at most {} {}", *bound, noun);
  return std::nullopt;
}

std::optional<std::string> check_number(const Json& schema, double number) {
  const auto bound = [&](std::string_view name) { return number_of(at(schema, name)); };
  if (const auto least = bound("minimum"); least && number < *least)
    return fmt::format("must be at least {}", *least);
  if (const auto most = bound("maximum"); most && number > *most)
    return fmt::format("must be at most {}", *most);
  // In 3.0 these two are flags.
  const auto above = bound(at(schema, "exclusiveMinimum") == true ? "minimum" : "exclusiveMinimum");
  const auto below = bound(at(schema, "exclusiveMaximum") == true ? "maximum" : "exclusiveMaximum");
  if (above && number <= *above) return fmt::format("must be more than {}", *above);
  if (below && number >= *below) return fmt::format("must be less than {}", *below);
  if (const auto unit = bound("multipleOf");
      unit && *unit > 0 && std::abs(std::remainder(number / *unit, 1)) > 1e-9)
    return fmt::format("must be a multiple of {}", *unit);
  if (text_of(at(schema, "format")) == "int32" && (number < INT32_MIN || number > INT32_MAX))
    return "must fit in 32 bits";
  return std::nullopt;
}

std::optional<std::string> check_kind(const Json& schema, const Json& value) {
  const Json& types = at(schema, "type");
  const auto fits = [&](const Json& type) { return has_type(value, text_of(type)); };
  if (!types.empty() && std::ranges::none_of(types, fits))
    return fmt::format("must be of type {}, not {}", printable(bare_text(types)),
                       value.is_structured() ? value.type_name() : shown(value));
  if (const Json* only = find(schema, "const"); only != nullptr && *only != value)
    return "must be " + shown(*only);
  const Json::array_t& choices = items_of(at(schema, "enum"));
  if (!choices.empty() && std::ranges::find(choices, value) == choices.end())
    return "must be one of " + shown(schema["enum"]);
  return value.is_number() ? check_number(schema, value.get<double>()) : std::nullopt;
}

}  // namespace

bool has_type(const Json& value, std::string_view type) {
  if (type == "integer") return value.is_number_integer();
  constexpr std::array<std::string_view, 6> kTypes{"null", "boolean", "number", "string", "array", "object"};
  return type == value.type_name() || std::ranges::count(kTypes, type) == 0;
}

void Validator::spend(std::size_t steps) {
  steps_ += steps;
  if (steps_ > kMaxSteps) fail(Errc::too_large, "the schemas take too much work for this request");
}

std::optional<std::string> Validator::fault(const Json& schema, const Json& value, Direction direction) {
  direction_ = direction;
  const Verdict verdict = check(schema, value);
  if (!verdict) return std::nullopt;
  return fmt::format("{} {}", printable(verdict->place), verdict->what);
}

bool Validator::accepts(const Schemas& schemas, const Json& value, Direction direction) {
  direction_ = direction;
  return std::ranges::none_of(schemas, [&](const Json* schema) { return check(*schema, value).has_value(); });
}

Schemas Validator::of_member(const Json& schema, const std::string& name) const {
  Schemas found;
  if (const Json* own = find(at(schema, "properties"), name)) found.push_back(own);
  for (const auto& [pattern, member] : members_of(at(schema, "patternProperties"))) {
    if (spec_.patterns().matches(pattern, name) == true) found.push_back(&member);
  }
  if (const Json* rest = find(schema, "additionalProperties"); rest != nullptr && found.empty())
    found.push_back(rest);
  return found;
}

const Json* Validator::of_item(const Json& schema, std::size_t index) {
  const Json::array_t& first = items_of(at(schema, "prefixItems"));
  return index < first.size() ? &first[index] : find(schema, "items");
}

Validator::Verdict Validator::check(const Json& schema, const Json& value) {
  spend(1);
  if (!schema.is_object()) return schema == false ? Verdict({.what = "is not allowed"}) : std::nullopt;
  // A schema that includes itself says no more the second time.
  for (const auto& [outer, subject] : std::views::reverse(underway_)) {
    if (subject != &value) break;
    if (outer == &schema) return std::nullopt;
  }
  if (underway_.size() > kMaxNesting) fail(Errc::too_large, "the schemas nest too deeply for this request");
  underway_.emplace_back(&schema, &value);
  const Rollback leave{[&] { underway_.pop_back(); }};

  const bool is_lenient = direction_ == Direction::request;
  const Json* const target = spec_.target_of(schema);
  if (value.is_null() && at(schema, "nullable") == true &&
      (is_lenient || (!spec_.is_3_1() && target == nullptr && find(schema, "enum") == nullptr)))
    return std::nullopt;
  if (target != nullptr) {
    if (Verdict verdict = check(*target, value); verdict || !spec_.is_3_1()) return verdict;
  }
  return check_here(schema, value);
}

Validator::Verdict Validator::check_here(const Json& schema, const Json& value) {
  spend(items_of(at(schema, "enum")).size() / 16);
  const bool is_listed_null = value.is_null() && at(schema, "nullable") == true && !spec_.is_3_1() &&
                              std::ranges::count(items_of(at(schema, "enum")), nothing()) > 0;
  if (is_listed_null) return std::nullopt;
  if (auto what = check_kind(schema, value)) return Fault{.what = std::move(*what)};
  Verdict verdict;
  if (value.is_string()) verdict = check_text(schema, value.get_ref<const std::string&>());
  if (value.is_array()) verdict = check_array(schema, value);
  if (value.is_object()) verdict = check_object(schema, value);
  return verdict ? verdict : check_logic(schema, value);
}

Validator::Verdict Validator::check_text(const Json& schema, const std::string& text) {
  spend(text.size() / 64);
  const auto starts_character = [](char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) != 0x80; };
  const auto length = static_cast<std::size_t>(std::ranges::count_if(text, starts_character));
  if (auto what = check_size(schema, length, "minLength", "maxLength", "characters"))
    return Fault{.what = std::move(*what)};
  const std::string_view pattern = text_of(at(schema, "pattern"));
  if (!pattern.empty() && spec_.patterns().matches(pattern, text) == false)
    return Fault{.what = "must match " + in_quotes(pattern)};
  const std::string_view format = text_of(at(schema, "format"));
  if (!has_format(spec_.patterns(), format, text))
    return Fault{.what = fmt::format("must be in the format {}", format)};
  return std::nullopt;
}

Validator::Verdict Validator::check_array(const Json& schema, const Json& array) {
  spend(array.size());
  if (auto what = check_size(schema, array.size(), "minItems", "maxItems", "items"))
    return Fault{.what = std::move(*what)};
  for (std::size_t index = 0; index < array.size(); ++index) {
    const Json* const item = of_item(schema, index);
    if (const Verdict verdict = item != nullptr ? check(*item, array[index]) : std::nullopt)
      return Fault{fmt::format("[{}]{}", index, verdict->place), verdict->what};
  }
  if (at(schema, "uniqueItems") == true && std::set<Json>(array.begin(), array.end()).size() != array.size())
    return Fault{.what = "must not repeat an item"};
  if (const Json* wanted = find(schema, "contains")) {
    if (std::ranges::all_of(array, [&](const Json& item) { return check(*wanted, item).has_value(); }))
      return Fault{.what = "lacks the item that it must contain"};
  }
  return std::nullopt;
}

Validator::Verdict Validator::check_object(const Json& schema, const Json& object) {
  spend(object.size() + at(schema, "required").size());
  const std::string_view exempt = direction_ == Direction::request ? "readOnly" : "writeOnly";
  const auto is_exempt = [&](std::string_view name) {
    const Json& property = at(at(schema, "properties"), name);
    return at(property, exempt) == true || at(spec_.resolve(property), exempt) == true;
  };
  const auto find_missing = [&](const Json& names) -> Verdict {
    for (const Json& name : items_of(names)) {
      if (find(object, text_of(name)) == nullptr && !is_exempt(text_of(name)))
        return Fault{fmt::format(".{}", text_of(name)), "is required"};
    }
    return std::nullopt;
  };
  if (Verdict verdict = find_missing(at(schema, "required"))) return verdict;
  if (auto what = check_size(schema, object.size(), "minProperties", "maxProperties", "members"))
    return Fault{.what = std::move(*what)};
  for (const auto& [name, member] : members_of(object)) {
    if (direction_ == Direction::reply && is_exempt(name)) return Fault{"." + name, "is for requests only"};
    for (const Json* applies : of_member(schema, name)) {
      if (const Verdict verdict = check(*applies, member))
        return Fault{"." + name + verdict->place, verdict->what};
    }
    if (const Json* names = find(schema, "propertyNames"); names != nullptr && check(*names, name))
      return Fault{"." + name, "is not an allowed name"};
    if (Verdict verdict = find_missing(at(at(schema, "dependentRequired"), name))) return verdict;
    if (Verdict verdict = check(at(at(schema, "dependentSchemas"), name), object)) return verdict;
  }
  return std::nullopt;
}

Validator::Verdict Validator::check_branches(const Json& schema, std::string_view keyword,
                                             const Json& value) {
  const bool is_exclusive =
      keyword == "oneOf" && (direction_ == Direction::reply || !schema.contains("discriminator"));
  Verdict deepest;
  std::size_t fits = 0;
  for (const Json& branch : items_of(at(schema, keyword))) {
    Verdict verdict = check(branch, value);
    if (!verdict && !is_exclusive) return std::nullopt;
    if (!verdict) ++fits;
    // The branch that went furthest into the value is likely the one that was meant.
    if (verdict && (!deepest || verdict->place.size() > deepest->place.size())) deepest = std::move(verdict);
  }
  if (fits > 1) return Fault{.what = "suits more than one schema of a oneOf"};
  return fits == 1 ? std::nullopt : deepest;
}

Validator::Verdict Validator::check_logic(const Json& schema, const Json& value) {
  for (const Json& part : items_of(at(schema, "allOf"))) {
    if (Verdict verdict = check(part, value)) return verdict;
  }
  for (const std::string_view keyword : {"anyOf", "oneOf"}) {
    if (Verdict verdict = check_branches(schema, keyword, value)) return verdict;
  }
  if (const Json* barred = find(schema, "not"); barred != nullptr && !check(*barred, value))
    return Fault{.what = "suits a schema that it must not"};
  if (const Json* condition = find(schema, "if"))
    return check(at(schema, check(*condition, value) ? "else" : "then"), value);
  return std::nullopt;
}

}  // namespace cubby::mock
// NOLINTEND(misc-no-recursion)
