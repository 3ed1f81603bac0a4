#include "mock/collections.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cubby::mock {
namespace {

using Fullness = Generator::Fullness;

// An object's key is its collection, this, and its id. Everything that belongs to it begins with its path and
// a slash. Segments are percent-encoded.
constexpr std::string_view kBeforeId = "/ ";
constexpr std::string_view kIdAlphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

std::string parameter_of(const Path* items) {
  if (items == nullptr) return "id";
  const std::string_view last = items->segments().back();
  return std::string(last.substr(1, last.size() - 2));
}

// The member in which the object itself stands, as in {"data": {...}}. Empty if it is not wrapped.
std::string envelope_of(const Shape& shape) {
  const std::set<std::string> names = shape.properties();
  if (names.contains("id") || names.contains("name") || names.size() > 6) return "";
  for (const std::string& name : names) {
    const Shape member = shape.member(name);
    if (member.is("object") &&
        (name == "data" || name == "result" || (names.size() <= 2 && member.properties().contains("id"))))
      return name;
  }
  return "";
}

// In a form, an empty text unsets.
// NOLINTNEXTLINE(misc-no-recursion): a body's depth is bounded
void merge(Json& object, const Json& fields, bool is_form, bool is_nested = false) {
  for (const auto& [name, value] : members_of(fields)) {
    const bool unsets = value.is_null() || (is_form && value.is_string() && text_of(value).empty());
    if (unsets && is_nested) {
      object.erase(name);
    } else if (value.is_object() && at(object, name).is_object()) {
      merge(object[name], value, is_form, true);
    } else {
      object[name] = unsets ? nullptr : value;
    }
  }
}

Json fields_of(const Request& request, const Shape& kept) {
  Json fields = request.body.is_object() ? request.body : Json::object();
  const std::string envelope = envelope_of(kept);
  return at(fields, envelope).is_object() ? fields[envelope] : fields;
}

}  // namespace

std::string path_of_key(const std::string& key) {
  const std::size_t mark = key.find(kBeforeId);
  return mark == std::string::npos ? "" : key.substr(0, mark) + "/" + key.substr(mark + kBeforeId.size());
}

std::string Collections::Place::key() const {
  return collection + std::string(kBeforeId) + percent_encode(id);
}

Collections::Place Collections::place_of(const Path& path, const std::vector<std::string>& segments) {
  const std::size_t length = path.segments().size();
  Place place{.items = path.item, .whole = &path};
  if (path.is_item) {
    const bool has_whole = path.parent != nullptr && path.parent->segments().size() + 1 == length;
    place = {.items = &path, .whole = has_whole ? path.parent : nullptr, .id = segments.at(length - 1)};
  }
  for (std::size_t index = 0; index < length - (path.is_item ? 1 : 0); ++index)
    place.collection += "/" + percent_encode(segments.at(index));
  return place;
}

// Objects can be created there, or have been seeded. Elsewhere every id is taken to exist.
bool Collections::is_managed(const Place& place) const {
  const bool can_post = place.whole != nullptr && place.whole->has("POST");
  if (state_.find("#" + place.collection) != nullptr) return true;
  if (place.items != nullptr) return can_post || (place.items->has("PUT") && place.items->has("DELETE"));
  if (!can_post || !place.whole->has("GET")) return false;
  const Shape listed(validator_, Response(validator_, &place.whole->operations.at("GET"), 0, "").schemas());
  return !listed.properties().contains("id") && list_member_of(listed).has_value();
}

std::optional<Collections::Kept> Collections::load(const Place& place) const {
  const std::string* const text = state_.find(place.key());
  if (text == nullptr) return std::nullopt;
  Json pair = Json::parse(*text);
  return Kept{pair.at(0), std::move(pair.at(1))};
}

Collections::Kept Collections::require(const Place& place) const {
  std::optional<Kept> kept = load(place);
  if (!kept) throw Refusal(404, fmt::format("there is no {} in {}", in_quotes(place.id), place.collection));
  return std::move(*kept);
}

void Collections::save(const Place& place, const Kept& kept) {
  state_.put(place.key(), to_text(Json::array({kept.number, kept.object})));
}

// The nearest remembered object that the path lies beneath.
std::optional<Collections::Place> Collections::owner_of(const Match& match) const {
  for (const Path* above = match.path->parent; above != nullptr; above = above->parent) {
    if (!above->is_item) continue;
    if (Place place = place_of(*above, match.segments); is_managed(place)) return place;
  }
  return std::nullopt;
}

