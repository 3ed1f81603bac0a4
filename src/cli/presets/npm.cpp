#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "cli/presets/formats.hpp"
#include "cli/presets/preset.hpp"

namespace cubby::cli {
namespace {

using Settings = std::map<std::string, std::string>;

constexpr const char* kFile = "npm-config";

bool names_a_registry(std::string_view key) {
  return key == "registry" || (key.starts_with('@') && key.ends_with(":registry"));
}

// npm shows no credential, so its files are read for those.
Settings read_settings(const Place& place, const Json& shown) {
  Settings settings;
  for (const std::string& path : {shown.value("globalconfig", ""), shown.value("userconfig", "")}) {
    read_npmrc(
        place({"cat", "--", path}).value_or(""),
        [&](const std::string& name) { return place.is_trusted ? env_var(name.c_str()).value_or("") : ""; },
        settings);
  }
  for (const auto& [key, value] : shown.items()) {
    if (!names_a_registry(key) || !value.is_string()) continue;
    const bool is_blotted_out = value.get<std::string>().find("***") != std::string::npos;
    if (!is_blotted_out) settings[key] = value;
  }
  for (const char* variable : {"NPM_CONFIG_REGISTRY", "npm_config_registry"}) {
    if (const auto url = env_var(variable)) settings["registry"] = *url;
  }
  return settings;
}

// A credential is keyed by a URL with no scheme, and holds for all beneath it.
void add_login(Preset& preset, Mirror& mirror, Settings& settings) {
  Url scope = mirror.url;
  for (std::string path = normal_path(scope.path); mirror.authorization.empty(); path = dir_name(path)) {
    scope.path = path == "/" ? path : path + "/";
    const auto setting = [&](const char* name) {
      const std::string key = "//" + scope.authority() + scope.path;
      const std::string value = settings[key + ":" + name];
      return value.empty() ? settings[key.substr(0, key.size() - 1) + ":" + name] : value;
    };
    if (!setting("_authToken").empty()) {
      mirror.authorization = "Bearer " + setting("_authToken");
    } else if (!setting("_auth").empty()) {
      mirror.authorization = "Basic " + setting("_auth");
    } else if (const auto password = base64_decode(setting("_password")); password && !password->empty()) {
      mirror.authorization = "Basic " + base64_encode(setting("username") + ":" + *password);
    }
    if (!mirror.authorization.empty()) preset.logins[scope.text()] = mirror.authorization;
    if (path == "/") break;
  }
}

// Packages that this registry is likely to have: npm itself, and those of the project here.
std::vector<std::string> samples(const Place& place, std::string_view scope) {
  constexpr std::size_t kMaxSamples = 3;
  std::vector<std::string> names;
  if (scope.empty()) names.emplace_back("npm/latest");
  const Json project =
      Json::parse(place({"cat", "package.json"}).value_or(""), nullptr, /*allow_exceptions=*/false);
  for (const char* kind : {"dependencies", "devDependencies"}) {
    if (!project.is_object() || !project.contains(kind) || !project[kind].is_object()) continue;
    for (const auto& [name, version] : project[kind].items()) {
      if (name.starts_with(scope) && names.size() < kMaxSamples) names.push_back(percent_encode(name));
    }
  }
  return names;
}

}  // namespace

std::optional<Preset> npm_preset(const Place& place) {
  // Without the project's own .npmrc, which a sandbox or a stranger may have written.
  const Json shown =
      Json::parse(place({"npm", "config", "list", "--json", "--global"}).value_or(""), nullptr, false);
  if (!shown.is_object()) return std::nullopt;
  Settings settings = read_settings(place, shown);
  Preset preset{.is_trusted = place.is_trusted};
  for (const auto& [key, url] : Settings(settings)) {
    std::optional<Mirror> mirror = names_a_registry(key) ? preset.add_mirror(url) : std::nullopt;
    if (!mirror) continue;
    add_login(preset, *mirror, settings);
    preset.files[kFile] += fmt::format("{}={}\n", key, mirror->url.text());
    if (key == "registry") preset.env["npm_config_registry"] = mirror->url.text();
    for (const std::string& name : samples(place, key == "registry" ? "" : cut(key, ':').first)) {
      Url package = mirror->url;
      package.path = join_path(package.path, name);
      const std::string text = preset.probe(*mirror, package);
      preset.follow_links(*mirror, text, "\"tarball\"");
      if (!text.empty()) break;
    }
  }
  preset.env["NPM_CONFIG_GLOBALCONFIG"] = supplied_path(kFile);
  // Yarn reads the image's global file regardless, and a cafile there would hide the gateway's authority.
  preset.env["npm_config_cafile"] = supplied_path("ca.pem");
  return preset;
}

}  // namespace cubby::cli
