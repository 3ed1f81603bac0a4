// Running one command in many fresh sandboxes.
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "engine/replay/replay.hpp"

namespace cubby::engine {
namespace {

constexpr std::size_t kMaxGroups = 10;

Task<> give_input(sandbox::Job& job, std::string input) {
  co_await job.task()->write_input(std::move(input));
  job.close_input();
}

Task<Run> run_once(const SandboxPtr& sandbox, build::Feed& feed, const RepeatRequest& request) {
  Runner runner(sandbox);
  const Runner::Feed input = [&](sandbox::Job& job) { return give_input(job, request.input); };
  co_await runner.start(request.command, input);
  feed.on_cancel = [&] { runner.kill(); };
  const Rollback forget{[&] { feed.on_cancel = nullptr; }};
  Run run = co_await runner.finish();
  feed.keep_going();
  run.files = co_await sandbox->present();
  co_return run;
}

}  // namespace

Task<RepeatReport> repeat(Engine& engine, build::Order order, RepeatRequest request) {
  if (request.runs < 2 || request.runs > RepeatRequest::kMaxRuns)
    fail(Errc::invalid_argument, "a command can be repeated 2 to {} times", RepeatRequest::kMaxRuns);
  request.sandbox.settings.throwaway = true;
  const Scope scope{.ignored = request.ignored};
  RepeatReport report;
  for (std::uint64_t number = 1; number <= request.runs; ++number) {
    order.feed->keep_going();
    const SandboxPtr sandbox = co_await engine.create(request.sandbox);
    const Rollback discard{[&] { engine.discard(sandbox); }};
    RepeatReport::Group fresh{.runs = {number}};
    fresh.first = co_await run_once(sandbox, *order.feed, request);

    std::size_t group = 0;
    for (; group < report.groups.size(); ++group) {
      Discrepancies found =
          co_await compare(engine.vault(), sandbox->ground(), report.groups[group].first, fresh.first, scope);
      if (found.listed.empty()) break;
      if (group == 0) fresh.discrepancies = std::move(found);
    }
    order.feed->say(fmt::format("run {} of {}: exit code {}{}", number, request.runs,
                                fresh.first.outcome.exit_code, group > 0 ? ", unlike run 1" : ""));
    if (group < report.groups.size()) {
      report.groups[group].runs.push_back(number);
    } else if (group < kMaxGroups) {
      report.groups.push_back(std::move(fresh));
    } else {
      ++report.ungrouped;
    }
  }
  co_return report;
}

}  // namespace cubby::engine
