#include "cli/docker_login.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "wire/image_name.hpp"

namespace cubby::cli {
namespace {

// Docker's first, then those of podman, skopeo and buildah.
std::vector<std::string> config_files() {
  const std::string home = env_var("HOME").value_or("");
  std::vector<std::string> files;
  if (const auto given = env_var("REGISTRY_AUTH_FILE")) files.push_back(*given);
  files.push_back(env_var("DOCKER_CONFIG").value_or(home + "/.docker") + "/config.json");
  if (const auto runtime = env_var("XDG_RUNTIME_DIR")) files.push_back(*runtime + "/containers/auth.json");
  return files;
}

const Json* entry_for(const Json& config, const char* table, const std::string& registry) {
  if (!config.contains(table)) return nullptr;
  if (config[table].contains(registry)) return &config[table][registry];
  for (const auto& item : config[table].items()) {
    if (wire::registry_of_key(item.key()) == registry) return &item.value();
  }
  return nullptr;
}

Json ask_helper(const std::string& name, const std::string& registry) {
  const std::string program = "docker-credential-" + name;
  if (name.find('/') != std::string::npos)
    fail(Errc::invalid_argument, "{} is no helper's name", in_quotes(name));
  const bool is_default = registry == wire::kDefaultRegistry;
  const Captured answer =
      capture({program, "get"}, is_default ? fmt::format("https://index.{}/v1/", registry) : registry);
  if (answer.exit_code != 0) {
    const std::string said(trim(answer.out + answer.err));
    if (to_lower(said).find("credentials not found") == std::string::npos) {
      say(fmt::format("going on without a login, because {} failed: {}", program,
                      said.empty() ? "it may not be installed" : said.substr(0, 300)));
    }
    return {};
  }
  const Json found = Json::parse(answer.out);
  if (found.at("Username") == "<token>") return {{"identity_token", found.at("Secret")}};
  return {{"user", found.at("Username")}, {"password", found.at("Secret")}};
}

Json read_entry(const Json& entry) {
  Json login = Json::object();
  for (const auto& [from, to] : {std::pair{"username", "user"},
                                 {"password", "password"},
                                 {"identitytoken", "identity_token"},
                                 {"registrytoken", "token"}}) {
    if (const std::string value = entry.value(from, ""); !value.empty()) login[to] = value;
  }
  if (const std::string pair = entry.value("auth", ""); !pair.empty()) {
    const std::optional<std::string> decoded = base64_decode(pair);
    if (!decoded || !is_utf8(*decoded))
      fail(Errc::invalid_argument, "an `auth` in it is not USER:PASSWORD in base 64");
    login["user"] = cut(*decoded, ':').first;
    login["password"] = cut(*decoded, ':').second;
  }
  return login.empty() ? Json() : login;
}

Json login_in(const std::string& text, const std::string& registry) {
  try {
    const Json config = Json::parse(text);
    const Json* own = entry_for(config, "credHelpers", registry);
    const std::string helper = own != nullptr ? own->get<std::string>() : config.value("credsStore", "");
    if (Json login = helper.empty() ? Json() : ask_helper(helper, registry); !login.is_null()) return login;
    const Json* entry = entry_for(config, "auths", registry);
    return entry != nullptr ? read_entry(*entry) : Json();
  } catch (const Json::exception&) {
    // Its message may quote a password.
    fail(Errc::invalid_argument, "it, or the answer of its helper, is not the JSON that Docker writes");
  }
}

}  // namespace

Json find_login(const std::string& registry) {
  for (const std::string& path : config_files()) {
    const std::string text = exists(AT_FDCWD, path) ? plain_text(read_file(AT_FDCWD, path)) : "";
    if (trim(text).empty()) continue;
    if (Json login = in_context(path, [&] { return login_in(text, registry); }); !login.is_null())
      return login;
  }
  return {};
}

}  // namespace cubby::cli
