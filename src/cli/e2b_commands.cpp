// e2b env and e2b interpreter.
#include <nlohmann/json.hpp>

#include "base/process.hpp"
#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/images.hpp"
#include "cli/presets/preset.hpp"
#include "cli/progress.hpp"
#include "cli/remote.hpp"
#include "cli/requests.hpp"

namespace cubby::cli {
namespace {

std::optional<Url> given_url(const Arguments& arguments) {
  std::optional<Url> url = remote_daemon();
  if (const auto given = arguments.find("--url"))
    as_usage([&] { url = in_context("--url", [&] { return Url::parse(*given); }); });
  return url;
}

void tell_policy(const Json& rules) {
  if (rules.empty())
    return say(
        "its sandboxes can reach no host; `cubby e2b env --allow '*:*'` opens every public one, as E2B does");
  say(fmt::format("its sandboxes may reach {}; `cubby e2b env --closed` takes that back", join(rules, ", ")));
}

}  // namespace

int e2b_env_command(const Arguments& arguments) {
  const std::optional<Url> url = given_url(arguments);
  const std::optional<std::string> own_key = env_var("CUBBY_API_KEY");
  const bool sets_policy = arguments.has("--allow") || arguments.has("--closed");
  if (arguments.has("--allow") && arguments.has("--closed"))
    throw UsageError("--allow and --closed do not go together");
  if (own_key && sets_policy)
    throw UsageError(
        "with CUBBY_API_KEY set, that key's own rules hold; `cubby key create --allow` gives them");
  Json request{{"key", !own_key}, {"listen", !url}};
  if (sets_policy) request["allow"] = Json::array();
  for (const std::string& rule : arguments.all("--allow")) request["allow"].push_back(text(rule, "a rule"));
  const Json answer = call("POST", "/v1/e2b", request);

  std::string address = url ? url->text() : answer.at("url").get<std::string>();
  if (address.ends_with('/')) address.pop_back();
  const std::string key = own_key ? std::string(trim(*own_key)) : answer.at("key").get<std::string>();
  const Json variables{{"E2B_API_KEY", fmt::format("e2b_{}", cut(key, '_').second)},
                       {"E2B_API_URL", address},
                       {"E2B_SANDBOX_URL", address},
                       {"E2B_VOLUME_API_URL", address},
                       {"E2B_DOMAIN", answer.at("domain")}};
  if (arguments.has("--json")) {
    print_json(variables);
  } else {
    for (const auto& [name, value] : variables.items())
      print(fmt::format("export {}={}\n", name, shell_join({value.get<std::string>()})));
  }
  if (answer.contains("allow")) tell_policy(answer["allow"]);
  return 0;
}

int e2b_interpreter_command(const Arguments& arguments) {
  const std::string image = arguments.find("--image").value_or("host");
  ensure_image(image);
  Json request{{"network", network_request(arguments, {image})}};
  request["network"]["presets"]["pip"] = expand_preset("pip", {image});
  if (image != "host") request["from"] = image;
  Connection connection("POST", "/v1/e2b/interpreter", kAcceptsProgress);
  connection.add(request.dump());
  connection.end_body();
  print_result(follow_progress(connection, arguments.has("--quiet")), arguments.has("--json"), "name");
  return 0;
}

}  // namespace cubby::cli
