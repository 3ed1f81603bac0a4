#include "cli/requests.hpp"

#include <cstdlib>

#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/env_file.hpp"
#include "cli/images.hpp"
#include "cli/presets/preset.hpp"
#include "cli/project.hpp"
#include "cli/remote.hpp"
#include "cli/session.hpp"
#include "cli/terminal.hpp"
#include "cli/tools.hpp"

namespace cubby::cli {
namespace {

// Calls `use` with each value of an option. A value that it finds malformed is a mistake on the command line.
void each(const Arguments& arguments, std::string_view option,
          const std::function<void(const std::string&)>& use) {
  for (const std::string& value : arguments.all(option)) {
    const auto step = [&] { in_context(option, [&] { use(value); }); };
    option == "--env-file" ? step() : as_usage(step);
  }
}

// Read from the right, since the host's path may have colons in it.
Json parse_mount(std::string_view mount) {
  const std::string whole(mount);
  const bool read_only = mount.ends_with(":ro");
  if (read_only || mount.ends_with(":rw")) mount.remove_suffix(3);
  const std::size_t colon = mount.rfind(':');
  if (colon == std::string_view::npos || colon == 0 || !mount.substr(colon + 1).starts_with('/')) {
    fail(Errc::invalid_argument, "{} is not HOST:GUEST or HOST:GUEST:ro, with an absolute path for GUEST",
         in_quotes(whole));
  }
  // For another machine's daemon, it is a path of that machine.
  const std::string host(mount.substr(0, colon));
  return {{"host", bytes(remote_daemon() ? host : real_path(host))},
          {"guest", text(std::string(mount.substr(colon + 1)))},
          {"read_only", read_only}};
}

Project project_of(const Arguments& arguments) {
  Project project{.directory = arguments.get("--copy"),
                  .include = arguments.all("--include"),
                  .exclude = arguments.all("--exclude")};
  if (arguments.has("--deps"))
    std::ranges::move(installed_packages(project.directory), std::back_inserter(project.exclude));
  return project;
}

std::string copy_target(const std::string& key, const CopyOwner& owner) {
  return fmt::format("/v1/copies/{}?user={}&image={}{}{}", key, percent_encode(owner.user),
                     percent_encode(owner.image),
                     owner.near.empty() ? "" : "&near=", percent_encode(owner.near));
}

CopyOwner owner_of_copy(const Arguments& arguments, const Json& sandbox) {
  CopyOwner owner{.user = arguments.find("--user").value_or(""), .image = sandbox.value("image", "host")};
  if (const auto space = arguments.find("--state")) owner.near = "space/" + *space;
  if (arguments.has("--volume"))
    owner.near = fmt::format("volume/{}", cut(arguments.all("--volume").at(0), ':').first);
  return owner;
}

Json tools_request(const Arguments& arguments) {
  Toolchains tools;
  each(arguments, "--tool", [&](const std::string& value) { tools.add(text(value)); });
  Json request = Json::object();
  for (const std::string& path : tools.shared) {
    request["mounts"].push_back(
        {{"host", bytes(real_path(path))}, {"guest", text(path, path)}, {"read_only", true}});
  }
  for (const std::string& directory : tools.path) request["path"].push_back(text(directory, directory));
  return request;
}

// `tools` has only the mounts and the PATH of --tool.
void add_project(Json& request, const Arguments& arguments, Json tools) {
  Project project;
  ProjectListing listing;
  each(arguments, "--copy", [&](const std::string& directory) {
    open_dir(AT_FDCWD, directory);
    project = project_of(arguments);
    listing = list_project(project);
  });
  request["project"] = {{"directory", bytes(real_path(project.directory))},
                        {"include", project.include},
                        {"exclude", project.exclude}};
  const CopyOwner owner = owner_of_copy(arguments, request);
  offer_project(listing, owner, request);
  for (const std::string& note : listing.notes) say(note);
  if (!arguments.has("--deps")) return;

  for (const char* key : {"image", "isolation", "limits", "archive", "archive_key"}) {
    if (request.contains(key)) tools[key] = request[key];
  }
  if (!owner.user.empty()) tools["user"] = text(owner.user);
  request["dependencies"] =
      in_context("--deps", [&] { return install_dependencies(project, tools, owner.near); });
  if (request.contains("archive_key")) request.erase("archive");
}

}  // namespace

int for_each_name(const Arguments& arguments, const char* option,
                  const std::function<Json(const std::string&)>& act) {
  int exit_code = 0;
  Json results = Json::array();
  for (const std::string& name : arguments.all(option)) {
    try {
      results.push_back(act(name));
    } catch (const Error& error) {
      if (error.code() == Errc::not_found && arguments.has("--force")) continue;
      say(error.what());
      exit_code = 1;
    }
  }
  if (arguments.has("--json")) print_json(results);
  return exit_code;
}

Millis::rep positive_duration(const std::string& value) {
  const Millis duration = parse_duration(value);
  if (duration.count() == 0) {
    fail(Errc::invalid_argument, "it must be 1ms or more; leave the option out for no limit");
  }
  return duration.count();
}

void add_environment(Json& request, const Arguments& arguments) {
  std::map<std::string, std::string> env;
  each(arguments, "--env-file", [&](const std::string& path) {
    const std::string contents = read_file(AT_FDCWD, path, 1_MiB);
    for (auto& [name, value] : in_context(path, [&] { return parse_env_file(contents); })) {
      env[name] = std::move(value);
    }
  });
  each(arguments, "--env", [&](const std::string& assignment) {
    const auto [name, value] = cut(assignment, '=');
    const char* own = name.size() == assignment.size() ? std::getenv(assignment.c_str()) : nullptr;
    if (name.empty() || (name.size() == assignment.size() && own == nullptr)) {
      fail(Errc::invalid_argument, "{} is neither NAME=VALUE nor a variable of yours", in_quotes(assignment));
    }
    env[text(std::string(name))] = text(own != nullptr ? own : std::string(value));
  });
  if (!env.empty()) request["env"] = Json::object_t(env.begin(), env.end());
}

Json network_request(const Arguments& arguments, const std::vector<std::string>& images) {
  Json request = Json::object();
  for (const auto& [option, key] : {std::pair{"--allow", "allow"},
                                    {"--allow-private", "allow_private"},
                                    {"--route", "routes"},
                                    {"--secret", "secrets"}}) {
    each(arguments, option, [&, field = std::string(key)](const std::string& value) {
      if (field.starts_with("allow") && value.starts_with('@')) {
        const Json preset = expand_preset(value.substr(1), images);
        request["presets"][value.substr(1)] = preset;
      } else {
        request[field].push_back(text(value));
      }
    });
  }
  return request;
}

std::optional<std::string> tier_option(const Arguments& arguments) {
  const auto tier = arguments.find("--isolation");
  if (tier && std::ranges::count(kTiers, *tier) == 0)
    throw UsageError(fmt::format("--isolation: {} is not a tier; use container, gvisor, microvm or isolate",
                                 in_quotes(*tier)));
  return tier;
}

void add_limits(Json& request, const Arguments& arguments) {
  if (const auto tier = tier_option(arguments)) request["isolation"] = *tier;
  each(arguments, "--memory",
       [&](const std::string& value) { request["limits"]["memory"] = parse_size(value); });
  each(arguments, "--disk", [&](const std::string& value) { request["limits"]["disk"] = parse_size(value); });
  each(arguments, "--cpus",
       [&](const std::string& value) { request["limits"]["cpus"] = parse_decimal(value); });
  each(arguments, "--pids", [&](const std::string& value) {
    const auto count = parse_number<std::uint32_t>(value);
    if (!count) fail(Errc::invalid_argument, "{} is not a whole number of processes", in_quotes(value));
    request["limits"]["pids"] = *count;
  });
}

void add_ttl(Json& request, const Arguments& arguments) {
  each(arguments, "--ttl", [&](const std::string& value) { request["ttl_ms"] = positive_duration(value); });
}

void add_recording(Json& request, const Arguments& arguments) {
  constexpr std::uint64_t kMaxSeed = (std::uint64_t{1} << 53U) - 1;
  if (arguments.has("--deterministic")) request["deterministic"] = true;
  if (arguments.has("--record")) request["record"] = true;
  each(arguments, "--seed", [&](const std::string& value) {
    const std::uint64_t seed = parse_number<std::uint64_t>(value).value_or(kMaxSeed + 1);
    if (seed > kMaxSeed)
      fail(Errc::invalid_argument, "{} is not a whole number from 0 to {}", in_quotes(value), kMaxSeed);
    request["seed"] = seed;
  });
}

Json checkpoint_request(const Arguments& arguments) {
  Json request = Json::object();
  if (const auto label = arguments.find("LABEL")) request["label"] = text(*label, "the label");
  if (arguments.has("--memory")) request["memory"] = true;
  if (arguments.has("--sync")) request["sync"] = true;
  return request;
}

Json fork_request(const Arguments& arguments, const std::string& source) {
  const auto [name, reference] = cut(source, '@');
  Json request{{"name", printable(arguments.get("NEW"))}};
  if (name.size() < source.size()) request["checkpoint"] = printable(reference);
  if (const auto given = arguments.find("--count")) {
    const auto count = parse_number<std::uint32_t>(*given).value_or(0);
    if (count == 0 || count > 1000)
      throw UsageError(fmt::format("--count: {} is not a number from 1 to 1000", in_quotes(*given)));
    request["count"] = count;
  }
  add_recording(request, arguments);
  if (arguments.has("--memory")) request["memory"] = true;
  return request;
}

void check_sandbox_options(const Arguments& arguments) {
  if (!arguments.has("--copy") && (arguments.has("--include") || arguments.has("--exclude"))) {
    throw UsageError("--include and --exclude need --copy");
  }
  if (!arguments.has("--copy") && arguments.has("--deps")) throw UsageError("--deps needs --copy");
  if (arguments.has("--pool") && (arguments.has("--copy") || arguments.has("--image")))
    throw UsageError("a copy from a pool has the pool's image and files; `cubby cp` adds to them");
  Json unused;
  add_limits(unused, arguments);
  add_recording(unused, arguments);
}

Json sandbox_request(const Arguments& arguments) {
  check_sandbox_options(arguments);
  const Json tools = tools_request(arguments);
  Json request = tools;
  add_environment(request, arguments);
  add_limits(request, arguments);
  add_recording(request, arguments);
  add_ttl(request, arguments);
  each(arguments, "--mount",
       [&](const std::string& value) { request["mounts"].push_back(parse_mount(value)); });
  each(arguments, "--volume", [&](const std::string& value) {
    const auto [name, guest] = cut(value, ':');
    if (guest.ends_with(":ro")) fail(Errc::invalid_argument, "a volume cannot be mounted read-only");
    if (name.empty() || name.find('/') != std::string_view::npos || !guest.starts_with('/')) {
      fail(Errc::invalid_argument,
           "{} is not VOLUME:GUEST, with an absolute path for GUEST; a path of this machine takes --mount",
           in_quotes(value));
    }
    request["volumes"].push_back({{"name", printable(name)}, {"guest", text(std::string(guest))}});
  });
  each(arguments, "--idle",
       [&](const std::string& value) { request["idle_ms"] = parse_idle(value).count(); });
  each(arguments, "--kernel",
       [&](const std::string& path) { request["kernel"] = text(real_path(path), path); });
  if (const auto pool = arguments.find("--pool")) request["pool"] = printable(*pool);
  if (const auto space = arguments.find("--state")) request["space"] = printable(*space);
  if (arguments.has("--no-history")) request["history"] = false;
  for (const char* option : {"--include", "--exclude"})
    each(arguments, option, [](const std::string& value) { text(value); });

  const std::string image = arguments.find("--image").value_or("host");
  ensure_image(image);
  if (arguments.has("--image")) request["image"] = image;
  if (const Json network = network_request(arguments, {image}); !network.empty())
    request["network"] = network;
  if (arguments.has("--copy")) add_project(request, arguments, tools);
  return request;
}

Json job_request(const Arguments& arguments, const std::vector<std::string>& command, bool has_terminal) {
  Json request{{"command", Json::array()}};
  if (const auto program = arguments.find("--entrypoint"))
    request["entrypoint"] = program->empty() ? Json::array() : Json::array({text(*program)});
  for (const std::string& argument : command) request["command"].push_back(bytes(argument));
  each(arguments, "--workdir", [&](const std::string& value) { request["directory"] = bytes(value); });
  each(arguments, "--user", [&](const std::string& value) { request["user"] = text(value); });
  each(arguments, "--timeout",
       [&](const std::string& value) { request["timeout_ms"] = positive_duration(value); });
  each(arguments, "--key", [&](const std::string& value) { request["key"] = text(value); });
  if (has_terminal) request["terminal"] = window_size();
  if (arguments.has("--detach")) request["detach"] = true;
  if (arguments.has("--may-sleep") && !arguments.has("--detach"))
    throw UsageError("--may-sleep needs --detach");
  if (arguments.has("--may-sleep")) request["may_sleep"] = true;
  return request;
}

bool offer_project(const ProjectListing& listing, const CopyOwner& owner, Json& request) {
  if (!listing.key.empty()) request["archive_key"] = listing.key;
  try {
    if (!listing.key.empty()) {
      call("GET", copy_target(listing.key, owner));
      return false;
    }
  } catch (const Error& error) {
    if (error.code() != Errc::not_found) throw;
  }
  request["archive"] = true;
  return true;
}

void upload_project(const Project& project, Connection& connection) {
  const auto send = [&](std::string_view part) {
    connection.add_frame(wire::FrameKind::archive, part);
    connection.flush();
  };
  pack_project(project, send);
  send("");
}

void send_project(const Arguments& arguments, const Json& sandbox, Connection& connection) {
  if (sandbox.contains("archive")) upload_project(project_of(arguments), connection);
}

void store_project(const Arguments& arguments, Json& sandbox) {
  if (sandbox.erase("archive") == 0) return;
  const std::string key = sandbox["archive_key"] = sandbox.value("archive_key", random_id());
  Connection connection("PUT", copy_target(key, owner_of_copy(arguments, sandbox)));
  pack_project(project_of(arguments), [&](std::string_view part) {
    connection.add(part);
    connection.flush();
  });
  connection.end_body();
  connection.read_all();
}

Json create_sandbox(const Arguments& arguments, const Json& more) {
  Json request = sandbox_request(arguments);
  request.update(more);
  Connection connection("POST", "/v1/sandboxes", stream_headers(/*wants_json=*/true));
  connection.add_frame(wire::FrameKind::request, request.dump());
  send_project(arguments, request, connection);
  connection.end_body();
  return Json::parse(connection.read_all());
}

}  // namespace cubby::cli
