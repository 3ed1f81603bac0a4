#include "engine/replay/replay.hpp"

#include <list>

#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "engine/environments/history.hpp"
#include "engine/replay/stage.hpp"

namespace cubby::engine {
namespace {

using Kind = replay::Entry::Kind;

// It is removed sooner, unless the daemon dies.
constexpr Millis kForkTtl = std::chrono::hours(24);

class Performance {
 public:
  Performance(Engine& engine, build::Order order, Ignored ignored)
      : engine_(engine), order_(std::move(order)), ignored_(std::move(ignored)) {}

  Stage& add(SandboxPtr sandbox) {
    return stages_.emplace_back(engine_, std::move(sandbox), ignored_, report_);
  }

  // Each stage must have its fork.
  Task<ReplayReport> run() {
    const auto kill_steps = [this] {
      for (const Stage& stage : stages_) stage.kill_steps();
    };
    const auto react = [&](const std::function<void()>& how) {
      order_.feed->on_cancel = how;
      for (const Stage& stage : stages_) stage.playback().on_miss = how;
    };
    react(kill_steps);
    const std::exception_ptr failure = co_await attempt(perform());
    react(nullptr);
    for (Stage& stage : stages_) co_await stage.close();
    if (failure) std::rethrow_exception(failure);
    co_return report_;
  }

 private:
  using Cursors = std::map<Stage*, std::span<const Stage::Item>>;

  Task<> perform() {
    Cursors rest;
    for (Stage& stage : stages_) {
      if (!stage.items().empty()) rest[&stage] = stage.items();
    }
    for (std::uint64_t begun = 0; !rest.empty() && !report_.divergence;) {
      const auto next = std::ranges::min_element(
          rest, {}, [](const auto& one) { return one.second.front().entry.time_us; });
      Stage& stage = *next->first;
      const Stage::Item& item = next->second.front();
      next->second = next->second.subspan(1);
      if (next->second.empty()) rest.erase(next);

      order_.feed->keep_going();
      if (item.entry.kind == Kind::start) announce(stage, item.entry);
      std::optional<Divergence> result = co_await stage.perform(item, begun > 0);
      order_.feed->keep_going();
      begun += item.entry.kind == Kind::start ? 1 : 0;
      if (result) judge(std::move(*result));
    }
  }

  void announce(const Stage& stage, const replay::Entry& start) const {
    const std::string command = shell_join(sandbox::abridged(start.command.start.argv));
    order_.feed->say(fmt::format("{}{}step {}: {}{}", stage.service(), stage.service().empty() ? "" : ", ",
                                 start.step, printable(command.substr(0, 100)),
                                 command.size() > 100 ? "..." : ""));
  }

  void judge(Divergence result) {
    for (const Stage& stage : stages_) {
      const auto& miss = stage.playback().miss();
      if (!miss) continue;
      // The step was ended at that, so nothing else about it means anything.
      result.discrepancies = {
          .listed = {
              {.aspect = "request", .expected = printable(miss->hint), .found = printable(miss->request)}}};
      result.cause = kUnrecordedCause;
      result.explanation = kUnrecordedExplanation;
    }
    if (result.discrepancies.listed.empty()) {
      ++report_.matched;
    } else {
      report_.divergence = std::move(result);
    }
  }

  Engine& engine_;
  build::Order order_;
  Ignored ignored_;
  ReplayReport report_;
  std::list<Stage> stages_;
};

// The `start` of the environment that was created, if this one still has it.
std::string first_checkpoint(const std::vector<EnvironmentCheckpoint>& history) {
  return history.empty() ? kFirstLabel : history.front().id;
}

}  // namespace

Task<ReplayReport> replay_sandbox(Engine& engine, build::Order order, SandboxPtr sandbox,
                                  ReplayRequest request) {
  if (const std::string& name = sandbox->record().name; sandbox->settings().is_member())
    fail(Errc::invalid_argument, "{} is a service, and needs the others; use `cubby env replay {}`", name,
         cut(name, '/').first);
  Performance performance(engine, std::move(order), std::move(request.ignored));
  Stage& stage = performance.add(sandbox);
  const std::string from = co_await stage.prepare(request.from);
  const std::vector<std::string> names(1);
  const std::function<void(sandbox::Settings&)> adjust = [&](sandbox::Settings& settings) {
    stage.adjust(settings);
  };
  const std::vector<SandboxPtr> forks = co_await engine.fork(sandbox, from, names, adjust);
  const Rollback discard{[&] { engine.discard(forks.at(0)); }};
  stage.set_fork(forks.at(0));
  co_return co_await performance.run();
}

Task<ReplayReport> replay_environment(Engine& engine, build::Order order, EnvironmentPtr environment,
                                      ReplayRequest request) {
  Environments& all = engine.environments();
  Performance performance(engine, order, std::move(request.ignored));
  std::map<std::string, Stage*> stages;
  ForkRequest forking{.names = {"replay-" + random_id()}, .ttl = kForkTtl};
  {
    const auto turn = co_await environment->turns.enter();
    environment->check_whole();
    const std::vector<EnvironmentCheckpoint> history = co_await history_of(all, environment);
    const Instant from =
        co_await find_instant(all, environment, request.from.value_or(first_checkpoint(history)));
    forking.reference = from.checkpoint.id;
    for (const auto& [name, moment] : from.moments) {
      environment->check_usable();
      Stage* stage = stages[name] = &performance.add(environment->get(name).sandbox);
      co_await stage->prepare(moment.checkpoint.id);
    }
  }
  forking.adjust = [&](const std::string& name, sandbox::Settings& settings) {
    stages.at(name)->adjust(settings);
  };
  const EnvironmentPtr fork = (co_await fork_environment(all, order, environment, forking)).at(0);
  for (const auto& [name, stage] : stages) stage->set_fork(fork->get(name).sandbox);
  ReplayReport report;
  const auto run = [&]() -> Task<> { report = co_await performance.run(); };
  const std::exception_ptr failure = co_await attempt(run());
  co_await all.remove(fork);
  if (failure) std::rethrow_exception(failure);
  co_return report;
}

Task<std::shared_ptr<const replay::Script>> read_recording(sandbox::Vault& vault, SandboxPtr sandbox) {
  require_recording(*sandbox);
  const sandbox::Moment head = co_await sandbox->save();
  const auto read = [&, recording = vault.objects().pin(head.checkpoint.recording)] {
    return std::make_shared<const replay::Script>(vault.objects(), recording, 0);
  };
  co_return co_await vault.workers().run(read);
}

}  // namespace cubby::engine
