// The `env` commands that act on an environment that is there.
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "cli/changes.hpp"
#include "cli/client.hpp"
#include "cli/requests.hpp"

namespace cubby::cli {
namespace {

constexpr int kCyan = 36;

std::string target_of(const Arguments& arguments) {
  return environment_target(arguments.get("ENV"));
}

std::string text_or_dash(const Json& value) {
  if (value.is_null()) return "-";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

void print_lines(Connection& connection, const std::function<std::string(const Json&)>& format) {
  each_batch_of_lines(connection, [&](const std::vector<std::string_view>& lines) {
    std::string text;
    for (const std::string_view line : lines) text += format(Json::parse(line));
    print(text);
  });
}

}  // namespace

int env_ls_command(const Arguments& arguments) {
  const auto row = [](const Json& environment) -> Row {
    std::vector<std::string> services;
    for (const Json& service : environment.at("services")) services.push_back(service.at("name"));
    return {environment.at("name"), environment.at("state"), environment.at("blueprint"),
            short_time(environment.at("created")), join(services, " ")};
  };
  print_list(call("GET", "/v1/environments"), arguments.has("--json"),
             {"ENV", "STATE", "BLUEPRINT", "CREATED", "SERVICES"}, row);
  return 0;
}

int env_inspect_command(const Arguments& arguments) {
  const Json environment = call("GET", target_of(arguments));
  if (arguments.has("--json")) {
    print_json(environment);
    return 0;
  }
  std::vector<Row> facts;
  for (const char* key : {"name", "state", "blueprint", "forked_from", "created", "expires"}) {
    if (!environment.at(key).is_null()) facts.push_back({key, environment.at(key)});
  }
  print_table(facts);
  print("\n");
  const auto row = [](const Json& service) -> Row {
    const bool is_mock = service.at("mock").is_string();
    return {service.at("name"),
            service.at("state"),
            text_or_dash(service.at(is_mock ? "mock" : "image")) + (is_mock ? " mock" : ""),
            text_or_dash(service.at("port")),
            service.at("restarts").dump(),
            join(service.at("depends_on"), " ")};
  };
  print_list(environment.at("services"), /*as_json=*/false,
             {"SERVICE", "STATE", "IMAGE", "PORT", "RESTARTS", "AFTER"}, row);
  return 0;
}

int env_rm_command(const Arguments& arguments) {
  return for_each_name(arguments, "ENV", [](const std::string& name) {
    call("DELETE", environment_target(name));
    return Json{{"name", name}, {"removed", true}};
  });
}

int env_exec_command(const Arguments& arguments) {
  const Json environment = call("GET", target_of(arguments));
  const std::string& wanted = arguments.get("SERVICE");
  std::vector<std::string> names;
  for (const Json& service : environment.at("services")) {
    names.push_back(service.at("name"));
    if (names.back() != wanted) continue;
    if (service.at("sandbox").is_null())
      fail(Errc::conflict, "{} {}, so it runs no command", wanted,
           service.at("mock").is_null() ? "has not been started" : "is a mock");
    Arguments of_sandbox = arguments;
    of_sandbox.given["NAME"] = {service.at("sandbox")};
    return exec_command(of_sandbox);
  }
  fail(Errc::not_found, "environment {} has no service {}; it has {}", arguments.get("ENV"),
       in_quotes(wanted), join(names, ", "));
}

int env_logs_command(const Arguments& arguments) {
  std::string target =
      fmt::format("{}/logs?follow={}&services={}", target_of(arguments), arguments.has("--follow"),
                  percent_encode(join(arguments.all("SERVICE"), ",")));
  if (const auto tail = arguments.find("--tail")) {
    if (!parse_number<std::uint32_t>(*tail))
      throw UsageError(fmt::format("--tail: {} is not a number of lines", in_quotes(*tail)));
    target += "&tail=" + *tail;
  }
  std::size_t width = 0;
  const Json environment = call("GET", target_of(arguments));
  for (const Json& service : environment.at("services"))
    width = std::max(width, service.at("name").get<std::string>().size());
  Connection connection("GET", target);
  connection.end_body();
  if (arguments.has("--json") && !arguments.has("--follow")) {
    print_lines_as_array(connection);
    return 0;
  }
  print_lines(connection, [&](const Json& line) {
    if (arguments.has("--json")) return line.dump() + "\n";
    std::string text = exact_bytes(line, "text");
    std::ranges::replace(text, '\t', ' ');
    return fmt::format("{} {} | {}\n", line.at("time").get<std::string>(),
                       coloured(fmt::format("{:{}}", line.at("service").get<std::string>(), width), kCyan),
                       printable(text));
  });
  return 0;
}

int env_diagnose_command(const Arguments& arguments) {
  const Json findings = call("GET", target_of(arguments) + "/diagnosis");
  if (arguments.has("--json")) {
    print_json(findings);
    return 0;
  }
  std::vector<std::string> paragraphs;
  for (const Json& finding : findings) {
    std::string text =
        printable(fmt::format("{}: {} [{}]", text_or_dash(finding.at("service")),
                              text_or_dash(finding.at("message")), text_or_dash(finding.at("cause")))) +
        "\n";
    for (const std::string line : finding.at("evidence")) text += "    " + printable(line) + "\n";
    paragraphs.push_back(text + "  fix: " + printable(text_or_dash(finding.at("fix"))) + "\n");
  }
  print(paragraphs.empty() ? "no problem was found\n" : join(paragraphs, "\n"));
  return 0;
}

int env_share_command(const Arguments& arguments) {
  Json request{{"public", arguments.has("--public")}};
  add_ttl(request, arguments);
  const Json shares = call("POST", target_of(arguments) + "/shares", request);
  if (arguments.has("--json")) {
    print_json(shares);
    return 0;
  }
  std::vector<Row> rows;
  for (const Json& share : shares) rows.push_back({share.at("service"), share.at("url")});
  print_table(rows);
  return 0;
}

int env_unshare_command(const Arguments& arguments) {
  call("DELETE", target_of(arguments) + "/shares");
  if (arguments.has("--json")) print_json({{"name", arguments.get("ENV")}, {"shared", false}});
  return 0;
}

int env_checkpoint_command(const Arguments& arguments) {
  print_result(call("POST", target_of(arguments) + "/checkpoints", checkpoint_request(arguments)),
               arguments.has("--json"), "id");
  return 0;
}

int env_history_command(const Arguments& arguments) {
  Json history = call("GET", target_of(arguments) + "/checkpoints");
  if (!arguments.has("--json")) std::ranges::reverse(history.get_ref<Json::array_t&>());
  const auto row = [](const Json& checkpoint) -> Row {
    const std::string kind = checkpoint.at("kind");
    return {checkpoint.at("current") == true ? "@" : " ", checkpoint.at("id"),
            short_time(checkpoint.at("created")), text_or_dash(checkpoint.at("label")),
            kind + (kind == "restore" ? " " + text_or_dash(checkpoint.at("parent")) : "") +
                (checkpoint.at("memory") == true ? " [memory]" : "")};
  };
  print_list(history, arguments.has("--json"), {" ", "CHECKPOINT", "CREATED", "LABEL", "WHAT"}, row);
  return 0;
}

int env_diff_command(const Arguments& arguments) {
  std::string target =
      target_of(arguments) + "/diff?from=" + percent_encode(arguments.find("FROM").value_or("start"));
  if (const auto to = arguments.find("TO")) target += "&to=" + percent_encode(*to);
  Connection connection("GET", target);
  connection.end_body();
  if (arguments.has("--json")) {
    print_lines_as_array(connection);
    return 0;
  }
  print_lines(connection, [](const Json& listed) {
    Change change = read_change(listed);
    change.path.insert(0, listed.at("service").get<std::string>() + ":");
    return change_line(change);
  });
  return 0;
}

int env_restore_command(const Arguments& arguments) {
  const Json answer =
      call("POST", target_of(arguments) + "/restore", {{"checkpoint", printable(arguments.get("REF"))}});
  if (arguments.has("--json")) {
    print_json(answer);
    return 0;
  }
  print(text_or_dash(answer.at("to").at("id")) + "\n");
  say(fmt::format("`cubby env restore {} {}` returns to what was there", arguments.get("ENV"),
                  text_or_dash(answer.at("from").at("id"))));
  return 0;
}

int env_fork_command(const Arguments& arguments) {
  const std::string& source = arguments.get("ENV[@REF]");
  Json request = fork_request(arguments, source);
  add_ttl(request, arguments);
  print_names(call("POST", environment_target(std::string(cut(source, '@').first)) + "/fork", request),
              arguments.has("--json"));
  return 0;
}

}  // namespace cubby::cli
