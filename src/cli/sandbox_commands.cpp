// create, ls, inspect, stop and rm.
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/requests.hpp"

namespace cubby::cli {
namespace {

std::string describe_limit(const Json& sandbox, const std::string& name) {
  const Json& value = sandbox.at("limits").at(name);
  if (value.is_null()) return "no limit";
  const std::string amount =
      name == "memory" || name == "disk" ? format_size(value) : fmt::format("{}", value.get<double>());
  if (const Json& unenforced = sandbox.at("unenforced"); unenforced.contains(name)) {
    return fmt::format("{}, NOT ENFORCED: {}", amount, unenforced.at(name).get<std::string>());
  }
  return name == "disk" ? fmt::format("{} (by {})", amount, sandbox.at("disk_enforcement").get<std::string>())
                        : amount;
}

}  // namespace

int create_command(const Arguments& arguments) {
  const Json sandbox = create_sandbox(arguments, {{"name", printable(arguments.get("NAME"))}});
  print_result(sandbox, arguments.has("--json"), "name");
  return 0;
}

int ls_command(const Arguments& arguments) {
  const Json sandboxes = call("GET", "/v1/sandboxes");
  if (arguments.has("--quiet") && !arguments.has("--json")) {
    for (const Json& sandbox : sandboxes) print_result(sandbox, /*as_json=*/false, "name");
    return 0;
  }
  const auto row = [](const Json& sandbox) -> Row {
    // The daemon does not count the jobs in memory that an earlier one saved.
    const bool is_uncounted = sandbox.at("state") == "hibernated" && sandbox.at("running_jobs") == 0;
    return {
        sandbox.at("name"),  sandbox.at("state"),     is_uncounted ? "-" : sandbox.at("running_jobs").dump(),
        sandbox.at("image"), sandbox.at("isolation"), short_time(sandbox.at("created"))};
  };
  print_list(sandboxes, arguments.has("--json"), {"NAME", "STATE", "JOBS", "IMAGE", "ISOLATION", "CREATED"},
             row);
  return 0;
}

int inspect_command(const Arguments& arguments) {
  const Json sandbox = call("GET", sandbox_target(arguments.get("NAME")));
  if (arguments.has("--json")) {
    print_json(sandbox);
    return 0;
  }
  std::vector<std::vector<std::string>> rows;
  const auto add = [&](const std::string& label, const std::string& value) {
    rows.push_back({label, value});
  };
  for (const char* key : {"name", "id", "state", "image", "isolation", "created", "expires", "space"}) {
    if (sandbox.at(key).is_string()) add(key, sandbox.at(key));
  }
  if (sandbox.value("emulated", false)) add("emulated", "yes, which is no security boundary");
  if (sandbox.value("kernel", Json()).is_string()) add("kernel", sandbox.at("kernel"));
  add("commands run", fmt::format("as {}, in {}", sandbox.at("user").get<std::string>(),
                                  sandbox.at("directory").get<std::string>()));
  const Millis idle(sandbox.value("idle_ms", Millis::rep{0}));
  add("sleeps",
      idle.count() == 0 ? "only when asked to" : fmt::format("after {} without use", format_duration(idle)));
  if (sandbox.value("sleep_problem", Json()).is_string()) add("not hibernated", sandbox.at("sleep_problem"));
  add("running jobs", sandbox.at("running_jobs").dump());
  add("checkpoint", sandbox.at("checkpoint"));
  add("history", sandbox.at("history") == true ? "automatic" : "only when asked for");
  if (sandbox.value("recorded", false))
    add("recorded", sandbox.at("seed").is_null()
                        ? "yes"
                        : "yes, and deterministic with the seed " + sandbox.at("seed").dump());
  if (sandbox.at("deferred").is_string()) add("deferred", sandbox.at("deferred"));
  if (const Json remote = sandbox.value("remote", Json()); remote.is_object()) {
    const Millis lag(remote.at("lag_ms").get<Millis::rep>());
    add("node", fmt::format("{}, at epoch {}{}",
                            remote.at("node").is_null() ? "none" : remote.at("node").get<std::string>(),
                            remote.at("epoch").dump(),
                            remote.at("here") == true ? "" : "; only in the bucket until it is next used"));
    add("lag", lag.count() == 0 ? "none: the bucket has everything"
                                : format_duration(lag) + " since the oldest write that the bucket lacks");
    if (remote.at("problem").is_string()) add("not uploaded", remote.at("problem"));
  }
  if (!sandbox.at("project").is_null()) add("copied from", sandbox.at("project").at("directory"));
  const char* users = sandbox.at("image") == "host" ? "root, user and the system accounts" : "the image's";
  add("users", sandbox.at("single_id") == true ? "root only (see `cubby doctor`)" : users);
  for (const char* name : {"memory", "cpus", "pids", "disk"}) add(name, describe_limit(sandbox, name));
  for (const Json& mount : sandbox.at("mounts")) {
    add("mount",
        fmt::format("{} on {}{}", mount.at("host").get<std::string>(), mount.at("guest").get<std::string>(),
                    mount.at("read_only") == true ? ", read-only" : ""));
  }
  for (const Json& volume : sandbox.at("volumes"))
    add("volume",
        fmt::format("{} on {}", volume.at("name").get<std::string>(), volume.at("guest").get<std::string>()));
  for (const Json& directory : sandbox.at("path")) add("on PATH", directory);
  const Json& network = sandbox.at("network");
  for (const auto& [key, label] : {std::pair{"allow", "allow"},
                                   {"allow_private", "allow private"},
                                   {"routes", "route"},
                                   {"secrets", "secret"}}) {
    for (const Json& rule : network.at(key)) add(label, rule);
  }
  for (const auto& [name, preset] : network.at("presets").items())
    add("allow", fmt::format("@{}: {}", name, join(preset.at("allow"), " ")));
  for (const Json& service : sandbox.at("services")) add("service", service);
  for (const Json& share : sandbox.at("shares")) {
    add("shared",
        fmt::format("{} ({}{})", share.at("url").get<std::string>(),
                    share.at("public") == true ? "public" : "by token",
                    share.at("expires").is_null() ? "" : ", until " + short_time(share.at("expires"))));
  }
  // Values stay off the screen; --json has them.
  for (const auto& variable : sandbox.at("env").items()) add("variable", variable.key());
  print_table(rows);
  return 0;
}

int stop_command(const Arguments& arguments) {
  return for_each_name(arguments, "NAME",
                       [](const std::string& name) { return call("POST", sandbox_target(name) + "/stop"); });
}

int rm_command(const Arguments& arguments) {
  return for_each_name(arguments, "NAME", [](const std::string& name) {
    call("DELETE", sandbox_target(name));
    return Json{{"name", name}, {"removed", true}};
  });
}

}  // namespace cubby::cli
