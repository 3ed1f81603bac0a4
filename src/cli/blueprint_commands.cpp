// env validate and env create. The daemon reads the blueprint, and this brings what it refers to.
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/images.hpp"
#include "cli/progress.hpp"
#include "cli/requests.hpp"

namespace cubby::cli {
namespace {

constexpr std::size_t kMaxBlueprint = 1_MiB;
constexpr std::size_t kMaxFile = 32_MiB;

struct Checked {
  std::string file;
  Json sources;
  Json reading;

  std::string path(const std::string& given) const {
    return given.starts_with('/') ? given : join_path(dir_name(file), given);
  }
  std::string line_of(const Json& problem, std::string_view kind) const {
    return printable(fmt::format("{}:{}:{}: {}: {}", file, problem.at("line").dump(),
                                 problem.at("column").dump(), kind,
                                 problem.at("message").get<std::string>())) +
           "\n";
  }
};

std::string find_blueprint(const Arguments& arguments) {
  if (const auto given = arguments.find("--file")) return *given;
  for (const char* name : {"cubby.yaml", "cubby.yml"}) {
    if (exists(AT_FDCWD, name)) return name;
  }
  throw UsageError("there is no cubby.yaml here; --file names a blueprint");
}

void bring(Checked& checked, const std::string& wanted) {
  const std::string path = checked.path(wanted);
  try {
    const auto status = stat_at(AT_FDCWD, path, 0);
    if (!status) fail(Errc::not_found, "there is no such file");
    if (S_ISDIR(status->st_mode)) return checked.sources["folders"].push_back(wanted);
    if (!S_ISREG(status->st_mode)) fail(Errc::invalid_argument, "it is not a regular file");
    const Json contents = bytes(read_file(AT_FDCWD, path, kMaxFile));
    checked.sources["files"][wanted] = contents;
  } catch (const Error& error) {
    checked.sources["unreadable"][wanted] = printable(error.what());
  }
}

// Only the variables that it names leave this process.
Checked check_blueprint(const Arguments& arguments) {
  Checked checked{.file = find_blueprint(arguments)};
  checked.sources = {{"blueprint", bytes(read_file(AT_FDCWD, checked.file, kMaxBlueprint))}};
  Json given = Json::object();
  add_environment(given, arguments);
  for (;;) {
    checked.reading = call("POST", "/v1/blueprints/validate", checked.sources);
    if (checked.reading.at("wanted_variables").empty() && checked.reading.at("wanted_paths").empty())
      return checked;
    for (const std::string name : checked.reading.at("wanted_variables")) {
      const char* const own = std::getenv(name.c_str());
      checked.sources["variables"][name] =
          given.value("env", Json::object()).value(name, own != nullptr ? bytes(own) : Json());
    }
    for (const std::string path : checked.reading.at("wanted_paths")) bring(checked, path);
  }
}

bool report(const Checked& checked) {
  std::string lines;
  for (const Json& problem : checked.reading.at("errors")) lines += checked.line_of(problem, "error");
  for (const Json& problem : checked.reading.at("warnings")) lines += checked.line_of(problem, "warning");
  print_to_stderr(lines);
  return checked.reading.at("valid");
}

// As the flags of `create` and `image build` would give them.
Arguments flags_of(const Json& service) {
  Arguments flags;
  for (const char* key : {"user", "isolation"}) {
    if (service.at(key).is_string()) flags.given[std::string("--") + key] = {service.at(key)};
  }
  flags.given["--allow"] = service.at("allow");
  return flags;
}

std::string build_service(const Checked& checked, const Json& service, bool uses_cache) {
  const Json& build = service.at("build");
  const std::string context = real_path(checked.path(build.at("context")));
  Arguments flags = flags_of(service);
  flags.given["DIR"] = {context};
  flags.given["--tag"] = {fmt::format("blueprint:{}-{}", service.at("name").get<std::string>(),
                                      fingerprint(printable(context) + build.dump()))};
  flags.given["--quiet"] = {""};
  if (!uses_cache) flags.given["--no-cache"] = {""};
  if (build.at("dockerfile").is_string())
    flags.given["--file"] = {join_path(context, build.at("dockerfile").get<std::string>())};
  if (build.at("target").is_string()) flags.given["--target"] = {build.at("target")};
  for (const auto& [name, value] : build.at("args").items())
    flags.given["--build-arg"].push_back(name + "=" + value.get<std::string>());
  return build_image(flags).at("name");
}

// A failure goes to the daemon too, so that `env diagnose` can tell of it.
Json materials_for(const Checked& checked, const Json& service, bool uses_cache) {
  Json materials = Json::object();
  try {
    if (!service.at("build").is_null()) materials["image"] = build_service(checked, service, uses_cache);
    Arguments flags = flags_of(service);
    flags.given["--image"] = {materials.value("image", service.at("image"))};
    if (service.at("copy").is_string()) flags.given["--copy"] = {checked.path(service.at("copy"))};
    if (service.at("deps") == true) flags.given["--deps"] = {""};
    Json request = sandbox_request(flags);
    store_project(flags, request);
    for (const char* key : {"dependencies", "archive_key", "network"}) {
      if (request.contains(key)) materials[key] = request[key];
    }
  } catch (const Error& error) {
    materials["problem"] = printable(error.what());
  }
  return materials;
}

std::string describe(const Json& service) {
  std::string text = service.at("name").get<std::string>() + ": ";
  if (service.at("mock").is_string()) text += "a " + service.at("mock").get<std::string>() + " mock";
  if (service.at("image").is_string()) text += "image " + service.at("image").get<std::string>();
  if (!service.at("build").is_null())
    text += "built from " + service.at("build").at("context").get<std::string>();
  if (!service.at("port").is_null()) text += ", port " + service.at("port").dump();
  if (service.at("expose") == true) text += ", exposed";
  if (!service.at("depends_on").empty()) text += ", after " + join(service.at("depends_on"), " and ");
  text = printable(text) + "\n";
  for (const std::string inference : service.at("inferred"))
    text += "  inferred: " + printable(inference) + "\n";
  return text;
}

}  // namespace

int env_validate_command(const Arguments& arguments) {
  Checked checked = check_blueprint(arguments);
  if (arguments.has("--json")) {
    for (const char* key : {"errors", "warnings"}) {
      for (Json& problem : checked.reading.at(key)) problem["file"] = checked.file;
    }
    checked.reading.erase("wanted_variables");
    checked.reading.erase("wanted_paths");
    print_json(checked.reading);
    return checked.reading.at("valid") == true ? 0 : 1;
  }
  if (!report(checked)) return 1;
  std::string text = printable(checked.file) + " is valid\n";
  for (const Json& service : checked.reading.at("services")) text += describe(service);
  print(text);
  return 0;
}

int env_create_command(const Arguments& arguments) {
  Json options = Json::object();
  if (const auto name = arguments.find("--name")) options["name"] = printable(*name);
  add_ttl(options, arguments);
  add_recording(options, arguments);
  if (arguments.has("--no-cache")) options["no_cache"] = true;
  Checked checked = check_blueprint(arguments);
  if (!report(checked)) return 1;

  for (const Json& service : checked.reading.at("services")) {
    if (!service.at("mock").is_null()) continue;
    const Json materials = materials_for(checked, service, !arguments.has("--no-cache"));
    options["materials"][service.at("name").get<std::string>()] = materials;
  }
  checked.sources.update(options);
  Connection connection("POST", "/v1/environments", kAcceptsProgress);
  connection.add(checked.sources.dump());
  connection.end_body();
  try {
    print_result(follow_progress(connection), arguments.has("--json"), "name");
    return 0;
  } catch (const Error& error) {
    const std::vector<std::string_view> lines = split(error.what(), '\n');
    say(lines[0]);
    for (const std::string_view line : std::span(lines).subspan(1)) print_to_stderr(printable(line) + "\n");
    return 1;
  }
}

}  // namespace cubby::cli
