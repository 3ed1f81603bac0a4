// @pip, @npm and @apt. Each asks a package manager where it gets its packages, so no registry is named here.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "base/host.hpp"
#include "cli/output.hpp"

namespace cubby::cli {

// Where a package manager is.
struct Place {
  // Runs a program there, and gives its output. Nothing if it fails.
  std::function<std::optional<std::string>(const std::vector<std::string>&)> run;
  // A stranger may have made an image, so what it says leads to no private host and to none of our variables.
  bool is_trusted = true;

  std::optional<std::string> operator()(const std::vector<std::string>& argv) const { return run(argv); }
};

struct Mirror {
  Url url;                    // with no credentials
  std::string authorization;  // the value of that header, if it needs one
  bool is_private = false;    // so the hosts that it points to may be private too
};

struct Preset {
  // Takes the credentials out of the URL, or else from a text in the form of .netrc. Nothing if it is not
  // HTTP.
  std::optional<Mirror> add_mirror(std::string_view url, std::string_view netrc = "");
  // Fetches a URL as a mirror's client would, and allows each host on the way. Empty unless it ends in
  // success.
  std::string probe(const Mirror& mirror, const Url& url, std::string_view method = "GET");
  // The same for the absolute URLs in `text` that follow `marker`. It fetches only the first.
  void follow_links(const Mirror& mirror, std::string_view text, std::string_view marker);

  void allow(const Mirror& mirror, const Url& url);

  bool is_trusted = true;                                       // as its place is
  std::map<std::pair<std::string, std::uint16_t>, bool> hosts;  // whether each may be private
  std::map<std::string, std::string> logins;                    // by the URL beneath which they hold
  std::map<std::string, std::string> env;
  std::map<std::string, std::string> files;
};

// Where one of a preset's files is in the sandbox.
std::string supplied_path(std::string_view file);

// Nothing if that place has no such package manager.
std::optional<Preset> pip_preset(const Place& place);
std::optional<Preset> npm_preset(const Place& place);
std::optional<Preset> apt_preset(const Place& place);
// For images that have sources of their own. Nothing if none has apt.
std::optional<Preset> apt_preset_for(const std::vector<Place>& images, const Place& caller);

// As the API takes it, for a sandbox on one of these images. `name` has no @.
Json expand_preset(const std::string& name, const std::vector<std::string>& images);

}  // namespace cubby::cli
