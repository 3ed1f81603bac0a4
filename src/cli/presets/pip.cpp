#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "cli/presets/formats.hpp"
#include "cli/presets/preset.hpp"

namespace cubby::cli {
namespace {

using Words = std::vector<std::string>;

Words with(Words first, const Words& more) {
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

// Its help says what it would use.
std::string default_index(const Place& place, const Words& pip) {
  const std::string help =
      place(with(with({"env", "COLUMNS=1000"}, pip), {"install", "--help"})).value_or("");
  const std::size_t at = help.find("(default http", help.find("--index-url"));
  return at == std::string::npos
             ? ""
             : std::string(cut(cut(std::string_view(help).substr(at), ' ').second, ')').first);
}

// Where a project's page points. Any index that mirrors the public one has pip itself.
void find_download_hosts(Preset& preset, const Mirror& index) {
  const auto page = [&](std::string_view project) {
    Url url = index.url;
    url.path = join_path(url.path, project);
    if (!url.path.ends_with('/')) url.path += '/';
    return preset.probe(index, url);
  };
  std::string text = page("pip");
  if (text.empty()) {
    const std::string listing = page("");
    const std::vector<std::string_view> projects = quoted_after(listing, "href");
    if (!projects.empty() && words(projects[0]).size() == 1) text = page(base_name(projects[0]));
  }
  preset.follow_links(index, text, "href");
}

}  // namespace

std::optional<Preset> pip_preset(const Place& place) {
  Words pip;
  std::optional<std::string> listing;
  for (const Words& candidate : {Words{"pip"}, Words{"pip3"}, Words{"python3", "-I", "-m", "pip"}}) {
    if (!listing) listing = place(with(pip = candidate, {"config", "list"}));
  }
  if (!listing) return std::nullopt;
  std::map<std::string, std::string> settings = read_pip_settings(*listing);
  const std::string netrc =
      place({"cat", env_var("NETRC").value_or(env_var("HOME").value_or("") + "/.netrc")}).value_or("");

  Preset preset{.is_trusted = place.is_trusted};
  const auto take = [&](const std::string& urls, const char* variable, bool is_index) {
    Words kept;
    for (const std::string_view url : words(urls)) {
      const std::optional<Mirror> mirror = preset.add_mirror(url, netrc);
      if (!mirror) continue;
      kept.push_back(mirror->url.text());
      if (is_index) find_download_hosts(preset, *mirror);
      if (!is_index) preset.follow_links(*mirror, preset.probe(*mirror, mirror->url), "href");
    }
    if (!kept.empty()) preset.env[variable] = join(kept, " ");
  };
  const std::set<std::string> yes{"1", "true", "yes", "on"};
  if (yes.contains(to_lower(settings["no-index"]))) {
    preset.env.emplace("PIP_NO_INDEX", "1");
  } else {
    take(settings["index-url"].empty() ? default_index(place, pip) : settings["index-url"], "PIP_INDEX_URL",
         true);
    take(settings["extra-index-url"], "PIP_EXTRA_INDEX_URL", true);
  }
  take(settings["find-links"], "PIP_FIND_LINKS", false);
  if (!settings["trusted-host"].empty()) preset.env["PIP_TRUSTED_HOST"] = settings["trusted-host"];
  return preset;
}

}  // namespace cubby::cli