// Those of the reply that shows one of its objects best.
Schemas Collections::schemas_of(const Place& place) const {
  for (const auto& [path, method] :
       {std::pair(place.items, "GET"), {place.whole, "POST"}, {place.items, "PUT"}, {place.whole, "GET"}}) {
    if (path == nullptr || !path->has(method)) continue;
    Schemas schemas = Response(validator_, &path->operations.at(method), 0, "").schemas();
    const Shape shape(validator_, schemas);
    const auto list =
        path == place.whole && std::string_view(method) == "GET" ? list_member_of(shape) : std::nullopt;
    if (list) return (list->empty() ? shape : shape.member(*list)).of_item(0);
    if (!shape.properties().empty()) return schemas;
  }
  return {};
}

std::string Collections::id_field(const Place& place, const Shape& shape) {
  const std::set<std::string> names = shape.properties();
  const std::string parameter = parameter_of(place.items);
  // As `issue_number` stands for `number`.
  const std::string ending = parameter.substr(parameter.find_last_of("_-") + 1);
  for (const std::string& name : {parameter, ending}) {
    const bool is_scalar = shape.member(name).is("string") || shape.member(name).is("integer");
    if (names.contains(name) && is_scalar) return name;
  }
  for (const char* name : {"id", "uuid", "sid", "_id", "Id", "ID", "key", "slug", "name"}) {
    if (names.contains(name)) return name;
  }
  return "id";
}

Json Collections::new_id(const Place& place, const Shape& shape, std::uint64_t number) const {
  const Schemas schemas = shape.of_member(id_field(place, shape));
  Schemas with_parameter = schemas;
  if (place.items != nullptr && !place.items->operations.empty()) {
    for (const Json* parameter : place.items->operations.begin()->second.parameters) {
      if (at(*parameter, "name") == parameter_of(place.items))
        with_parameter.push_back(&at(*parameter, "schema"));
    }
  }
  Dice dice = dice_.named(place.collection).named(std::to_string(number));
  const Shape own(validator_, with_parameter);
  const std::string_view example = own.keyword("example") != nullptr ? text_of(*own.keyword("example")) : "";
  std::string prefix = to_lower(place.collection.substr(place.collection.rfind('/') + 1, 3));
  if (example.find('_') != std::string_view::npos) prefix = cut(example, '_').first;
  const auto is_counted = [&](const Json* schema) { return Shape(validator_, {schema}).is("integer"); };
  const bool counts = std::ranges::any_of(with_parameter, is_counted);
  const auto start = static_cast<std::uint64_t>(std::clamp(own.greatest("minimum").value_or(1), 1.0, 1e15));
  const Json wanted = counts ? Json(start + number - 1) : Json(prefix + "_" + dice.text(14, kIdAlphabet));

  Generator generator(validator_, Fullness::unique);
  std::optional<Json> id = generator.make(with_parameter, &wanted, dice, "id");
  if (!id) id = generator.make(schemas, &wanted, dice, "id");
  return id && (id->is_string() || id->is_number()) ? *id : wanted;
}

// `settable` is the schema of what the caller could have given. What it left out of that stays unset.
Collections::Kept Collections::create(Place& place, Json fields, const Json* settable) {
  Schemas schemas = schemas_of(place);
  if (const std::string envelope = envelope_of({validator_, schemas}); !envelope.empty())
    schemas = Shape(validator_, schemas).of_member(envelope);
  const Shape shape(validator_, schemas);
  const std::string field = id_field(place, shape);
  Kept kept{.number = state_.count("#" + place.collection)};
  if (!place.id.empty()) fields[field] = place.id;
  const Json given = at(fields, field);
  if (given.is_number() || !text_of(given).empty()) {
    place.id = bare_text(given);
    if (load(place))
      throw Refusal(409, fmt::format("there is already a {} in {}", in_quotes(place.id), place.collection));
  }
  for (; place.id.empty(); validator_.spend(100)) {
    fields[field] = new_id(place, shape, kept.number);
    place.id = bare_text(fields[field]);
    if (!place.id.empty() && !load(place)) break;
    place.id.clear();
    kept.number = state_.count("#" + place.collection);
  }

  const Shape request(validator_, settable != nullptr ? Schemas{settable} : Schemas());
  const std::set<std::string> required = shape.required();
  for (const std::string& name : request.properties()) {
    const Shape member = shape.member(name);
    if (fields.contains(name) || required.contains(name) || member.has_flag("readOnly")) continue;
    const Json* usual = request.member(name).keyword("default");
    if (usual == nullptr) usual = member.keyword("default");
    fields[name] = usual != nullptr ? *usual : nullptr;
  }
  const auto made = Generator(validator_, Fullness::sparse).make(schemas, &fields, dice_.named(place.key()));
  kept.object = std::move(fields);
  for (const auto& [name, value] : members_of(made ? *made : nothing())) {
    if (at(kept.object, name).is_null()) kept.object[name] = value;
  }
  save(place, kept);
  return kept;
}

