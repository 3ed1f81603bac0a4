#include "mock/replies.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cubby::mock {
namespace {

unsigned first_success(const Json& responses) {
  for (const char kind : {'2', '3', 'd', '4', '5'}) {
    for (const auto& response : members_of(responses)) {
      if (!response.first.starts_with(kind)) continue;
      const unsigned status = parse_number<unsigned>(response.first).value_or(0);
      if (status >= 200 && status < 600) return status;
      return kind == 'd' ? 200 : static_cast<unsigned>(kind - '0') * 100;
    }
  }
  return 200;
}

bool is_accepted(std::string_view accept, std::string_view type) {
  return std::ranges::any_of(
      split(accept, ','), [&](std::string_view range) { return is_media_type(media_type_of(range), type); });
}

bool fits_in_header(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
}

}  // namespace

bool is_framing_header(std::string_view name) {
  const std::string lower = to_lower(name);
  return lower == "content-length" || lower == "transfer-encoding" || lower == "connection";
}

Response::Response(Validator& validator, const Operation* operation, unsigned status, std::string_view accept)
    : validator_(validator), status_(status) {
  if (operation == nullptr) return;
  const Json& responses = at(*operation->definition, "responses");
  if (status_ == 0) status_ = first_success(responses);
  for (const std::string& name : {std::to_string(status_), fmt::format("{}XX", status_ / 100),
                                  fmt::format("{}xx", status_ / 100), std::string("default")}) {
    if (definition_->is_null()) definition_ = &validator.spec().resolve(at(responses, name));
  }
  int best = -1;
  for (const auto& [name, media] : members_of(at(*definition_, "content"))) {
    const std::string type =
        name.find('*') != std::string::npos || !fits_in_header(name) ? "application/json" : name;
    const std::string plain = media_type_of(type);
    const int rank = (is_accepted(accept, plain) ? 4 : 0) + (is_json(plain) ? 2 : 0) +
                     (plain == "application/json" ? 1 : 0);
    if (rank <= best) continue;
    best = rank;
    media_ = &media;
    content_type_ = type;
  }
}

Reply Response::with_body(const std::optional<Json>& body, Dice dice) const {
  Reply reply{.status = status_};
  for (const auto& [name, reference] : members_of(at(*definition_, "headers"))) {
    const Json& header = validator_.spec().resolve(reference);
    if (at(header, "required") != true || is_framing_header(name) || to_lower(name) == "content-type")
      continue;
    Generator generator(validator_, Generator::Fullness::full);
    const auto value =
        generator.make({&at(header, "schema")}, find(header, "example"), dice.named(name), name);
    if (value && fits_in_header(name + bare_text(*value)))
      reply.headers.emplace_back(name, bare_text(*value));
  }
  if (content_type_.empty() || status_ == 204 || status_ == 304) return reply;
  if (!body) reply.remark = "no value was found that suits the reply's schema";
  reply.content_type = content_type_;
  const Json value = body.value_or(Json::object());
  reply.body = is_json(media_type_of(content_type_)) ? to_text(value) : bare_text(value);
  return reply;
}

Reply Response::sample(std::string_view example, Dice dice) const {
  const Json& examples = at(*media_, "examples");
  if (!example.empty() && find(examples, example) == nullptr)
    throw Refusal(400,
                  fmt::format("its reply with status {} has no example {}", status_, in_quotes(example)));
  std::vector<const Json*> offers;
  if (const Json* only = find(*media_, "example"); only != nullptr && example.empty()) offers.push_back(only);
  for (const auto& [name, entry] : members_of(examples)) {
    const Json* const value = find(validator_.spec().resolve(entry), "value");
    if (value != nullptr && (example.empty() || name == example)) offers.push_back(value);
  }
  for (const Json* offer : offers) {
    if (validator_.accepts(schemas(), *offer, Direction::reply)) return with_body(*offer, dice);
  }
  // Published examples often break their schemas, and are then mended.
  Generator generator(validator_, Generator::Fullness::full);
  return with_body(generator.make(schemas(), offers.empty() ? nullptr : offers.front(), dice), dice);
}

Reply Response::shaped(const Json& wanted, Generator::Fullness fullness, Dice dice) const {
  return with_body(Generator(validator_, fullness).make(schemas(), &wanted, dice), dice);
}

Reply Response::failure(const std::string& message, Dice dice) const {
  const char* const kind = status_ < 500 ? "invalid_request_error" : "api_error";
  const Json details{
      {"message", message}, {"detail", message}, {"code", status_}, {"status", status_}, {"type", kind}};
  const Shape shape(validator_, schemas());
  Reply reply;
  if (!is_described()) {
    reply = {.status = status_,
             .content_type = "application/json",
             .body = to_text({{"error", {{"message", message}}}})};
  } else {
    Json wanted = shape.properties().empty() ? Json{{"message", message}} : details;
    const Shape error = shape.member("error");
    if (shape.properties().contains("error")) wanted["error"] = error.is("string") ? Json(message) : details;
    if (shape.properties().contains("errors")) wanted["errors"] = Json::array({details});
    if (shape.member("detail").is("array"))
      wanted["detail"] = Json::array({{{"msg", message}, {"type", kind}}});
    reply = shaped(shape.is("string") ? Json(message) : wanted, Generator::Fullness::bare, dice);
  }
  reply.remark = message;
  return reply;
}

}  // namespace cubby::mock
