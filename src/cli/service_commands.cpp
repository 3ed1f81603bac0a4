// service add, ls, logs, restart and rm.
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/inet.hpp"
#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "cli/requests.hpp"

namespace cubby::cli {
namespace {

std::string services_target(const Arguments& arguments) {
  return sandbox_target(arguments.get("NAME")) + "/services";
}

std::string service_target(const Arguments& arguments) {
  return fmt::format("{}/{}", services_target(arguments), percent_encode(arguments.get("SERVICE")));
}

}  // namespace

int service_add_command(const Arguments& arguments) {
  Json request = job_request(arguments, arguments.command, /*has_terminal=*/false);
  add_environment(request, arguments);
  request["name"] = printable(arguments.get("SERVICE"));
  if (const auto port = arguments.find("--port")) as_usage([&] { request["port"] = parse_port(*port); });
  if (const auto every = arguments.find("--every"))
    as_usage([&] { request["every_ms"] = in_context("--every", [&] { return positive_duration(*every); }); });
  if (arguments.has("--keep-awake")) request["keep_awake"] = true;
  if (request.contains("port") && ::isatty(STDERR_FILENO) != 0)
    say(fmt::format("waiting for port {} to answer", request["port"].dump()));
  print_result(call("POST", services_target(arguments), request), arguments.has("--json"), "name");
  return 0;
}

int service_ls_command(const Arguments& arguments) {
  const auto row = [](const Json& service) -> Row {
    return {
        service.at("name"), service.at("state"),
        service.at("port").is_null() ? "-" : service.at("port").dump(), service.at("restarts").dump(),
        shell_join(service.at("command")).substr(0, 200) +
            (service.at("state") == "restarting" ? "  # " + service.at("problem").get<std::string>() : "")};
  };
  print_list(call("GET", services_target(arguments)), arguments.has("--json"),
             {"SERVICE", "STATE", "PORT", "RESTARTS", "COMMAND"}, row);
  return 0;
}

int service_logs_command(const Arguments& arguments) {
  const bool follows = arguments.has("--follow");
  if (follows && arguments.has("--json")) throw UsageError("--follow and --json cannot be used together");
  Connection connection("GET", service_target(arguments) + (follows ? "/logs?follow=true" : "/logs"));
  connection.end_body();
  if (arguments.has("--json")) {
    print_json({{"output", connection.read_all()}});
    return 0;
  }
  for (std::string part = connection.read(); !part.empty(); part = connection.read()) print(part);
  return 0;
}

int service_restart_command(const Arguments& arguments) {
  const Json service = call("POST", service_target(arguments) + "/restart");
  if (arguments.has("--json")) print_json(service);
  return 0;
}

int service_rm_command(const Arguments& arguments) {
  call("DELETE", service_target(arguments));
  if (arguments.has("--json")) print_json({{"name", arguments.get("SERVICE")}, {"removed", true}});
  return 0;
}

}  // namespace cubby::cli
