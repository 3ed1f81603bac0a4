// replay, env replay and run --repeat. Each exits with 1 if it finds a difference.
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/client.hpp"
#include "cli/progress.hpp"
#include "cli/requests.hpp"

namespace cubby::cli {
namespace {

constexpr std::size_t kMaxInput = 2_MiB;

int report_on(const Arguments& arguments, const std::string& target, Json request) {
  for (const std::string& path : arguments.all("--ignore"))
    request["ignore"].push_back(text(path, "--ignore"));
  if (arguments.has("--ignore-output")) request["ignore_output"] = true;
  Connection connection("POST", target, kAcceptsProgress);
  connection.add(request.dump());
  connection.end_body();
  const Json report = follow_progress(connection);
  for (const Json& warning : report.value("warnings", Json::array())) say(warning.get<std::string>());
  if (arguments.has("--json")) {
    print_json(report);
  } else {
    const std::string summary = report.at("summary");
    for (const std::string_view line : split(trim(summary), '\n')) print(printable(line) + "\n");
  }
  return report.at("identical") == true ? 0 : 1;
}

int replay(const Arguments& arguments, const std::string& subject) {
  Json request = Json::object();
  if (const auto from = arguments.find("--from")) request["from"] = printable(*from);
  return report_on(arguments, subject + "/replay", std::move(request));
}

}  // namespace

int replay_command(const Arguments& arguments) {
  return replay(arguments, sandbox_target(arguments.get("NAME")));
}

int env_replay_command(const Arguments& arguments) {
  return replay(arguments, environment_target(arguments.get("ENV")));
}

int repeat_command(const Arguments& arguments) {
  const std::uint32_t count = parse_number<std::uint32_t>(arguments.get("--repeat")).value_or(0);
  if (count < 2 || count > 1000)
    throw UsageError(
        fmt::format("--repeat: {} is not a number from 2 to 1000", in_quotes(arguments.get("--repeat"))));
  if (arguments.has("--tty") || arguments.has("--detach"))
    throw UsageError("--repeat cannot be used with --tty or --detach");
  Json request = job_request(arguments, arguments.command, /*has_terminal=*/false);
  request["count"] = count;
  request["sandbox"] = sandbox_request(arguments);
  store_project(arguments, request["sandbox"]);
  if (!arguments.has("--no-stdin") && ::isatty(STDIN_FILENO) == 0) {
    if (const std::string input = read_all(STDIN_FILENO, kMaxInput, "stdin"); !input.empty())
      request["stdin"] = {{"base64", base64_encode(input)}};
  }
  return report_on(arguments, "/v1/repeat", std::move(request));
}

}  // namespace cubby::cli
