#include "daemon/connector.hpp"

#include <unistd.h>

#include <csignal>

#include "api/native/views.hpp"
#include "async/alarm.hpp"
#include "base/process.hpp"
#include "crypto/tls.hpp"
#include "gateway/dialer.hpp"

namespace cubby::daemon {
namespace {

// The client may be gone while the server has nothing to say. What it sent last gets a moment to go out.
Task<> cut_on_hang_up(Stream& client, gateway::Dialer& dialer, std::optional<Alarm>& alarm) {
  co_await client.hung_up();
  alarm.emplace(Clock::now() + std::chrono::seconds(2), [&] {
    dialer.cut();
    client.close();
  });
}

Task<> reach(gateway::Dialer& dialer, Url url, gateway::Reach limit) {
  const gateway::Destination destination{.host = url.host, .port = url.port};
  // A proxy for port 80 would want each request rewritten.
  Task<> dialing =
      url.port == 80 ? dialer.dial_directly(destination, limit) : dialer.dial(destination, limit);
  co_await std::move(dialing);

  if (!url.is_secure) co_return;
  const crypto::TlsClient tls(crypto::given_certificates());
  co_await tls.connect(dialer.stream(), url.host);
}

Task<> join_streams(Url url, gateway::Reach limit) {
  Stream client(duplicate(STDIN_FILENO));
  gateway::Resolver resolver;
  const gateway::Proxies proxies(env_var);
  gateway::Dialer dialer(resolver, proxies);
  std::optional<Alarm> alarm;
  TaskGroup tasks;
  tasks.spawn("watching the client", cut_on_hang_up(client, dialer, alarm));
  std::string problem;
  try {
    co_await reach(dialer, url, limit);
    Traffic traffic;
    co_await tunnel(client, dialer.stream(), traffic);
  } catch (const Error& error) {
    problem =
        api::error_view(Errc::unavailable, fmt::format("cannot reach {}: {}", url.authority(), error.what()));
  }
  if (!problem.empty()) {
    problem.insert(0, fmt::format("HTTP/1.1 502 Bad Gateway\r\nContent-Length: {}\r\n\r\n", problem.size()));
    co_await client.write_all(problem);
  }
  client.close();
  co_await tasks.join();
}

Task<> look_up(std::string host, bool& is_private) {
  gateway::Resolver resolver;
  const bool is_cancelled = false;
  const gateway::Resolver::Answer answer = co_await resolver.resolve(std::move(host), is_cancelled);
  for (const auto& [address, reach] : answer.addresses) is_private |= reach == gateway::Reach::internal;
}

}  // namespace

std::string describe_reach(const std::string& host) {
  bool is_private = false;
  run_to_completion(look_up(parse_host(host), is_private));
  return is_private ? "private" : "public";
}

void connect_stdin_to(const std::string& url, bool only_public) {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  run_to_completion(
      join_streams(Url::parse(url), only_public ? gateway::Reach::world : gateway::Reach::internal));
}

}  // namespace cubby::daemon
