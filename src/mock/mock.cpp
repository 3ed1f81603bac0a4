#include "mock/mock.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "document/json.hpp"
#include "mock/collections.hpp"

namespace cubby::mock {
namespace {

constexpr std::uint64_t kMillion = 1'000'000;

bool applies(const Override& rule, const Request& request, std::string_view target) {
  if (!rule.method.empty() && rule.method != request.method) return false;
  const auto fits = [](std::string_view pattern, std::string_view segment) {
    return pattern == "*" || pattern.starts_with('{') || pattern == segment;
  };
  const auto is_at = [&](std::string_view path) {
    return std::ranges::equal(split(rule.path, '/'), split(path, '/'), fits);
  };
  return rule.path.empty() || is_at(target) || is_at("/" + join(request.match.segments, "/"));
}

// One that `Prefer: code=404, example=name` states.
std::string preference(const http::Head& head, std::string_view name) {
  const std::string header = head.get("prefer");
  for (const std::string_view part : split(header, ',')) {
    if (const auto [key, value] = cut(trim(part), '='); key == name) return std::string(value);
  }
  return "";
}

// One request, and its reply.
class Call {
 public:
  Call(const Spec& spec, const Options& options, State& state, const http::Head& head)
      : spec_(spec), options_(options), state_(state), head_(head), validator_(spec), dice_(options.seed) {
    request_.method = head.method;
    request_.match = spec.match(path(), head.method);
    const Path* const known = request_.match.path;
    const std::string method =
        head.method == "HEAD" && known != nullptr && !known->has("HEAD") ? "GET" : head.method;
    if (known != nullptr && known->has(method)) request_.operation = &known->operations.at(method);
  }

  const Override* find_override() {
    for (std::size_t index = 0; index < options_.overrides.size(); ++index) {
      const Override& rule = options_.overrides[index];
      if (!applies(rule, request_, path())) continue;
      if (rule.times == 0 && rule.per_million == kMillion) return &rule;
      const std::string key = fmt::format("!{}", index);
      const std::uint64_t number = state_.count(key);
      if (rule.times != 0 && number > rule.times) continue;
      if (dice_.named(key).named(std::to_string(number)).below(kMillion) < rule.per_million) return &rule;
    }
    return nullptr;
  }

  Reply fixed(const Override& rule) {
    const Response response = response_for(static_cast<unsigned>(rule.status));
    if (rule.body.empty() && response.status() >= 400)
      return response.failure("an override made it fail", dice_);
    if (rule.body.empty()) return response.sample("", dice_.named(path()));
    const Json body = Json::parse(rule.body);
    return {.status = std::max(response.status(), 200U),
            .content_type = body.is_string() ? "text/plain; charset=utf-8" : "application/json",
            .body = bare_text(body)};
  }

  Reply usual(std::string_view body) {
    if (request_.match.path == nullptr)
      throw Refusal(404, fmt::format("the document has no path {}", in_quotes(path())));
    if (request_.operation == nullptr)
      throw Refusal(405, fmt::format("the document has no {} for {}", head_.method,
                                     printable(request_.match.path->text)));
    read_request(validator_, head_, body, request_);

    const std::string example = preference(head_, "example");
    const unsigned status = parse_number<unsigned>(preference(head_, "code")).value_or(0);
    if (status != 0 && (status < 200 || status > 599 || !response_for(status).is_described()))
      throw Refusal(400, fmt::format("the document has no reply with status {} here", status));
    const Response response = response_for(status);
    if (options_.is_stateful && status == 0 && example.empty()) {
      if (auto reply = Collections(validator_, state_, dice_).answer(request_, response))
        return std::move(*reply);
    }
    return response.sample(example, dice_.named(path()));
  }

  Reply refusal(unsigned status, const std::string& message) {
    Validator unspent(spec_);
    const auto response = [&](unsigned with) {
      return Response(unspent, request_.operation, with, head_.get("accept"));
    };
    const Json& listed =
        request_.operation != nullptr ? at(*request_.operation->definition, "responses") : nothing();
    if (status == 400 && find(listed, "400") == nullptr && find(listed, "422") != nullptr) status = 422;
    Reply reply;
    try {
      reply = response(status).failure(message, dice_);
    } catch (const Error&) {
      reply = Response(unspent, nullptr, status, "").failure(message, dice_);
    }
    if (status == 405) {
      std::vector<std::string> methods;
      methods.reserve(request_.match.path->operations.size());
      for (const auto& operation : request_.match.path->operations) methods.push_back(operation.first);
      reply.headers.emplace_back("Allow", join(methods, ", "));
    }
    return reply;
  }

 private:
  std::string_view path() const { return cut(head_.target, '?').first; }
  Response response_for(unsigned status) {
    return {validator_, request_.operation, status, head_.get("accept")};
  }

  const Spec& spec_;
  const Options& options_;
  State& state_;
  const http::Head& head_;
  Validator validator_;
  Dice dice_;
  Request request_;
};

}  // namespace

State first_state(const Spec& spec, const Options& options) {
  State state;
  for (const auto& item : options.data) {
    Validator validator(spec);
    in_context("data for " + printable(item.name), [&] {
      Collections(validator, state, Dice(options.seed))
          .seed(spec.match(item.name, "POST"), document::parse_json(item.text));
    });
  }
  state.keep_changes();
  state.take_changes();
  return state;
}

Reply answer(const Spec& spec, const Options& options, State& state, const http::Head& head,
             std::string_view body) {
  Call call(spec, options, state, head);
  const Override* rule = nullptr;
  Reply reply;
  const auto refuse = [&](unsigned status, const char* message) {
    state.undo_changes();
    return call.refusal(status, message);
  };
  try {
    rule = call.find_override();
    state.keep_changes();
    reply =
        rule != nullptr && (rule->status != 0 || !rule->body.empty()) ? call.fixed(*rule) : call.usual(body);
    state.keep_changes();
  } catch (const Refusal& refusal) {
    reply = refuse(refusal.status(), refusal.what());
  } catch (const Error& error) {
    reply = refuse(error.code() == Errc::no_space ? 507 : 500, error.what());
  }
  if (rule == nullptr) return reply;
  reply.delay = Millis(rule->delay_ms);
  for (const auto& [name, value] : rule->headers) {
    if (to_lower(name) == "content-type") {
      reply.content_type = value;
    } else {
      reply.headers.emplace_back(name, value);
    }
  }
  reply.is_overridden = true;
  return reply;
}

}  // namespace cubby::mock
