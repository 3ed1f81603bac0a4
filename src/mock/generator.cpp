#include "mock/generator.hpp"

#include <algorithm>
#include <cmath>

#include "base/rollback.hpp"
#include "base/text.hpp"
#include "mock/formats.hpp"

// NOLINTBEGIN(misc-no-recursion): kMaxDepth bounds it
namespace cubby::mock {
namespace {

constexpr std::size_t kRounds = 5;
constexpr std::size_t kMaxDepth = 80;
// Past either of these, only what is required is made.
constexpr std::size_t kDetailedDepth = 4;
constexpr std::size_t kDetailedValues = 2000;
constexpr double kMaxCount = 10'000;

std::size_t count_of(std::optional<double> bound, double fallback) {
  return static_cast<std::size_t>(std::clamp(bound.value_or(fallback), 0.0, kMaxCount));
}

Json make_text(const Patterns& patterns, const Shape& shape, std::string_view name, std::size_t round,
               Dice dice) {
  const std::size_t least = count_of(shape.greatest("minLength"), 0);
  const std::size_t most = count_of(shape.least("maxLength"), kMaxCount);
  const Json* const format = shape.keyword("format");
  const Json* const pattern = shape.keyword("pattern");
  std::string text = sample_text(format != nullptr ? text_of(*format) : "", name, dice);
  if (pattern != nullptr && round > 0) {
    Dice same = dice;
    const std::size_t shortest = patterns.sample(text_of(*pattern), 0, same).size();
    const std::size_t length = std::min(most, std::max(least, round == 1 ? shortest + 4 : shortest));
    text = patterns.sample(text_of(*pattern), length - std::min(length, shortest), dice);
  } else if (pattern != nullptr && !patterns.matches(text_of(*pattern), text).has_value()) {
    text = patterns.sample(text_of(*pattern), least, dice);
  }
  if (text.size() < least) text.resize(least, 'x');
  if (text.size() > most) text.resize(most);
  return is_utf8(text) ? text : "";
}

Json make_number(const Shape& shape, std::string_view name, std::size_t round, Dice dice) {
  const bool is_whole = !shape.is("number");
  const Json* const format = shape.keyword("format");
  const bool is_time =
      (format != nullptr && *format == "unix-time") || name == "created" || name.ends_with("_at");
  const double low =
      std::max(shape.greatest("minimum").value_or(-9e15), shape.greatest("exclusiveMinimum").value_or(-9e15));
  const double high =
      std::min(shape.least("maximum").value_or(9e15), shape.least("exclusiveMaximum").value_or(9e15));
  const auto throw_of = static_cast<double>(dice.below(100) + 1);
  double number = is_time ? 1.7e9 + (throw_of * 3600) : throw_of;
  if (number <= low || number >= high) {
    const double inset = std::min(throw_of, (high - low) / 2);
    number = number <= low ? low + inset : high - inset;
  }
  double unit = shape.greatest("multipleOf").value_or(is_whole ? 1 : 0);
  if (is_whole && unit < 1) unit = 1;
  if (unit > 0) number = unit * (round % 2 == 0 ? std::ceil(number / unit) : std::floor(number / unit));
  if (!std::isfinite(number)) return 0;
  return number == std::trunc(number) && std::abs(number) < 9e18 ? Json(static_cast<std::int64_t>(number))
                                                                 : Json(number);
}

// For something new: a state in which all is well, or else the first.
std::size_t usual_choice(const Json::array_t& choices) {
  for (const std::string_view state : {"succeeded", "active", "open", "created", "pending"}) {
    const auto found =
        std::ranges::find(choices, state, [](const Json& choice) { return to_lower(text_of(choice)); });
    if (found != choices.end()) return static_cast<std::size_t>(found - choices.begin());
  }
  return 0;
}

// How much of `wanted` is in `value`.
std::size_t likeness(const Json& value, const Json& wanted) {
  if (!wanted.is_object() || !value.is_object()) return value == wanted ? 1 : 0;
  std::size_t sum = 0;
  for (const auto& [name, member] : members_of(wanted)) {
    if (const Json* kept = find(value, name)) sum += likeness(*kept, member);
  }
  return sum;
}

}  // namespace

std::optional<Json> Generator::make(const Schemas& schemas, const Json* wanted, Dice dice,
                                    std::string_view name) {
  validator_.spend(8);
  ++made_;
  if (underway_.size() > kMaxDepth) return std::nullopt;
  if (wanted != nullptr && !wanted->is_structured()) {
    // An id may be a number in one place and a string in another.
    Json other = wanted->is_string() ? Json(parse_number<std::int64_t>(text_of(*wanted)).value_or(0))
                                     : Json(to_text(*wanted));
    if (validator_.accepts(schemas, *wanted, Direction::reply)) return *wanted;
    if (!wanted->is_null() && bare_text(other) == bare_text(*wanted) &&
        validator_.accepts(schemas, other, Direction::reply))
      return other;
    wanted = nullptr;
  }
  for (std::size_t round = 0; round < kRounds; ++round) {
    const Order order{.wanted = round + 1 < kRounds ? wanted : nullptr,
                      .dice = round == 0 ? dice : dice.named(std::to_string(round)),
                      .name = name,
                      .round = round};
    if (auto value = search(schemas, order)) return value;
  }
  return validator_.accepts(schemas, nothing(), Direction::reply) ? std::optional(nothing()) : std::nullopt;
}

// Takes the branches that keep most of what is wanted.
std::optional<Json> Generator::search(const Schemas& schemas, Order order) {
  std::optional<Json> best;
  for (std::size_t way = 0, ways = 1; way < ways; ++way) {
    const Shape shape(validator_, schemas, way);
    ways = std::max(ways, shape.ways());
    std::optional<Json> value = build(schemas, shape, order);
    if (!value || !validator_.accepts(schemas, *value, Direction::reply)) continue;
    if (order.wanted == nullptr || shape.ways() == 1 || *value == *order.wanted) return value;
    if (!best || likeness(*value, *order.wanted) > likeness(*best, *order.wanted)) best = std::move(value);
  }
  return best;
}

// One that the schemas themselves offer.
std::optional<Json> Generator::stated_value(const Schemas& schemas, const Shape& shape, const Order& order) {
  const bool is_full = fullness_ == Fullness::full;
  Schemas offers{shape.keyword("const"), is_full ? nullptr : shape.keyword("default")};
  const bool is_spent = underway_.size() > kDetailedDepth || made_ > kDetailedValues;
  if (!underway_.empty() && (!is_full || is_spent || is_underway(shape))) offers.push_back(&nothing());
  if (order.round == 0 && fullness_ != Fullness::unique &&
      (is_full || !(shape.is("object") || shape.is("array")))) {
    offers.push_back(shape.keyword("example"));
    if (const Json* examples = shape.keyword("examples");
        examples != nullptr && examples->is_array() && !examples->empty())
      offers.push_back(&examples->front());
    offers.push_back(shape.keyword("default"));
  }
  if (const Json* choices = shape.keyword("enum")) {
    const Json::array_t& all = items_of(*choices);
    Dice dice = order.dice;
    const std::size_t start = is_full || order.round > 0 ? dice.below(all.size()) : usual_choice(all);
    for (std::size_t step = 0; step < all.size(); ++step) offers.push_back(&all[(start + step) % all.size()]);
  }
  for (const Json* offer : offers) {
    if (offer != nullptr && validator_.accepts(schemas, *offer, Direction::reply)) return *offer;
  }
  return std::nullopt;
}

std::optional<Json> Generator::build(const Schemas& schemas, const Shape& shape, const Order& order) {
  const std::vector<std::string_view> types = shape.types();
  const bool fits = order.wanted != nullptr && (types.empty() || shape.is(order.wanted->type_name()));
  if (fits && types.empty() && order.round == 0) return *order.wanted;
  if (!fits || shape.keyword("const") != nullptr || shape.keyword("enum") != nullptr) {
    if (auto value = stated_value(schemas, shape, order)) return value;
  }
  std::string_view type = types.empty() ? "string" : types.front();
  if (fits) type = order.wanted->type_name();
  if (type == "string")
    return make_text(validator_.spec().patterns(), shape, order.name, order.round, order.dice);
  if (type == "number" || type == "integer") return make_number(shape, order.name, order.round, order.dice);
  if (type == "boolean")
    return (fullness_ == Fullness::full || order.round > 0) && Dice(order.dice).below(2) == 0;
  // Null is the last resort, after the other branches.
  if (type == "null" ||
      (!fits && type == "object" && is_underway(shape) && underway_.size() > 2 * kDetailedDepth))
    return std::nullopt;

  underway_.push_back(&shape);
  const Rollback leave{[&] { underway_.pop_back(); }};
  Order own = order;
  if (!fits) own.wanted = nullptr;
  return type == "object" ? build_object(shape, own) : build_array(shape, own);
}

bool Generator::is_underway(const Shape& shape) const {
  return std::ranges::any_of(underway_, [&](const Shape* outer) {
    return !shape.parts().empty() && !outer->parts().empty() && outer->parts().back() == shape.parts().back();
  });
}

bool Generator::is_worth_adding(const Shape& member, const Order& order) const {
  if (order.round > 1 || fullness_ >= Fullness::bare || made_ > kDetailedValues || is_underway(member))
    return false;
  if (fullness_ == Fullness::full) return underway_.size() <= kDetailedDepth;
  return order.wanted != nullptr &&
         (member.keyword("default") != nullptr || member.has_flag("readOnly") ||
          member.has_flag("nullable") || member.is("null") || member.properties().empty());
}

std::optional<Json> Generator::build_object(const Shape& shape, const Order& order) {
  const Json& wanted = order.wanted != nullptr ? *order.wanted : nothing();
  const std::set<std::string> required = shape.required();
  const std::size_t least = count_of(shape.greatest("minProperties"), 0);
  const std::size_t most = count_of(shape.least("maxProperties"), kMaxCount);
  std::set<std::string> names = shape.properties();
  const bool is_open = names.empty();
  for (const auto& member : members_of(wanted)) {
    if (is_open || !shape.of_member(member.first).empty()) names.insert(member.first);
  }
  std::vector<std::string> ordered(required.begin(), required.end());
  std::ranges::set_difference(names, required, std::back_inserter(ordered));
  for (std::size_t number = names.size(); number < least; ++number)
    ordered.push_back(fmt::format("key{}", number));

  Json object = Json::object();
  for (const std::string& name : ordered) {
    const Schemas schemas = shape.of_member(name);
    const Shape member(validator_, schemas);
    const Json* given = find(wanted, name);
    if (given == nullptr) given = find(shape.tags(), name);
    const bool is_needed = required.contains(name) || object.size() < least;
    if (member.has_flag("writeOnly") || (!is_needed && object.size() >= most)) continue;
    if (!is_needed && (given == nullptr ? !is_worth_adding(member, order) : order.round > 2)) continue;
    std::optional<Json> value = make(schemas, given, order.dice.named(name), name);
    if (!value && required.contains(name)) return std::nullopt;
    // What was unset is not made up again.
    if (value && (is_needed || given == nullptr || !given->is_null() || value->is_null()))
      object[name] = std::move(*value);
  }
  return object;
}

std::optional<Json> Generator::build_array(const Shape& shape, const Order& order) {
  const Json::array_t& wanted = items_of(order.wanted != nullptr ? *order.wanted : nothing());
  const std::size_t least =
      count_of(shape.greatest("minItems"), shape.keyword("contains") != nullptr ? 1 : 0);
  std::size_t count = wanted.size();
  if (order.wanted == nullptr && fullness_ == Fullness::full &&
      is_worth_adding({validator_, shape.of_item(0)}, order))
    count = underway_.size() <= 2 ? 2 : 1;
  count = std::max(least, std::min(count, count_of(shape.least("maxItems"), kMaxCount)));

  Json array = Json::array();
  for (std::size_t index = 0; array.size() < least ? index < (8 * least) + 8 : index < count; ++index) {
    const Schemas schemas = shape.of_item(array.size());
    const Dice dice = order.dice.named(std::to_string(index));
    std::optional<Json> item =
        make(schemas, index < wanted.size() ? &wanted[index] : nullptr, dice, order.name);
    if (!item) break;
    const auto repeats = [&] { return std::ranges::count(items_of(array), *item) > 0; };
    if (index >= wanted.size() && (shape.has_flag("uniqueItems") || array.size() >= least) && repeats()) {
      if (array.size() < least)
        item = search(schemas, {.wanted = nullptr, .dice = dice, .name = order.name, .round = 1});
      if (!item || repeats()) continue;
    }
    array.push_back(std::move(*item));
  }
  return array;
}

}  // namespace cubby::mock
// NOLINTEND(misc-no-recursion)
