#include <algorithm>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/text.hpp"
#include "cli/presets/formats.hpp"
#include "cli/presets/preset.hpp"

namespace cubby::cli {
namespace {

constexpr const char* kConfig = "apt-config";

// Without subordinate ids there is no other user to download as.
std::string common_settings() {
  return fmt::format("Acquire::https::CaInfo \"{}\";\nAPT::Sandbox::User \"root\";\n",
                     supplied_path("ca.pem"));
}

std::string release_of(const Place& place) {
  const std::string text = place({"cat", "/etc/os-release"}).value_or("");
  std::set<std::string> facts;
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with("ID=") || line.starts_with("VERSION_CODENAME=")) facts.emplace(line);
  }
  return join({facts.begin(), facts.end()}, " ");
}

class Apt {
 public:
  explicit Apt(const Place& place, bool probes = true)
      : place_(place), probes_(probes), preset_{.is_trusted = place.is_trusted} {
    for (const std::string& path : files_of("netrc", "netrcparts", {".conf"})) netrc_ += read(path) + "\n";
  }

  Preset preset() && {
    std::string sources;
    for (const std::string& path : files_of("sourcelist", "sourceparts", {".list", ".sources"})) {
      const std::string text = read(path);
      for (AptSource& source : path.ends_with(".sources") ? read_apt_sources(text) : read_apt_list(text)) {
        if (!take_uris(source)) continue;
        take_keys(source);
        for (const auto& [field, value] : source) sources += fmt::format("{}: {}\n", field, value);
        sources += "\n";
      }
    }
    preset_.files["apt-all.sources"] = sources;
    preset_.files[kConfig] =
        fmt::format("Dir::Etc::SourceList \"{}\";\n{}", supplied_path("apt-all.sources"), common_settings());
    preset_.env["APT_CONFIG"] = supplied_path(kConfig);
    return std::move(preset_);
  }

 private:
  std::string read(const std::string& path) const { return place_({"cat", "--", path}).value_or(""); }

  std::string setting(const std::string& name) const {
    const std::string line = place_({"apt-config", "shell", "V", "Dir::Etc::" + name}).value_or("");
    return std::string(cut(cut(line, '\'').second, '\'').first);
  }

  std::vector<std::string> files_of(const std::string& file, const std::string& directory,
                                    const std::vector<std::string_view>& endings) const {
    std::vector<std::string> paths{setting(file + "/f")};
    const std::string parts = setting(directory + "/d");
    const std::string listing = place_({"ls", "--", parts}).value_or("");
    for (const std::string_view name : split(listing, '\n')) {
      const auto ends_it = [&](std::string_view ending) { return name.ends_with(ending); };
      if (std::ranges::any_of(endings, ends_it)) paths.push_back(join_path(parts, name));
    }
    return paths;
  }

  // False if none of them is on the network.
  bool take_uris(AptSource& source) {
    std::vector<std::string> kept;
    const std::string uris = source["uris"];
    for (const std::string_view given : words(uris)) {
      std::string uri(given);
      if (uri.starts_with("mirror+file:")) {
        const std::string list = read(normal_path(cut(uri, ':').second));
        const std::vector<std::string_view> mirrors = words(list);
        const auto first =
            std::ranges::find_if(mirrors, [](std::string_view word) { return word.starts_with("http"); });
        uri = first == mirrors.end() ? "" : *first;
      }
      const std::optional<Mirror> mirror = preset_.add_mirror(uri, netrc_);
      const std::vector<std::string_view> suites = words(source["suites"]);
      if (!mirror || suites.empty()) continue;
      kept.push_back(mirror->url.text());
      Url release = mirror->url;
      release.path =
          join_path(release.path,
                    suites[0].ends_with('/') ? "InRelease" : fmt::format("dists/{}/InRelease", suites[0]));
      if (probes_ && probed_.insert(release.authority()).second) preset_.probe(*mirror, release, "HEAD");
    }
    source["uris"] = join(kept, " ");
    return !kept.empty();
  }

  // The image has none of this machine's keyrings from /etc.
  void take_keys(AptSource& source) {
    std::string given = source["signed-by"];
    if (given.find("BEGIN PGP") != std::string::npos) return;
    std::ranges::replace(given, ',', ' ');
    const std::vector<std::string_view> named = words(given);
    std::vector<std::string> entries(named.begin(), named.end());
    if (std::ranges::none_of(entries, [](const std::string& entry) { return entry.starts_with('/'); })) {
      std::ranges::move(files_of("trusted", "trustedparts", {".gpg", ".asc"}), std::back_inserter(entries));
    }
    for (std::string& entry : entries) {
      if (!entry.starts_with('/')) continue;  // a fingerprint
      const auto [copy, is_new] = copies_.try_emplace(entry);
      if (const std::string key = is_new ? read(entry) : ""; !key.empty()) {
        const std::string name =
            fmt::format("apt-key-{}.{}", copies_.size(), entry.ends_with(".asc") ? "asc" : "gpg");
        preset_.files[name] = key;
        copy->second = supplied_path(name);
      }
      entry = copy->second;
    }
    std::erase(entries, "");
    source["signed-by"] = join(entries, " ");
    if (entries.empty()) source.erase("signed-by");
  }

  const Place& place_;
  bool probes_;
  std::string netrc_;
  Preset preset_;
  std::map<std::string, std::string> copies_;  // of keyrings, by their paths here
  std::set<std::string> probed_;
};

}  // namespace

std::optional<Preset> apt_preset(const Place& place) {
  if (!place({"apt-config", "--version"})) return std::nullopt;
  return Apt(place).preset();
}

// The caller's sources serve only its own release. Where they do, and are on other hosts, they are a mirror
// and take the place of the image's.
std::optional<Preset> apt_preset_for(const std::vector<Place>& images, const Place& caller) {
  const std::string own_release = release_of(caller);
  std::vector<Place> with_apt;
  std::ranges::copy_if(images, std::back_inserter(with_apt),
                       [](const Place& image) { return image({"apt-config", "--version"}).has_value(); });
  if (with_apt.empty()) return std::nullopt;
  std::optional<Preset> own;
  if (std::ranges::all_of(with_apt, [&](const Place& image) { return release_of(image) == own_release; }))
    own = apt_preset(caller);

  Preset preset;
  for (const Place& image : with_apt) {
    Preset found = Apt(image, /*probes=*/!own || own->hosts.empty()).preset();
    preset.hosts.merge(found.hosts);
    preset.logins.merge(found.logins);
  }
  if (own && !own->hosts.empty()) {
    const auto is_shared = [&](const auto& host) { return own->hosts.contains(host.first); };
    if (std::ranges::none_of(preset.hosts, is_shared)) {
      say("@apt: this machine's sources replace the image's, and any that the sandbox adds");
      own->files[kConfig] += "Dir::Etc::SourceParts \"/dev/null\";\n";
      return own;
    }
    own->hosts.merge(preset.hosts);
    own->logins.merge(preset.logins);
    own->files[kConfig] = common_settings();
    return own;
  }
  preset.files[kConfig] = common_settings();
  preset.env["APT_CONFIG"] = supplied_path(kConfig);
  return preset;
}

}  // namespace cubby::cli
