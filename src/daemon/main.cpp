// cubbyd: one for each CUBBY_HOME.
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/home.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "base/version.hpp"
#include "daemon/connector.hpp"
#include "daemon/daemon.hpp"
#include "daemon/logging.hpp"
#include "daemon/startup.hpp"

namespace cubby::daemon {
namespace {

constexpr std::string_view kUsage =
    R"(Usage: cubbyd [OPTION...] | --connect[-public] URL | --reach HOST | --version

Serves the data directory CUBBY_HOME until it gets SIGTERM or `cubby daemon stop`.
`cubby` starts it when it is needed, so only a service manager has to.

  --background         once ready, close stdout and write only to CUBBY_HOME/daemon.log
  --own-cgroup         the present cgroup is this daemon's to divide; do not ask systemd for a scope
  --listen ADDR:PORT   serve the API there too, to clients that have a key
  --tls-cert FILE      with this certificate chain
  --tls-key FILE       and this key

For `cubby`, --connect joins stdin, a socket, to that server, and --connect-public only to a public address of it.
--reach says whether that host is private.
)";

// Whoever started us learns that we are ready, or have failed, when these close.
void leave_the_terminal(int home) {
  const Fd log = open_at(home, home::kLog, O_WRONLY | O_APPEND | O_CREAT, 0600);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) check(::dup2(log.get(), fd), "redirect output");
}

int run(std::vector<std::string> arguments) {
  const auto take = [&](std::string_view flag) { return std::erase(arguments, flag) > 0; };
  if (const bool wants_version = take("--version"); wants_version || take("--help") || take("-h")) {
    write_all(STDOUT_FILENO, wants_version ? fmt::format("cubbyd {}\n", version()) : std::string(kUsage),
              "stdout");
    return 0;
  }
  const auto take_value = [&](std::string_view option) -> std::string {
    const auto at = std::ranges::find(arguments, option);
    if (arguments.end() - at < 2) return "";
    std::string value = at[1];
    arguments.erase(at, at + 2);
    return value;
  };
  for (const bool only_public : {false, true}) {
    const std::string url = take_value(only_public ? "--connect-public" : "--connect");
    if (url.empty()) continue;
    connect_stdin_to(url, only_public);
    return 0;
  }
  if (const std::string host = take_value("--reach"); !host.empty()) {
    write_all(STDOUT_FILENO, describe_reach(host) + "\n", "stdout");
    return 0;
  }
  std::vector<std::string> again = arguments;
  const std::string listen = take_value("--listen");
  const Listening given{.tls_cert = take_value("--tls-cert"), .tls_key = take_value("--tls-key")};
  given.check();
  const bool background = take("--background");
  const bool owns_cgroup = take("--own-cgroup");
  if (!arguments.empty()) {
    write_all(STDERR_FILENO,
              fmt::format("cubbyd: unknown argument {}\n\n{}", in_quotes(arguments[0]), kUsage), "stderr");
    return 2;
  }
  if (!owns_cgroup) {
    again.insert(again.begin(), {read_link(AT_FDCWD, "/proc/self/exe"), "--own-cgroup"});
    restart_in_systemd_scope(again);
  }

  const Fd home = home::open_or_create(home::path());
  const std::string path = real_path(home::path());
  // Never closed: `cubby daemon stop` takes its release to mean that the process is gone.
  lock_home(home.get(), path).release();
  Config config = load_config(path);
  if (!listen.empty()) config.api.address = Endpoint::parse(listen);
  if (!given.tls_cert.empty()) {
    config.api.tls_cert = real_path(given.tls_cert);
    config.api.tls_key = real_path(given.tls_key);
  }
  // It is read later, from another directory.
  if (const auto file = env_var("SSL_CERT_FILE"); file && exists(AT_FDCWD, *file)) {
    ::setenv("SSL_CERT_FILE", real_path(*file).c_str(), 1);
  }
  normalize_process();
  start_logging(path, /*to_stderr=*/!background);
  serve(path, config, [&] {
    if (background) leave_the_terminal(home.get());
  });
  return 0;
}

}  // namespace
}  // namespace cubby::daemon

int main(int argc, char** argv) {
  using namespace cubby;
  try {
    ensure_standard_fds();
    close_other_fds();
    return daemon::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    const std::string line = fmt::format("cubbyd: {}\n", error.what());
    std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
    return 1;
  }
}
