#include "cli/presets/preset.hpp"

#include <sys/socket.h>

#include <array>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/home.hpp"
#include "base/inet.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/presets/formats.hpp"
#include "cli/remote.hpp"

namespace cubby::cli {
namespace {

constexpr std::size_t kMaxPage = 256_KiB;
constexpr std::size_t kMaxHosts = 64;
constexpr int kMaxRedirects = 5;

std::optional<Url> url_in(std::string_view text) {
  try {
    return Url::parse(text);
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool is_private(const std::string& host) {
  return trim(capture({sibling_program("cubbyd"), "--reach", host}).out) == "private";
}

bool is_local(const std::string& host) {
  return host == "localhost" || host == kLoopback.text();
}

// The start of the response, head and all.
std::string fetch(std::string_view method, const Url& url, const std::string& authorization,
                  bool only_public) {
  const Fd socket = connect_to_server(url, only_public);
  const std::string request = fmt::format(
      "{} {} HTTP/1.1\r\nHost: {}\r\nUser-Agent: cubby\r\nAccept: text/html, application/json, */*\r\n{}"
      "Connection: close\r\n\r\n",
      method, url.path, url.authority(),
      authorization.empty() ? "" : "Authorization: " + authorization + "\r\n");
  ::send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL);
  std::string response;
  std::array<char, 16_KiB> buffer{};
  while (response.size() < kMaxPage && wait_readable(socket.get(), std::chrono::seconds(10))) {
    const ssize_t count = ::recv(socket.get(), buffer.data(), buffer.size(), 0);
    if (count <= 0) break;
    response.append(buffer.data(), static_cast<std::size_t>(count));
  }
  return response;
}

std::optional<Url> redirect_in(std::string_view head, const Url& from) {
  for (const std::string_view line : split(head, '\n')) {
    const auto [name, value] = cut(line, ':');
    if (to_lower(name) != "location") continue;
    const std::string_view target = trim(value);
    if (!target.starts_with('/')) return url_in(target);
    return url_in(fmt::format("{}:{}{}", from.is_secure ? "https" : "http",
                              target.starts_with("//") ? "" : "//" + from.authority(), target));
  }
  return std::nullopt;
}

std::optional<std::string> on_this_machine(const std::vector<std::string>& argv) {
  Captured result = capture(argv);
  return result.exit_code == 0 ? std::optional(std::move(result.out)) : std::nullopt;
}

Place in_image(const std::string& image) {
  const auto run = [image](const std::vector<std::string>& argv) {
    const Json job = call("POST", "/v1/run",
                          {{"command", argv},
                           {"entrypoint", Json::array()},
                           {"user", "root"},
                           {"timeout_ms", 60'000},
                           {"sandbox", {{"image", image}}}});
    return job.at("exit_code") == 0 ? std::optional(exact_bytes(job, "stdout")) : std::nullopt;
  };
  return {.run = run, .is_trusted = image == "host"};
}

}  // namespace

std::string supplied_path(std::string_view file) {
  return fmt::format("{}/{}", home::kNetworkFiles, file);
}

std::optional<Mirror> Preset::add_mirror(std::string_view url, std::string_view netrc) {
  const std::optional<Url> parsed = url_in(url);
  if (!parsed) return std::nullopt;
  if (parsed->path.find('?') != std::string::npos) {
    fail(Errc::unsupported, "the URL of the mirror {} has a query, which the sandbox would see",
         parsed->host);
  }
  Mirror mirror{.url = *parsed, .is_private = is_private(parsed->host)};
  if (mirror.is_private && !is_trusted) {
    say(fmt::format("the image names the private host {0}; `--allow-private {0}` allows it",
                    parsed->authority()));
    return std::nullopt;
  }
  std::string credentials = std::exchange(mirror.url.credentials, {});
  if (credentials.empty()) credentials = find_in_netrc(netrc, mirror.url);
  allow(mirror, mirror.url);
  if (!credentials.empty()) {
    // For the whole host too, as pip has it: the files are seldom beneath the index.
    Url whole = mirror.url;
    whole.path = "/";
    logins[mirror.url.text()] = mirror.authorization = "Basic " + base64_encode(credentials);
    logins.emplace(whole.text(), mirror.authorization);
  }
  return mirror;
}

void Preset::allow(const Mirror& mirror, const Url& url) {
  if (mirror.is_private || !is_local(url.host)) hosts[{url.host, url.port}] |= mirror.is_private;
}

std::string Preset::probe(const Mirror& mirror, const Url& url, std::string_view method) {
  std::optional<Url> next = url;
  for (int step = 0; next && step <= kMaxRedirects && hosts.size() < kMaxHosts; ++step) {
    if (!mirror.is_private && (is_local(next->host) || (!is_trusted && is_private(next->host)))) break;
    allow(mirror, *next);
    const bool is_own = std::tie(next->is_secure, next->host, next->port) ==
                        std::tie(mirror.url.is_secure, mirror.url.host, mirror.url.port);
    // A name may lead elsewhere each time that it is looked up.
    const std::string response =
        fetch(method, *next, is_own ? mirror.authorization : "", /*only_public=*/!is_trusted);
    const std::size_t end = std::min(response.find("\r\n\r\n"), response.size());
    const std::string_view status = cut(response, ' ').second.substr(0, 3);
    if (status.starts_with('2')) return response.substr(end);
    if (status.empty() || (status.starts_with('5') && status != "501")) {
      say(fmt::format("{} did not answer, so a host that it downloads from may be missing",
                      next->authority()));
    }
    next = status.starts_with('3') ? redirect_in(std::string_view(response).substr(0, end), *next)
                                   : std::nullopt;
  }
  return "";
}

void Preset::follow_links(const Mirror& mirror, std::string_view text, std::string_view marker) {
  bool is_first = true;
  for (const std::string_view link : quoted_after(text, marker)) {
    const std::optional<Url> url = url_in(link);
    if (!url || hosts.size() >= kMaxHosts) continue;
    allow(mirror, *url);
    if (std::exchange(is_first, false)) probe(mirror, *url, "HEAD");
  }
}

Json expand_preset(const std::string& name, const std::vector<std::string>& images) {
  static const std::map<std::string, std::optional<Preset> (*)(const Place&)> finders{
      {"apt", apt_preset}, {"npm", npm_preset}, {"pip", pip_preset}};
  if (!finders.contains(name)) {
    fail(Errc::invalid_argument, "there is no preset {}; there are @pip, @npm and @apt",
         in_quotes("@" + name));
  }
  std::vector<Place> places;
  std::ranges::transform(images, std::back_inserter(places), in_image);
  std::optional<Preset> preset;
  if (name == "apt" && images != std::vector<std::string>{"host"})
    preset = apt_preset_for(places, {on_this_machine});
  if (!preset) preset = finders.at(name)({on_this_machine});
  for (auto place = places.begin(); !preset && place != places.end(); ++place)
    preset = finders.at(name)(*place);
  if (!preset) fail(Errc::not_found, "@{0} finds no host: neither this machine nor the image has {0}", name);
  if (preset->hosts.empty())
    fail(Errc::not_found, "@{0} finds no host: {0} has no source on the network", name);

  Json request{{"env", preset->env}, {"logins", preset->logins}};
  for (const auto& [file, contents] : preset->files) request["files"][file] = bytes(contents);
  for (const auto& [place, may_be_private] : preset->hosts) {
    const std::string rule = host_and_port(place.first, place.second);
    if (is_local(place.first)) {
      request["routes"].push_back(fmt::format("{0}={0}", rule));
    } else {
      request[may_be_private ? "allow_private" : "allow"].push_back(rule);
    }
  }
  return request;
}

}  // namespace cubby::cli
