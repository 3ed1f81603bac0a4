#include "engine/environments/diagnosis.hpp"

#include "base/text.hpp"
#include "blueprint/spelling.hpp"
#include "engine/environments/health.hpp"
#include "engine/environments/logs.hpp"
#include "engine/environments/mock_service.hpp"

namespace cubby::engine {
namespace {

using namespace std::chrono_literals;
using Findings = std::vector<Finding>;

constexpr std::size_t kMaxOfAKind = 10;
// A run that has lasted this long has ended a crash loop, and has had time to listen.
constexpr auto kSteady = 10s;

// From the sandbox's own /proc/net/tcp, where a row has "N: ADDRESS:PORT ADDRESS:PORT STATE" in hexadecimal.
Task<std::string> describe_listeners(SandboxPtr sandbox) {
  if (!sandbox || !sandbox->is_running() || sandbox->is_frozen())
    co_return "it is not awake, so its ports cannot be listed";
  std::set<std::uint16_t> ports;
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    try {
      sandbox::FileRequest request{.path = path};
      const auto operation = co_await sandbox->start_file_operation(std::move(request));
      const std::string table = co_await operation->read_all(4_MiB);
      for (const std::string_view row : split(table, '\n')) {
        const std::vector<std::string_view> cells = words(row);
        if (cells.size() < 4 || cells[3] != "0A") continue;
        const auto [address, port] = cut(cells[1], ':');
        // The name server and the relay are Cubby's own.
        const bool is_ours =
            (port == "0035" || port == "0004") && address.find_first_not_of('0') != std::string_view::npos;
        if (!is_ours) ports.insert(parse_number<std::uint16_t>(port, 16).value_or(0));
      }
    } catch (const Error&) {
      continue;  // as on a kernel without IPv6
    }
  }
  std::vector<std::string> texts;
  texts.reserve(ports.size());
  for (const std::uint16_t port : ports) texts.push_back(std::to_string(port));
  co_return texts.empty() ? "it listens on no port" : "it listens on " + join(texts, ", ").substr(0, 500);
}

Task<> examine_runs(const Member& member, Findings& findings) {
  const SandboxPtr sandbox = member.sandbox;
  const std::string& name = member.plan.name;
  std::vector<store::JobRecord> ended = co_await runs_of(member);
  const bool is_steady = !ended.empty() && ended.back().status == store::JobStatus::running &&
                         wall_now() - ended.back().started > kSteady;
  std::erase_if(ended, [](const store::JobRecord& run) {
    return run.service.empty() || run.status == store::JobStatus::running ||
           run.status == store::JobStatus::interrupted;
  });
  std::vector<std::string> output;
  if (!ended.empty()) {
    const std::shared_ptr<sandbox::Job> last = co_await sandbox->journal().find(ended.back().id);
    output = co_await last_lines(sandbox, last);
  }

  const auto killed_runs =
      std::ranges::count(ended, store::JobStatus::out_of_memory, &store::JobRecord::status);
  const std::uint64_t kills =
      std::max(static_cast<std::uint64_t>(killed_runs), sandbox->out_of_memory_kills());
  const sandbox::Services::Status* status = sandbox->services().status(name);
  if (kills > 0) {
    const std::string limit = format_size(sandbox->limits().memory.value_or(0));
    output.insert(output.begin(), fmt::format("the kernel has killed a process for lack of memory {}",
                                              count_of(kills, "time")));
    findings.push_back({name, "out_of_memory", "it ran out of memory, at its limit of " + limit, output,
                        fmt::format("Give {} more than `memory: {}`, or make it use less.", name, limit)});
  } else if (status != nullptr && status->restarts >= 2 && !status->problem.empty() && !is_steady) {
    findings.push_back(
        {name, "crash_loop",
         fmt::format("its command has ended {}: {}", count_of(status->restarts, "time"), status->problem),
         output,
         fmt::format("Mend what its output shows, or its `command`. `cubby env exec {} -- COMMAND` runs a "
                     "command in there.",
                     fmt::format("{} {}", cut(sandbox->record().name, '/').first, name))});
  }
}

Task<> examine_port(const Member& member, Findings& findings) {
  const SandboxPtr sandbox = member.sandbox;
  const ServicePlan& plan = member.plan;
  const sandbox::Services::Status* status = sandbox->services().status(plan.name);
  if (plan.port == 0 || status == nullptr || !status->is_running() || !sandbox->is_running() ||
      sandbox->is_frozen())
    co_return;
  const bool answers = co_await sandbox->answers(plan.port);
  if (answers) co_return;
  std::vector<std::string> evidence;
  evidence.push_back(co_await describe_listeners(sandbox));
  const std::shared_ptr<sandbox::Job> job = co_await sandbox->last_job_of(plan.name);
  if (job) {
    const std::vector<std::string> output = co_await last_lines(sandbox, job);
    evidence.insert(evidence.end(), output.begin(), output.end());
  }
  findings.push_back({plan.name, "port_not_listening", "its command runs, but " + nothing_listens(plan.port),
                      evidence,
                      fmt::format("Set its `port` to the one that it listens on, or have it listen on {}. If "
                                  "it is only slow, raise `health.timeout`.",
                                  plan.port)});
}

Task<> examine_health(const Member& member, Findings& findings) {
  const SandboxPtr sandbox = member.sandbox;
  if (!sandbox->is_running() || sandbox->is_frozen() || !member.is_prepared) co_return;
  const std::string problem = co_await probe(sandbox, member.plan, Check::whole);
  if (problem.empty()) co_return;
  findings.push_back({member.plan.name,
                      "unhealthy",
                      "its check fails",
                      {problem},
                      "See its log for why, or mend its `health`."});
}

Finding describe_refusal(const Environment& environment, const Member& member,
                         const gateway::Record& record) {
  const std::string& name = member.plan.name;
  const std::string& host = record.destination.host;
  std::vector<std::string> evidence{fmt::format("{}: {} was refused: {}",
                                                format_time(WallTime(Millis(record.time_ms))),
                                                record.destination.text(), record.reason)};
  for (const auto& [variable, value] : member.sandbox->settings().env) {
    if (to_lower(value).find(host) != std::string::npos)
      evidence.push_back(fmt::format("its variable {} has that name", printable(variable)));
  }
  const std::vector<std::string> services = environment.peers_of(member).names;
  const std::string meant = blueprint::likely_meant(host, services);
  if (meant.empty() && host.find_first_of(".:") != std::string::npos) {
    return {name, "refused_host",
            fmt::format("it tried to reach {}, which is not allowed", record.destination.text()), evidence,
            fmt::format("Add {} to its `allow`, or to the `hosts` of a mock that is to stand in for it.",
                        record.destination.text())};
  }
  return {name, "misspelt_service",
          fmt::format("it looked for {}, and there is no such service", in_quotes(host)), evidence,
          meant.empty() ? fmt::format("Use one of these names: {}.", join(services, ", "))
                        : fmt::format("Write '{}' instead.", meant)};
}

Task<> examine_traffic(Environment& environment, const Member& member, Findings& findings) {
  // A later success shows that the trouble has passed.
  std::map<std::string, gateway::Record> troubles;
  for (const gateway::Record& record : member.sandbox->network().log()) {
    troubles[record.destination.text()] = record;
    if (record.verdict != gateway::Record::Verdict::allowed) continue;
    troubles.erase(record.destination.text());
    troubles.erase(record.destination.host);
  }
  std::size_t count = 0;
  for (const auto& [target, record] : troubles) {
    if (++count > kMaxOfAKind || !member.sandbox) break;
    if (record.verdict == gateway::Record::Verdict::denied)
      findings.push_back(describe_refusal(environment, member, record));
    const Member* peer = environment.find(record.destination.host);
    if (peer == nullptr || !record.reason.starts_with(nothing_listens(record.destination.port))) continue;
    const std::string listeners = co_await describe_listeners(peer->sandbox);
    findings.push_back({member.plan.name,
                        "port_not_listening",
                        fmt::format("it called {}, and {}", target, record.reason),
                        {peer->plan.name + ": " + listeners},
                        fmt::format("Have it call a port on which {} listens.", peer->plan.name)});
  }
}

void examine_mock(const Member& member, Findings& findings) {
  std::map<std::string, const MockService::Logged*> latest;
  for (const MockService::Logged& request : member.mock->log()) {
    // That an object is gone, or there already, is the API at work.
    const bool is_rejection = request.status >= 400 && !request.is_overridden && !request.remark.empty() &&
                              !request.remark.starts_with("there is ");
    if (is_rejection && (latest.size() < kMaxOfAKind || latest.contains(request.remark)))
      latest[request.remark] = &request;
  }
  for (const auto& [remark, request] : latest) {
    findings.push_back({member.plan.name,
                        "mock_rejected",
                        fmt::format("it rejected {} from {}: {}", request->request, request->caller, remark),
                        {fmt::format("{}: {}", format_time(request->time), request->text())},
                        "Make the request suit the OpenAPI document, or give the mock an override for it."});
  }
}

}  // namespace

Task<Findings> diagnose(EnvironmentPtr environment) {
  Findings findings = environment->plan.failure;
  if (!findings.empty()) co_return findings;
  for (const Member& member : environment->members) {
    const std::size_t before = findings.size();
    if (member.mock) examine_mock(member, findings);
    if (member.sandbox) co_await examine_runs(member, findings);
    if (member.sandbox && findings.size() == before) co_await examine_port(member, findings);
    if (member.sandbox && findings.size() == before) co_await examine_health(member, findings);
    if (member.sandbox) co_await examine_traffic(*environment, member, findings);
  }
  co_return findings;
}

}  // namespace cubby::engine
