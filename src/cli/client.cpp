#include "cli/client.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/connection.hpp"

namespace cubby::cli {

Json call_on(Fd socket, std::string_view method, std::string_view target, std::string_view body) {
  Connection connection(method, target, "Content-Type: application/json\r\n", std::move(socket));
  connection.add(body);
  connection.end_body();
  const std::string answer = connection.read_all();
  return answer.empty() ? Json() : Json::parse(answer);
}

Json call(std::string_view method, std::string_view target) {
  return call_on(Fd(), method, target);
}

Json call(std::string_view method, std::string_view target, const Json& body) {
  return call_on(Fd(), method, target, body.dump());
}

void throw_api_error(std::string_view body) {
  const Json answer = Json::parse(body, nullptr, /*allow_exceptions=*/false);
  if (!answer.contains("error")) fail(Errc::internal, "the daemon answered {}", in_quotes(body));
  const Json& error = answer["error"];
  throw Error(errc_from_name(error.value("code", "")), error.value("message", "unknown error"));
}

std::string text(const std::string& value, std::string_view what) {
  if (!is_utf8(value)) fail(Errc::invalid_argument, "{} is not UTF-8 text", what);
  return value;
}

Json bytes(const std::string& value) {
  return is_utf8(value) ? Json(value) : Json{{"base64", base64_encode(value)}};
}

std::string exact_bytes(const Json& object, const std::string& key) {
  if (!object.contains(key + "_base64")) return object.at(key);
  return base64_decode(object.at(key + "_base64").get<std::string>()).value_or("");
}

std::string sandbox_target(const std::string& name) {
  if (name.size() > 200) fail(Errc::not_found, "there is no sandbox called {}", in_quotes(name));
  return "/v1/sandboxes/" + percent_encode(name);
}

std::string environment_target(const std::string& name) {
  if (name.empty()) throw UsageError("the environment's name is empty");
  return "/v1/environments/" + percent_encode(name);
}

std::string job_target(const std::string& sandbox, const std::string& job) {
  return fmt::format("{}/jobs/{}", sandbox_target(sandbox), percent_encode(job));
}

}  // namespace cubby::cli
