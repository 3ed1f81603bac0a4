#include "mock/request.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "document/json.hpp"
#include "http/multipart.hpp"
#include "mock/form.hpp"
#include "mock/shape.hpp"

namespace cubby::mock {
namespace {

constexpr std::size_t kMaxBodyDepth = 64;

Json parse_body(std::string_view text) {
  if (document::nests_deeper(text, kMaxBodyDepth)) throw Refusal(400, "the body is nested too deeply");
  return in_context("the body", [&] { return document::parse_json(text); });
}

// A file stands as its name.
Json parse_parts(std::string_view content_type, std::string_view body) {
  http::Multipart reader(content_type);
  reader.feed(body);
  Json form = Json::object();
  std::optional<http::Multipart::Event> part;
  std::string data;
  while (auto event = reader.next()) {
    if (event->kind == http::Multipart::Event::Kind::data) {
      data += event->text;
      continue;
    }
    if (part) add_field(form, part->text, part->file_name.empty() ? data : part->file_name);
    if (event->kind == http::Multipart::Event::Kind::end) return form;
    part = std::move(event);
    data.clear();
  }
  throw Refusal(400, "the multipart body is cut short");
}

Json cookies_of(const http::Head& head) {
  Json cookies = Json::object();
  const std::string header = head.get("cookie");
  for (const std::string_view cookie : split(header, ';')) {
    const auto [name, value] = cut(trim(cookie), '=');
    cookies[std::string(name)] = value;
  }
  return cookies;
}

// Undoes the parameter's style.
Json unpacked(const Json& parameter, const Shape& shape, std::string_view text) {
  const std::string_view style = text_of(at(parameter, "style"));
  if (style == "label" && text.starts_with('.')) text.remove_prefix(1);
  if (style == "matrix") text = cut(text, '=').second;
  const bool explodes =
      at(parameter, "in") == "query" && at(parameter, "explode") != false && !style.ends_with("Delimited");
  if (explodes || shape.is("string") || !(shape.is("array") || shape.is("object"))) return text;
  char separator = style == "spaceDelimited" ? ' ' : ',';
  if (style == "pipeDelimited") separator = '|';
  const auto parts = text.empty() ? std::vector<std::string_view>() : split(text, separator);
  if (shape.is("array")) return Json::array_t(parts.begin(), parts.end());
  Json object = Json::object();
  for (std::size_t index = 0; index < parts.size(); ++index) {
    auto [name, value] = cut(parts[index], '=');
    if (at(parameter, "explode") != true && ++index < parts.size()) value = parts[index];
    object[std::string(name)] = value;
  }
  return object;
}

// Null if the request lacks it.
Json texts_of(const Json& parameter, const Shape& shape, const http::Head& head, const Request& request,
              const Json& query) {
  const std::string_view place = text_of(at(parameter, "in"));
  const std::string name(text_of(at(parameter, "name")));
  if (place == "header") return head.count(name) > 0 ? Json(head.get(name)) : nullptr;
  if (place == "cookie") return at(cookies_of(head), name);
  if (place == "path")
    return request.match.parameters.contains(name) ? Json(request.match.parameters.at(name)) : nullptr;
  if (query.contains(name)) return query[name];
  if (const std::size_t open = name.find('['); open != std::string::npos) {
    const Json* nested = &query;
    for (const std::string_view key : split(name, '[')) {
      if (key != "]") nested = &at(*nested, cut(key, ']').first);
    }
    return *nested;
  }
  // An object's members may stand in the query by themselves.
  Json members;
  if (at(parameter, "style") == "deepObject") return members;
  for (const std::string& member : shape.properties()) {
    if (query.contains(member)) members[member] = query[member];
  }
  return members;
}

void read_parameters(Validator& validator, const http::Head& head, Request& request) {
  const Json query = parse_form(cut(head.target, '?').second);
  for (const Json* parameter : request.operation->parameters) {
    const std::string_view place = text_of(at(*parameter, "in"));
    const std::string name(text_of(at(*parameter, "name")));
    const std::string lower = to_lower(name);
    if (place == "header" && (lower == "accept" || lower == "content-type" || lower == "authorization"))
      continue;
    const Schemas schemas{&at(*parameter, "schema")};
    const Shape shape(validator, schemas);
    const Json texts = texts_of(*parameter, shape, head, request, query);
    const std::string subject = fmt::format("the {} parameter {}", place, printable(name));
    if (texts.is_null() && at(*parameter, "required") == true && place != "path")
      throw Refusal(400, subject + " is required");
    if (texts.is_null()) continue;
    if (!is_utf8(text_of(texts)) && place == "path") throw Refusal(400, subject + " is not UTF-8");
    Json value =
        typed(validator, schemas, texts.is_string() ? unpacked(*parameter, shape, text_of(texts)) : texts);
    if (const auto fault = validator.fault(*schemas[0], value, Direction::request))
      throw Refusal(400, subject + *fault);
    if (place == "path" || place == "query")
      (place == "path" ? request.path : request.query)[name] = std::move(value);
  }
}

void read_body(Validator& validator, const http::Head& head, std::string_view body, Request& request) {
  const Json& definition = validator.spec().resolve(at(*request.operation->definition, "requestBody"));
  const Json::object_t& accepted = members_of(at(definition, "content"));
  const std::string type = media_type_of(head.get("content-type"));
  request.is_form = type == "application/x-www-form-urlencoded" || type == "multipart/form-data";
  const bool is_required = at(definition, "required") == true;
  if (accepted.empty() || (body.empty() && !is_required)) return;
  if (body.empty() && (type.empty() || is_json(type))) throw Refusal(400, "the body is required");

  std::vector<std::string> names;
  for (const auto& [name, media] : accepted) {
    names.push_back(media_type_of(name));
    if (names.back() == type || (request.body_schema == nullptr && is_media_type(names.back(), type)))
      request.body_schema = &at(media, "schema");
  }
  if (request.body_schema == nullptr)
    throw Refusal(
        415, fmt::format("the body must be {}, not {}", printable(join(names, " or ")), in_quotes(type)));
  if (!request.is_form && !is_json(type)) return;
  if (request.is_form) {
    const Json form = type.starts_with("multipart") && !body.empty()
                          ? parse_parts(head.get("content-type"), body)
                          : parse_form(body);
    request.body = typed(validator, {request.body_schema}, form);
  } else {
    request.body = parse_body(body);
  }
  if (const auto fault = validator.fault(*request.body_schema, request.body, Direction::request))
    throw Refusal(400, "body" + *fault);
}

}  // namespace

std::string media_type_of(std::string_view content_type) {
  return to_lower(trim(cut(content_type, ';').first));
}

bool is_json(std::string_view media_type) {
  return media_type.ends_with("/json") || media_type.ends_with("+json");
}

bool is_media_type(std::string_view pattern, std::string_view media_type) {
  const std::size_t star = pattern.find('*');
  return star == std::string_view::npos ? pattern == media_type
                                        : media_type.starts_with(pattern.substr(0, star));
}

void read_request(Validator& validator, const http::Head& head, std::string_view body, Request& request) {
  try {
    read_parameters(validator, head, request);
    read_body(validator, head, body, request);
  } catch (const Error& error) {
    throw Refusal(error.code() == Errc::too_large ? 413 : 400, error.what());
  }
}

}  // namespace cubby::mock
