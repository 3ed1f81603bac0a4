#include "engine/environments/logs.hpp"

#include "base/text.hpp"
#include "engine/environments/mock_service.hpp"

namespace cubby::engine {
namespace {

constexpr std::size_t kMaxRuns = 10;
constexpr std::size_t kSearchedJobs = 500;
constexpr std::size_t kLastLines = 12;
constexpr std::size_t kMaxShown = 500;

struct Stretch {
  std::uint64_t start = 0;
  std::string text;
};

// Lines of one time keep their order.
std::vector<LogLine> by_time(std::vector<LogLine> lines) {
  std::multimap<WallTime, LogLine> sorted;
  for (LogLine& line : lines) sorted.emplace(line.time, std::move(line));
  lines.clear();
  for (auto& entry : sorted) lines.push_back(std::move(entry.second));
  return lines;
}

// What it has written so far, from `offset` but at most the last `limit` bytes.
Task<Stretch> read_so_far(SandboxPtr sandbox, std::shared_ptr<sandbox::Job> job, std::uint64_t offset,
                          std::uint64_t limit) {
  std::uint64_t end = job->record().output_bytes;
  if (job->running()) end = job->task() ? job->task()->output_size() : kMaxSize;
  Stretch stretch{.start = end == kMaxSize ? offset : std::max(offset, end - std::min(end, limit))};
  const std::unique_ptr<sandbox::OutputReader> reader = sandbox->read_output(job, stretch.start);
  while (stretch.start + stretch.text.size() < end) {
    const std::vector<sandbox::OutputPiece> pieces = co_await reader->next();
    if (pieces.empty()) break;
    for (const sandbox::OutputPiece& piece : pieces) {
      if (piece.skipped > 0) stretch = {.start = stretch.start + stretch.text.size() + piece.skipped};
      stretch.text += piece.data;
    }
  }
  const std::size_t excess = stretch.text.size() - std::min<std::size_t>(stretch.text.size(), limit);
  co_return Stretch{.start = stretch.start + excess, .text = stretch.text.substr(excess)};
}

}  // namespace

Task<std::vector<store::JobRecord>> runs_of(const Member& member) {
  std::vector<store::JobRecord> jobs;
  const SandboxPtr sandbox = member.sandbox;
  if (sandbox) jobs = co_await sandbox->journal().recent(kSearchedJobs);
  std::erase_if(jobs, [&](const store::JobRecord& job) {
    return job.service != member.plan.name && std::ranges::count(member.plan.init_jobs, job.id) == 0;
  });
  if (jobs.size() > kMaxRuns) jobs.erase(jobs.begin(), jobs.end() - kMaxRuns);
  co_return jobs;
}

Task<std::vector<std::string>> last_lines(SandboxPtr sandbox, std::shared_ptr<sandbox::Job> job) {
  const Stretch end = co_await read_so_far(sandbox, job, 0, 8_KiB);
  std::vector<std::string> lines;
  for (const std::string_view line : split(end.text, '\n')) {
    if (!trim(line).empty()) lines.push_back(printable(line.substr(0, kMaxShown)));
  }
  if (lines.size() > kLastLines) lines.erase(lines.begin(), lines.end() - kLastLines);
  co_return lines;
}

LogReader::LogReader(const sandbox::Context& context, EnvironmentPtr environment,
                     std::vector<std::string> services, bool follows)
    : context_(context),
      environment_(std::move(environment)),
      services_(std::move(services)),
      follows_(follows) {
  for (std::string& name : services_) name = environment_->get(name).plan.name;
}

Task<> LogReader::read_jobs(Member& member, std::vector<LogLine>& lines) {
  const SandboxPtr sandbox = member.sandbox;
  const std::vector<store::JobRecord> runs = co_await runs_of(member);
  for (const store::JobRecord& run : runs) {
    const std::string prefix = sandbox::log_prefix(run.sandbox, run.id);
    const std::shared_ptr<sandbox::Job> job = co_await sandbox->journal().find(run.id);
    const Stretch stretch = co_await read_so_far(sandbox, job, read_to_[prefix], 1_MiB);
    if (stretch.text.empty()) continue;
    const auto read_times = [&] { return store::output_times(context_.output_logs, prefix); };
    const std::map<std::uint64_t, WallTime> times = co_await context_.log_thread.run(read_times);
    std::uint64_t offset = stretch.start;
    for (std::string_view rest = stretch.text; !rest.empty();) {
      const auto [line, after] = cut(rest, '\n');
      if (line.size() == rest.size() && follows_ && job->running()) break;
      const auto later = times.upper_bound(offset);
      lines.push_back({.time = later == times.begin() ? run.started : std::prev(later)->second,
                       .service = member.plan.name,
                       .text = std::string(line.ends_with('\r') ? line.substr(0, line.size() - 1) : line)});
      offset += rest.size() - after.size();
      rest = after;
    }
    read_to_[prefix] = offset;
  }
}

Task<std::vector<LogLine>> LogReader::next() {
  std::vector<LogLine> lines;
  for (Member& member : environment_->members) {
    const std::string& name = member.plan.name;
    if (!services_.empty() && std::ranges::count(services_, name) == 0) continue;
    if (member.sandbox) co_await read_jobs(member, lines);
    if (!member.mock) continue;
    for (const MockService::Logged& request : member.mock->log()) {
      if (request.number <= read_to_[name]) continue;
      lines.push_back({.time = request.time, .service = name, .text = request.text()});
      read_to_[name] = request.number;
    }
  }
  co_return by_time(std::move(lines));
}

}  // namespace cubby::engine
