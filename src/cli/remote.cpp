#include "cli/remote.hpp"

#include <sys/socket.h>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/socket.hpp"
#include "base/text.hpp"
#include "base/version.hpp"

namespace cubby::cli {

const std::optional<Url>& remote_daemon() {
  static const std::optional<Url> url = []() -> std::optional<Url> {
    const auto given = env_var("CUBBY_URL");
    if (!given) return std::nullopt;
    Url parsed = in_context("CUBBY_URL", [&] { return Url::parse(*given); });
    if (!parsed.credentials.empty() || parsed.path.find('?') != std::string::npos) {
      fail(Errc::invalid_argument, "CUBBY_URL can have no user and no query; the key goes in CUBBY_API_KEY");
    }
    if (parsed.path.ends_with('/')) parsed.path.pop_back();
    return parsed;
  }();
  return url;
}

Fd connect_to_server(const Url& url, bool only_public) {
  auto [ours, theirs] = make_socket_pair(SOCK_STREAM);
  const Url server{.is_secure = url.is_secure, .host = url.host, .port = url.port};
  // In a session of its own, so that Ctrl-C reaches the job and not the way to it.
  spawn({sibling_program("cubbyd"), only_public ? "--connect-public" : "--connect", server.text()},
        {.fds = {theirs.get(), -1, -1}, .detach = true});
  return std::move(ours);
}

std::string request_start(std::string_view method, std::string_view target) {
  const std::optional<Url>& remote = remote_daemon();
  std::string start =
      fmt::format("{} {}{} HTTP/1.1\r\nHost: {}\r\nCubby-Version: {}\r\n", method, remote ? remote->path : "",
                  target, remote ? remote->authority() : "cubby", version());
  if (const auto key = remote ? env_var("CUBBY_API_KEY") : std::nullopt) {
    start += fmt::format("Authorization: Bearer {}\r\n", printable(trim(*key)));
  }
  return start;
}

}  // namespace cubby::cli
