// What there is to know about sandboxes: lists, details, metrics and logs.
#include <algorithm>
#include <ctime>

#include "api/e2b/network.hpp"
#include "async/pause.hpp"

namespace cubby::api::e2b {
namespace {

using namespace std::chrono_literals;

constexpr auto kSampleLength = 100ms;
constexpr auto kSampleGap = 1s;
constexpr std::size_t kMaxSamples = 720;

const char* state_of(const engine::Sandbox& sandbox) {
  return sandbox.settings().is_paused ? "paused" : "running";
}

Json listed_view(const Lent& lent) {
  const engine::Sandbox& sandbox = *lent.sandbox;
  const isolation::Limits limits = sandbox.limits();
  const auto mebibytes = [](std::optional<std::uint64_t> bytes) {
    return std::min<std::uint64_t>(bytes.value_or(0) >> 20U, INT32_MAX);
  };
  Json mounts = Json::array();
  for (const sandbox::VolumeUse& volume : sandbox.settings().volumes)
    mounts.push_back({{"name", volume.name}, {"path", volume.guest}});
  return {{"sandboxID", sandbox.record().id},
          {"templateID", lent.loan.template_id},
          {"alias", lent.loan.alias},
          {"clientID", "cubby"},
          {"envdVersion", kEnvdVersion},
          {"state", state_of(sandbox)},
          {"startedAt", format_time(sandbox.record().created)},
          {"endAt", format_time(sandbox.settings().lease.value_or(sandbox::Lease()).end)},
          {"pausedRetentionSeconds", nullptr},
          {"expiresAt", nullptr},
          {"cpuCount", cpu_count(limits)},
          {"memoryMB", mebibytes(limits.memory)},
          {"diskSizeMB", mebibytes(limits.disk)},
          {"metadata", lent.loan.metadata},
          {"volumeMounts", mounts}};
}

Task<> get_sandbox(Call& call) {
  const Lent lent = find_lent(call.engine, call.sandbox()->record().id).first;
  const bool pauses =
      lent.sandbox->settings().lease.value_or(sandbox::Lease()).ending != sandbox::Lease::Ending::remove;
  Json view = listed_view(lent);
  view.update(handle_view(call, lent));
  view["allowInternetAccess"] = lent.loan.has_internet;
  view["network"] = network_view(call, lent);
  view["lifecycle"] = {{"onTimeout", pauses ? "pause" : "kill"},
                       {"autoResume", lent.loan.resumes_on_traffic}};
  co_await call.reply(200, line(view));
}

// RFC 3339.
WallTime parse_time(const std::string& text) {
  std::tm parts{};
  const char* after = ::strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  std::string_view rest = after != nullptr ? after : "";
  const std::string_view fraction =
      rest.starts_with('.') ? rest.substr(1, rest.find_first_not_of("0123456789", 1) - 1) : "";
  rest.remove_prefix(rest.starts_with('.') ? fraction.size() + 1 : 0);
  std::tm zone{};
  if (after == nullptr || (!rest.empty() && ::strptime(std::string(rest).c_str(), "%z", &zone) == nullptr))
    fail(Errc::invalid_argument, "{} is not a time such as 2026-01-31T12:00:00Z", in_quotes(text));
  const auto millis = parse_number<int>(fmt::format("{:0<3}", fraction.substr(0, 3))).value_or(0);
  return WallTime(std::chrono::seconds(::timegm(&parts) - zone.tm_gmtoff) + Millis(millis));
}

// Each half is escaped twice more than the query as a whole.
std::map<std::string, std::string> wanted_metadata(const Call& call) {
  const auto plain = [](std::string_view text) {
    std::string spaced(text);
    std::ranges::replace(spaced, '+', ' ');
    const std::string once = percent_decode(spaced).value_or(spaced);
    return percent_decode(once).value_or(once);
  };
  std::map<std::string, std::string> wanted;
  const std::string filter = call.query("metadata").value_or("");
  for (const std::string_view pair : split(filter, '&')) {
    if (!pair.empty()) wanted[plain(cut(pair, '=').first)] = plain(cut(pair, '=').second);
  }
  return wanted;
}

Task<> list_sandboxes(Call& call) {
  const std::map<std::string, std::string> metadata = wanted_metadata(call);
  const std::string states = call.query("state").value_or(call.request.path[0] == "v2" ? "" : "running");
  const std::string named = call.query("template").value_or("");
  const std::string_view wanted = cut(named, ':').first;
  const auto after = call.query("startedAfter");
  const WallTime oldest = after ? parse_time(*after) : WallTime();
  std::vector<std::pair<std::string, std::string>> found;
  for (const engine::SandboxPtr& sandbox : co_await call.engine.list_everywhere(call.tenant.owner)) {
    if (!sandbox->settings().lease) continue;
    const Lent lent{.sandbox = sandbox, .loan = Loan::of(*sandbox).value_or(Loan())};
    const store::SandboxRecord& record = sandbox->record();
    if (record.created >= oldest && std::ranges::includes(lent.loan.metadata, metadata) &&
        (states.empty() || states.find(state_of(*lent.sandbox)) != std::string::npos) &&
        (wanted.empty() || wanted == lent.loan.template_id || wanted == lent.loan.alias)) {
      found.emplace_back(fmt::format("{:015}-{}", to_epoch_ms(record.created), record.id),
                         line(listed_view(lent)));
    }
  }
  co_await reply_with_page(call, std::move(found), call.query("order") != "asc");
}

// Only a sandbox that someone asks about is measured, so an idle one costs nothing.
Task<> take_sample(Call& call, engine::SandboxPtr sandbox) {
  auto& all = call.site.memory.samples;
  const std::string& id = sandbox->record().id;
  if (sandbox->settings().is_paused || (all.contains(id) && wall_now() - all[id].back().time < kSampleGap))
    co_return;
  Memory::Sample sample{.time = wall_now()};
  const engine::Sandbox::Usage before = co_await sandbox->usage();
  const auto began = Clock::now();
  co_await pause_until(began + kSampleLength);
  sample.usage = co_await sandbox->usage();
  const double used =
      static_cast<double>(sample.usage.machine.cpu_us) - static_cast<double>(before.machine.cpu_us);
  const auto passed = static_cast<double>((Clock::now() - began) / 1us);
  sample.cpu_percent = std::clamp(100 * used / passed / cpu_count(sandbox->limits()), 0.0, 100.0);
  std::erase_if(all, [&](const auto& entry) { return !call.engine.with_id(entry.first); });
  all[id].push_back(sample);
  if (all[id].size() > kMaxSamples) all[id].pop_front();
}

Task<> get_metrics(Call& call) {
  const engine::SandboxPtr sandbox = call.sandbox();
  const std::uint64_t start = call.query_number("start", 0, kMaxSize);
  const std::uint64_t end = call.query_number("end", kMaxSize, kMaxSize);
  co_await take_sample(call, sandbox);
  const isolation::Limits limits = sandbox->limits();
  const auto samples = call.site.memory.samples.find(sandbox->record().id);
  Json views = Json::array();
  for (std::size_t at = 0; samples != call.site.memory.samples.end() && at < samples->second.size(); ++at) {
    const auto& [time, cpu_percent, usage] = samples->second[at];
    const std::uint64_t seconds = to_epoch_ms(time) / 1000;
    if (seconds < start || seconds > end) continue;
    views.push_back({{"timestamp", format_time(time)},
                     {"timestampUnix", seconds},
                     {"cpuCount", cpu_count(limits)},
                     {"cpuUsedPct", cpu_percent},
                     {"memUsed", usage.machine.memory},
                     {"memTotal", limits.memory.value_or(0)},
                     {"memCache", usage.machine.cache},
                     {"diskUsed", usage.disk},
                     {"diskTotal", limits.disk.value_or(0)}});
  }
  co_await call.reply(200, line(views));
}

// The journal: a line for each job's start, and one for its end.
Task<> get_logs(Call& call) {
  constexpr std::size_t kMaxJobs = 1000;
  const engine::SandboxPtr sandbox = call.sandbox();
  const bool is_old = call.request.path[0] != "v2";
  const std::uint64_t start = call.query_number(is_old ? "start" : "cursor", 0, kMaxSize);
  std::multimap<WallTime, std::string> events{{sandbox->record().created, "the sandbox was made"}};
  for (const store::JobRecord& job : co_await sandbox->journal().recent(kMaxJobs)) {
    events.emplace(job.started,
                   fmt::format("job {} started: {}", job.id, shell_join(job.command).substr(0, 1000)));
    if (job.status == store::JobStatus::running) continue;
    events.emplace(job.started + Millis(job.duration_us / 1000 + 1),
                   fmt::format("job {} {} with code {}", job.id, to_string(job.status), job.exit_code));
  }
  Json lines = Json::array();
  Json entries = Json::array();
  for (const auto& [time, message] : events) {
    if (to_epoch_ms(time) < start || entries.size() == call.query_number("limit", 2 * kMaxJobs + 1, kMaxSize))
      continue;
    const std::string stamp = format_time(time);
    lines.push_back({{"timestamp", stamp},
                     {"line", line({{"level", "info"}, {"logger", "process"}, {"message", message}})}});
    entries.push_back(
        {{"timestamp", stamp}, {"level", "info"}, {"message", message}, {"fields", Json::object()}});
  }
  const Json view = is_old ? Json{{"logs", lines}, {"logEntries", entries}} : Json{{"logs", entries}};
  co_await call.reply(200, line(view));
}

}  // namespace

std::vector<Route> report_routes() {
  return {
      {"GET", "/sandboxes", list_sandboxes},          {"GET", "/v2/sandboxes", list_sandboxes},
      {"GET", "/sandboxes/{sandbox}", get_sandbox},   {"GET", "/sandboxes/{sandbox}/metrics", get_metrics},
      {"GET", "/sandboxes/{sandbox}/logs", get_logs}, {"GET", "/v2/sandboxes/{sandbox}/logs", get_logs}};
}

}  // namespace cubby::api::e2b