Reply Collections::show(const Place& place, const Json& object, const Response& response) const {
  const std::string envelope = envelope_of({validator_, response.schemas()});
  const Json wanted = envelope.empty() || object.contains(envelope) ? object : Json{{envelope, object}};
  return response.shaped(wanted, Fullness::sparse, dice_.named(place.key()));
}

Reply Collections::update(Place place, const Request& request, const Response& response) {
  const Shape shape(validator_, schemas_of(place));
  const Json fields = fields_of(request, shape);
  const bool can_post = place.whole != nullptr && place.whole->has("POST");
  if (request.method == "PUT" && !can_post && !load(place)) {
    const Kept kept = create(place, fields, request.body_schema);
    return show(place, kept.object, response);
  }
  Kept kept = require(place);
  const std::string envelope = envelope_of(shape);
  const std::string field = id_field(place, envelope.empty() ? shape : shape.member(envelope));
  const Json id = at(kept.object, field);
  if (request.method == "PUT") {
    for (const auto& member : members_of(fields)) kept.object.erase(member.first);
  }
  merge(kept.object, fields, request.is_form);
  kept.object[field] = id;
  save(place, kept);
  return show(place, kept.object, response);
}

Reply Collections::remove(const Place& place, const Response& response) {
  Kept kept = require(place);
  state_.remove(place.key());
  for (const char* kind : {"", "#"}) {
    for (const auto& entry :
         state_.starting_with(kind + place.collection + "/" + percent_encode(place.id) + "/"))
      state_.remove(entry.first);
  }
  if (Shape(validator_, response.schemas()).properties().contains("deleted")) kept.object["deleted"] = true;
  return show(place, kept.object, response);
}

Reply Collections::list(const Place& place, const Request& request, const Response& response) const {
  std::map<std::uint64_t, Listed> by_age;
  for (const auto& [key, text] : state_.starting_with(place.collection + std::string(kBeforeId))) {
    Json pair = Json::parse(*text);
    by_age[pair.at(0)] = {percent_decode(key.substr(key.rfind(' ') + 1)).value_or(""), std::move(pair.at(1))};
  }
  std::vector<Listed> all;
  all.reserve(by_age.size());
  for (auto& entry : by_age) all.push_back(std::move(entry.second));
  const Json wanted = page_of(std::move(all), request, validator_, {validator_, response.schemas()});
  return response.shaped(wanted, Fullness::sparse, dice_.named(place.collection));
}

std::optional<Reply> Collections::answer(const Request& request, const Response& response) {
  Place place = place_of(*request.match.path, request.match.segments);
  const std::optional<Place> owner = owner_of(request.match);
  if (owner) require(*owner);
  const bool reads = request.method == "GET" || request.method == "HEAD";
  const Shape reply(validator_, response.schemas());
  if (request.method == "OPTIONS" || request.method == "TRACE") return std::nullopt;

  if (!is_managed(place)) {
    // An action on an object, such as /charges/ID/capture, gives the object back.
    const bool shows_owner = owner && place.items == nullptr && !reads && !reply.parts().empty() &&
                             reply.properties() == Shape(validator_, schemas_of(*owner)).properties();
    return shows_owner ? std::optional(update(*owner, request, response)) : std::nullopt;
  }
  if (request.match.path->is_item) {
    if (reads) return show(place, require(place).object, response);
    return request.method == "DELETE" ? remove(place, response) : update(place, request, response);
  }
  if (reads) return list_member_of(reply) ? std::optional(list(place, request, response)) : std::nullopt;
  const Shape shape(validator_, schemas_of(place));
  if (request.method == "POST") {
    const Kept kept = create(place, fields_of(request, shape), request.body_schema);
    return show(place, kept.object, response);
  }
  const Json* const id = find(request.body, id_field(place, shape));
  if (id == nullptr || request.method == "DELETE") return std::nullopt;
  place.id = bare_text(*id);
  return update(place, request, response);
}

void Collections::seed(const Match& collection, const Json& object) {
  if (collection.path == nullptr || collection.path->is_item)
    fail(Errc::invalid_argument, "the document has no such collection");
  if (!object.is_object()) fail(Errc::invalid_argument, "each item must be a mapping");
  Place place = place_of(*collection.path, collection.segments);
  Shape shape(validator_, schemas_of(place));
  if (const std::string envelope = envelope_of(shape); !envelope.empty()) shape = shape.member(envelope);
  for (const auto& [name, value] : members_of(object)) {
    for (const Json* schema : shape.ways() == 1 ? shape.of_member(name) : Schemas()) {
      const auto fault =
          value.is_structured() ? std::nullopt : validator_.fault(*schema, value, Direction::request);
      if (fault) fail(Errc::invalid_argument, "{}{}", printable(name), *fault);
    }
  }
  try {
    create(place, object, nullptr);
  } catch (const Refusal& refusal) {
    throw Error(Errc::invalid_argument, refusal.what());
  }
}

}  // namespace cubby::mock
