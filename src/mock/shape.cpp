#include "mock/shape.hpp"

#include <algorithm>
#include <array>

// NOLINTBEGIN(misc-no-recursion): kMaxDepth bounds it
namespace cubby::mock {
namespace {

constexpr std::size_t kMaxWays = 256;
constexpr std::size_t kMaxDepth = 64;
constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kHints{
    {{"properties", "object"},
     {"required", "object"},
     {"additionalProperties", "object"},
     {"items", "array"},
     {"prefixItems", "array"},
     {"minimum", "number"},
     {"maximum", "number"},
     {"pattern", "string"},
     {"minLength", "string"}}};

}  // namespace

Shape::Shape(Validator& validator, const Schemas& schemas, std::size_t way)
    : validator_(&validator), way_(way) {
  for (const Json* schema : schemas) add(*schema, 0);
}

void Shape::add(const Json& schema, std::size_t depth) {
  validator_->spend(1 + parts_.size() / 16);
  if (!schema.is_object() || depth > kMaxDepth || std::ranges::count(parts_, &schema) > 0) return;
  const Json* const target = validator_->spec().target_of(schema);
  if (target == nullptr || validator_->spec().is_3_1()) {
    parts_.push_back(&schema);
    for (const Json& part : items_of(at(schema, "allOf"))) add(part, depth + 1);
    for (const std::string_view keyword : {"oneOf", "anyOf"})
      add_branch(schema, items_of(at(schema, keyword)), depth);
    if (const Json* condition = find(schema, "if")) {
      const bool holds = std::exchange(way_, way_ / 2) % 2 == 0;
      ways_ = std::min(ways_ * 2, kMaxWays);
      add(holds ? *condition : nothing(), depth + 1);
      add(at(schema, holds ? "then" : "else"), depth + 1);
    }
  }
  if (target != nullptr) add(*target, depth + 1);
}

void Shape::add_branch(const Json& schema, const Json::array_t& branches, std::size_t depth) {
  if (branches.empty()) return;
  const Json& branch = branches[std::exchange(way_, way_ / branches.size()) % branches.size()];
  ways_ = std::min(ways_ * branches.size(), kMaxWays);
  add(branch, depth + 1);

  const Json& discriminator = at(schema, "discriminator");
  const std::string_view reference = text_of(at(branch, "$ref"));
  if (discriminator.is_null() || reference.empty()) return;
  const std::string_view name = reference.substr(reference.rfind('/') + 1);
  Json& tag = tags_[std::string(text_of(at(discriminator, "propertyName")))] = name;
  for (const auto& [value, mapped] : members_of(at(discriminator, "mapping"))) {
    if (text_of(mapped) == reference || text_of(mapped) == name) tag = value;
  }
}

const Json* Shape::keyword(std::string_view name) const {
  for (const Json* part : parts_) {
    if (const Json* value = find(*part, name)) return value;
  }
  return nullptr;
}

bool Shape::has_flag(std::string_view name) const {
  return std::ranges::any_of(parts_, [&](const Json* part) { return at(*part, name) == true; });
}

std::optional<double> Shape::greatest(std::string_view name) const {
  std::optional<double> bound;
  for (const Json* part : parts_) bound = std::max(bound, number_of(at(*part, name)));
  return bound;
}

std::optional<double> Shape::least(std::string_view name) const {
  std::optional<double> bound;
  for (const Json* part : parts_) {
    if (const auto own = number_of(at(*part, name))) bound = std::min(bound.value_or(*own), *own);
  }
  return bound;
}

std::vector<std::string_view> Shape::types() const {
  std::vector<std::string_view> types{"object", "array", "string", "number", "integer", "boolean", "null"};
  bool is_stated = false;
  for (const Json* part : parts_) {
    const Json& stated = at(*part, "type");
    is_stated |= !stated.empty();
    std::erase_if(types, [&](std::string_view type) {
      return !stated.empty() && std::ranges::none_of(stated, [&](const Json& own) {
        return text_of(own) == type || (type == "integer" && text_of(own) == "number");
      });
    });
  }
  if (is_stated) return types;
  for (const auto& [name, type] : kHints) {
    if (keyword(name) != nullptr) return {type};
  }
  return {};
}

bool Shape::is(std::string_view type) const {
  return std::ranges::count(types(), type) > 0;
}

std::set<std::string> Shape::properties() const {
  std::set<std::string> names = required();
  for (const Json* part : parts_) {
    for (const auto& property : members_of(at(*part, "properties"))) names.insert(property.first);
  }
  validator_->spend(names.size());
  return names;
}

std::set<std::string> Shape::required() const {
  std::set<std::string> names;
  for (const Json* part : parts_) {
    for (const Json& name : items_of(at(*part, "required"))) names.emplace(text_of(name));
  }
  return names;
}

Schemas Shape::of_member(const std::string& name) const {
  Schemas found;
  for (const Json* part : parts_)
    std::ranges::copy(validator_->of_member(*part, name), std::back_inserter(found));
  return found;
}

Schemas Shape::of_item(std::size_t index) const {
  Schemas found;
  for (const Json* part : parts_) {
    if (const Json* item = Validator::of_item(*part, index)) found.push_back(item);
    if (const Json* wanted = find(*part, "contains"); wanted != nullptr && index == 0)
      found.push_back(wanted);
  }
  return found;
}

}  // namespace cubby::mock
// NOLINTEND(misc-no-recursion)
