#include "engine/environments/health.hpp"

#include "async/alarm.hpp"
#include "base/text.hpp"

namespace cubby::engine {
namespace {

using namespace std::chrono_literals;

constexpr auto kProbePatience = 5s;
constexpr auto kDelay = 3s;
// With nothing to check, a command must last this long.
constexpr auto kFirstMoments = 250ms;
constexpr std::uint64_t kMaxEndings = 3;

// Sends a request, and returns the start of the answer.
Task<std::string> ask(Stream& stream, std::string request, std::size_t least) {
  const Alarm alarm(Clock::now() + kProbePatience, [&] { stream.close(); });
  std::string answer;
  bool is_open = co_await stream.write_all(request);
  while (is_open && answer.size() < least) is_open = co_await stream.receive(answer);
  co_return answer;
}

// PostgreSQL accepts connections while it recovers, and then says that it cannot serve them.
Task<std::string> probe_postgres(Stream& stream, std::string user, std::string database) {
  const std::string body =
      std::string("\0\3\0\0", 4) +
      store::pack_command({"user", user.substr(0, 63), "database", database.substr(0, 63), ""});
  const std::string answer =
      co_await ask(stream, std::string(3, '\0') + static_cast<char>(body.size() + 4) + body, 9);
  if (answer.starts_with('R') && answer.substr(5, 4) == std::string(4, '\0'))
    co_await stream.write_all(std::string_view("X\0\0\0\4", 5));
  const bool is_ready =
      answer.starts_with('R') || (answer.starts_with('E') && answer.find("C57P03") == std::string::npos);
  co_return is_ready ? "" : "PostgreSQL does not accept connections yet";
}

Task<std::string> probe_http(Stream& stream, std::string host, std::string path) {
  const std::string answer = co_await ask(
      stream, fmt::format("GET {} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n\r\n", path, host), 12);
  const unsigned status = answer.starts_with("HTTP/")
                              ? parse_number<unsigned>(cut(answer, ' ').second.substr(0, 3)).value_or(0)
                              : 0;
  if (status >= 200 && status < 400) co_return "";
  co_return status == 0 ? fmt::format("GET {} gets no HTTP response", path)
                        : fmt::format("GET {} gets status {}", path, status);
}

}  // namespace

Task<std::string> probe(SandboxPtr sandbox, const ServicePlan& plan, Check check) {
  if (plan.port != 0 && !sandbox->settings().services.empty()) {
    const auto machine = sandbox->machine();
    std::unique_ptr<Stream> stream;
    if (machine) stream = co_await machine->dial(plan.port);
    if (!stream) co_return nothing_listens(plan.port);
    std::string problem;
    if (plan.is_postgres) {
      const std::string user = variable_of(sandbox->settings(), "POSTGRES_USER", "postgres");
      problem = co_await probe_postgres(*stream, user, variable_of(sandbox->settings(), "POSTGRES_DB", user));
    } else if (check == Check::whole && !plan.health_path.empty()) {
      problem = co_await probe_http(*stream, plan.name, plan.health_path);
    }
    if (!problem.empty()) co_return problem;
  }
  if (check == Check::is_up || plan.health_command.empty()) co_return "";
  const sandbox::Command command{.argv = plan.health_command, .timeout = kProbePatience * 2};
  const std::string problem = co_await sandbox->probe(command);
  co_return problem.empty() ? "" : "its health command fails: " + problem;
}

std::string variable_of(const sandbox::Settings& settings, const std::string& name,
                        const std::string& fallback) {
  if (settings.env.contains(name)) return settings.env.at(name);
  return settings.image && settings.image->config.env.contains(name) ? settings.image->config.env.at(name)
                                                                     : fallback;
}

std::string nothing_listens(std::uint16_t port) {
  return fmt::format("nothing listens on port {}", port);
}

Task<> await_health(Environment& environment, Member& member, Wait wait) {
  const Check check = wait.check;
  const SandboxPtr sandbox = member.sandbox;
  if (!sandbox) co_return;
  const ServicePlan& plan = member.plan;
  const Millis timeout(plan.health_timeout_ms);
  const auto began = Clock::now();
  std::optional<std::uint64_t> first_restarts;
  for (bool is_first = true;; is_first = false) {
    environment.check_uninterrupted();
    if (wait.is_given_up()) fail(Errc::unavailable, "it is not healthy yet");
    if (!is_first && !sandbox->machine() && !sandbox->is_hibernated() && !sandbox->settings().is_serving)
      fail(Errc::unavailable, "it was stopped");
    co_await sandbox->start();
    const sandbox::Services::Status* status = sandbox->services().status(plan.name);
    const std::shared_ptr<sandbox::Job> job =
        status != nullptr && status->is_running() ? status->job : nullptr;
    if (job && job->record().id == member.healthy_job) co_return;

    std::string problem = "its command has not started";
    if (status != nullptr) {
      if (!status->problem.empty()) problem = status->problem;
      first_restarts = std::min(first_restarts.value_or(status->restarts), status->restarts);
      if (status->restarts - *first_restarts >= kMaxEndings)
        fail(Errc::unavailable, "it keeps ending: {}", problem);
    }
    const bool is_unchecked = plan.port == 0 && (check == Check::is_up || plan.health_command.empty());
    if (status == nullptr || (job && (!is_unchecked || wall_now() - job->record().started >= kFirstMoments)))
      problem = co_await probe(sandbox, plan, check);
    if (problem.empty() && job && check == Check::whole) member.healthy_job = job->record().id;
    if (problem.empty()) co_return;

    if (Clock::now() - began >= timeout)
      fail(Errc::unavailable, "it is not healthy after {}: {}", format_duration(timeout), problem);
    if (wait.on_delay && Clock::now() - began >= kDelay) std::exchange(wait.on_delay, nullptr)(problem);
    // So asking adds a twentieth to the wait, at most.
    const auto gap = std::clamp<Clock::duration>((Clock::now() - began) / 20, 3ms, 250ms);
    co_await environment.changed.wait_until(Clock::now() + gap);
  }
}

}  // namespace cubby::engine
