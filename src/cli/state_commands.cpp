// state and volume.
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/requests.hpp"

namespace cubby::cli {
namespace {

constexpr std::size_t kMaxValue = 16_MiB;

std::string space_target(const Arguments& arguments) {
  if (arguments.get("SPACE").empty()) throw UsageError("SPACE is empty");
  return "/v1/state/" + percent_encode(arguments.get("SPACE").substr(0, 300));
}

std::string document_target(const Arguments& arguments) {
  if (arguments.get("KEY").empty()) throw UsageError("KEY is empty");
  std::string target =
      fmt::format("{}/{}", space_target(arguments), percent_encode(arguments.get("KEY").substr(0, 300)));
  const auto version = arguments.find("--if-version");
  if (version && !parse_number<std::uint64_t>(*version))
    throw UsageError(fmt::format("--if-version: {} is not a whole number", in_quotes(*version)));
  return version ? fmt::format("{}?if_version={}", target, *version) : target;
}

}  // namespace

int state_put_command(const Arguments& arguments) {
  const std::string target = document_target(arguments);
  const std::string value = read_all(STDIN_FILENO, kMaxValue, "the value");
  const Json document = call_on(Fd(), "PUT", target, value);
  if (arguments.has("--json")) {
    print_json(document);
  } else {
    print(document.at("version").dump() + "\n");
  }
  return 0;
}

int state_get_command(const Arguments& arguments) {
  const bool as_json = arguments.has("--json");
  Connection connection("GET", document_target(arguments), as_json ? "Accept: application/json\r\n" : "");
  connection.end_body();
  const std::string body = connection.read_all();
  as_json ? print_json(Json::parse(body)) : print(body);
  return 0;
}

int state_ls_command(const Arguments& arguments) {
  const bool as_json = arguments.has("--json");
  if (!arguments.has("SPACE")) {
    const auto row = [](const Json& space) -> Row {
      return {space.at("space"), join(space.at("sandboxes"), " ")};
    };
    print_list(call("GET", "/v1/state"), as_json, {"SPACE", "SANDBOXES"}, row);
    return 0;
  }
  const auto row = [](const Json& document) -> Row {
    return {document.at("key"), document.at("version").dump(), format_size(document.at("size")),
            short_time(document.at("updated"))};
  };
  print_list(call("GET", space_target(arguments)), as_json, {"KEY", "VERSION", "SIZE", "UPDATED"}, row);
  return 0;
}

int state_rm_command(const Arguments& arguments) {
  if (arguments.has("--if-version") && !arguments.has("KEY")) throw UsageError("--if-version needs a KEY");
  call("DELETE", arguments.has("KEY") ? document_target(arguments) : space_target(arguments));
  if (!arguments.has("--json")) return 0;
  print_json({{"space", arguments.get("SPACE")},
              {"key", arguments.has("KEY") ? Json(arguments.get("KEY")) : Json()},
              {"removed", true}});
  return 0;
}

int volume_create_command(const Arguments& arguments) {
  print_result(call("POST", "/v1/volumes", {{"name", printable(arguments.get("VOLUME"))}}),
               arguments.has("--json"), "name");
  return 0;
}

int volume_ls_command(const Arguments& arguments) {
  const auto row = [](const Json& volume) -> Row {
    return {volume.at("name"), short_time(volume.at("created")), join(volume.at("sandboxes"), " ")};
  };
  print_list(call("GET", "/v1/volumes"), arguments.has("--json"), {"VOLUME", "CREATED", "SANDBOXES"}, row);
  return 0;
}

int volume_rm_command(const Arguments& arguments) {
  return for_each_name(arguments, "VOLUME", [](const std::string& name) {
    call("DELETE", "/v1/volumes/" + percent_encode(name));
    return Json{{"name", name}, {"removed", true}};
  });
}

}  // namespace cubby::cli
