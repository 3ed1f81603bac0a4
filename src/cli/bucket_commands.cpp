#include "cli/bucket_commands.hpp"

#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/client.hpp"
#include "cli/remote.hpp"
#include "wire/aws_variables.hpp"

namespace cubby::cli {
namespace {

constexpr std::array kKinds{"sandbox", "environment", "volume", "space"};

// The daemon may have been started with other variables than this command has. It reads files by itself, so
// those go only to one on this machine.
Json aws_variables() {
  Json variables = Json::object();
  const auto take = [&](const char* name) {
    if (const auto value = env_var(name)) variables[name] = text(*value, name);
  };
  for (const char* name :
       {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION",
        "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL_STS"}) {
    take(name);
  }
  if (remote_daemon()) return variables;
  for (const char* name : {"AWS_PROFILE", "AWS_ROLE_ARN", "AWS_ROLE_SESSION_NAME"}) take(name);
  for (const auto& [name, usual] : {std::pair{"AWS_SHARED_CREDENTIALS_FILE", "/.aws/credentials"},
                                    {"AWS_CONFIG_FILE", "/.aws/config"},
                                    {"AWS_WEB_IDENTITY_TOKEN_FILE", ""}}) {
    const std::string path =
        env_var(name).value_or(*usual == '\0' ? "" : env_var("HOME").value_or("") + usual);
    // A token's link is not followed: it is given another target when the token is renewed.
    if (env_var(name) || (!path.empty() && exists(AT_FDCWD, path)))
      variables[name] = text(path.starts_with('/') ? path : join_path(real_path("."), path), name);
  }
  return variables;
}

void print_remote(const Arguments& arguments, const Json& remote) {
  if (arguments.has("--json")) return print_json(remote);
  const Millis patience(remote.at("evict_after_ms").get<Millis::rep>());
  std::vector<Row> rows{{"bucket", remote.at("url")}};
  if (remote.at("endpoint").is_string()) rows.push_back({"endpoint", remote.at("endpoint")});
  rows.push_back({"node", remote.at("node")});
  rows.push_back({"not uploaded",
                  remote.at("behind") == 0
                      ? "nothing"
                      : fmt::format("changes to {}, from up to {} ago", count_of(remote.at("behind"), "item"),
                                    format_duration(Millis(remote.at("lag_ms").get<Millis::rep>())))});
  rows.push_back({"evicts", patience.count() == 0
                                ? "never"
                                : fmt::format("after {} without use", format_duration(patience))});
  rows.push_back({"evicted", remote.at("evicted").dump()});
  rows.push_back({"grace period", format_duration(Millis(remote.at("grace_ms").get<Millis::rep>()))});
  if (remote.at("problem").is_string()) rows.push_back({"problem", remote.at("problem")});
  print_table(rows);
}

int set_command(const Arguments& arguments) {
  Json request{{"url", text(arguments.get("URL"))}, {"variables", aws_variables()}};
  if (const auto endpoint = arguments.find("--endpoint")) request["endpoint"] = text(*endpoint);
  as_usage([&] {
    if (const auto given = arguments.find("--evict-after"))
      request["evict_after_ms"] = in_context("--evict-after", [&] { return parse_idle(*given).count(); });
    if (const auto given = arguments.find("--grace"))
      request["grace_ms"] = in_context("--grace", [&] { return parse_duration(*given).count(); });
  });
  print_remote(arguments, call("PUT", "/v1/remote", request));
  if (!wire::name_credentials(request["variables"]))
    say("this command has no credentials, so the daemon uses its own, and needs them whenever it starts");
  return 0;
}

int status_command(const Arguments& arguments) {
  print_remote(arguments, call("GET", "/v1/remote"));
  return 0;
}

int unset_command(const Arguments& arguments) {
  call("DELETE", arguments.has("--force") ? "/v1/remote?force=true" : "/v1/remote");
  if (arguments.has("--json")) print_json({{"url", nullptr}});
  return 0;
}

int list_command(const Arguments& arguments) {
  const auto row = [](const Json& head) -> Row {
    return {head.at("name"),         head.at("kind"),
            head.at("state"),        head.at("node").is_null() ? "-" : head.at("node"),
            head.at("epoch").dump(), short_time(head.at("uploaded"))};
  };
  print_list(call("GET", "/v1/remote/heads"), arguments.has("--json"),
             {"NAME", "KIND", "STATE", "NODE", "EPOCH", "UPLOADED"}, row);
  return 0;
}

// Without --kind, it is the first of them that has that name.
Json for_its_kind(const Arguments& arguments, const std::function<Json(const std::string& target)>& act) {
  const std::optional<std::string> given = arguments.find("--kind");
  if (given && std::ranges::count(kKinds, *given) == 0)
    throw UsageError(
        fmt::format("--kind: {} is not sandbox, environment, volume or space", in_quotes(*given)));
  if (arguments.get("NAME").empty()) throw UsageError("NAME is empty");
  std::exception_ptr first;
  for (const char* kind : kKinds) {
    try {
      if (given.value_or(kind) == kind)
        return act(fmt::format("/v1/remote/{}/{}", kind, percent_encode(arguments.get("NAME"))));
    } catch (const Error& error) {
      if (error.code() != Errc::not_found) throw;
      if (!first) first = std::current_exception();
    }
  }
  std::rethrow_exception(first);
}

int push_command(const Arguments& arguments) {
  const auto push = [&](const std::string& target) {
    return call("POST", target + "/push", {{"repair", arguments.has("--repair")}});
  };
  print_result(for_its_kind(arguments, push), arguments.has("--json"), "name");
  return 0;
}

int pull_command(const Arguments& arguments) {
  const auto pull = [&](const std::string& target) {
    return call("POST", target + "/pull", {{"force", arguments.has("--force")}});
  };
  print_result(for_its_kind(arguments, pull), arguments.has("--json"), "name");
  return 0;
}

int remove_command(const Arguments& arguments) {
  for_its_kind(arguments, [&](const std::string& target) {
    return call("DELETE", target + (arguments.has("--force") ? "?force=true" : ""));
  });
  if (arguments.has("--json")) print_json({{"name", arguments.get("NAME")}, {"removed", true}});
  return 0;
}

int collect_command(const Arguments& arguments) {
  const Json result = call("POST", "/v1/remote/gc");
  if (arguments.has("--json")) {
    print_json(result);
    return 0;
  }
  print(fmt::format("deleted {} and kept {}\n", count_of(result.at("deleted_packs"), "pack"),
                    result.at("kept_packs").dump()));
  if (result.at("condemned_packs") != 0) {
    print(fmt::format("{} more can go within {}\n", result.at("condemned_packs").dump(),
                      format_duration(Millis(result.at("grace_ms").get<Millis::rep>()))));
  }
  return 0;
}

int nodes_command(const Arguments& arguments) {
  const auto row = [](const Json& node) -> Row {
    std::string state = node.at("ready") == true ? "ready" : "not ready";
    if (node.at("draining") == true) state = "draining";
    return {node.at("node"), state, node.at("running_sandboxes").dump(),
            node.at("has_room") == true ? "yes" : "no"};
  };
  print_list(call("GET", "/v1/fleet"), arguments.has("--json"), {"NODE", "STATE", "RUNNING", "ROOM"}, row);
  return 0;
}

int drain_command(const Arguments& arguments) {
  Json request = Json::object();
  as_usage([&] {
    if (const auto given = arguments.find("--wait"))
      request["patience_ms"] = in_context("--wait", [&] { return parse_duration(*given).count(); });
  });
  call("POST", "/v1/fleet/drain", request);
  if (arguments.has("--json")) print_json({{"drained", true}});
  return 0;
}

}  // namespace

std::vector<Command> bucket_commands() {
  constexpr Option kJson{"--json", "", "Print JSON"};
  constexpr Option kName{"NAME", "", "A sandbox, or else an environment, a volume or a space"};
  constexpr Option kKind{"--kind", "KIND", "Only a sandbox, an environment, a volume or a space"};
  return {{"remote set",
           "Keep everything in an S3 bucket too, with the credentials that AWS's tools would use",
           {{"URL", "", "s3://BUCKET/PREFIX"},
            {"--endpoint", "URL", "The store, if it is not AWS's"},
            {"--evict-after", "DURATION|off",
             "Sandboxes leave this disk after this long without use (default 7d)"},
            {"--grace", "DURATION", "For a new prefix: unused data goes after twice this (default 6h)"},
            kJson},
           "cubby remote set s3://team/cubby --endpoint https://s3.example.com",
           set_command},
          {"remote status",
           "Show the bucket, and how far behind it is",
           {kJson},
           "cubby remote status",
           status_command},
          {"remote unset",
           "Stop using the bucket; what it has stays there",
           {{"--force", "", "Even if some sandboxes are only there", 'f'}, kJson},
           "cubby remote unset",
           unset_command},
          {"remote ls",
           "List what the bucket has, and on which node each is",
           {kJson},
           "cubby remote ls",
           list_command},
          {"remote rm",
           "Remove something of another node's from the bucket",
           {kName, kKind, {"--force", "", "Even if it is running there, or its head is damaged", 'f'}, kJson},
           "cubby remote rm dev",
           remove_command},
          {"remote gc", "Free what nothing in the bucket needs", {kJson}, "cubby remote gc", collect_command},
          {"push",
           "Upload a sandbox as it is now, and wait for that",
           {kName, kKind, {"--repair", "", "Send all of it anew, for a bucket that is damaged"}, kJson},
           "cubby push dev",
           push_command},
          {"pull",
           "Bring a sandbox here from the bucket, and take it over",
           {kName, kKind, {"--force", "", "Even if it is running on another node", 'f'}, kJson},
           "cubby pull dev",
           pull_command},
          {"fleet ls", "List the nodes of this daemon's fleet", {kJson}, "cubby fleet ls", nodes_command},
          {"fleet drain",
           "Hand all of this node's sandboxes over to the others, and take no more",
           {{"--wait", "DURATION", "How long requests that are under way may take (default 20s)"}, kJson},
           "cubby fleet drain",
           drain_command}};
}

}  // namespace cubby::cli
