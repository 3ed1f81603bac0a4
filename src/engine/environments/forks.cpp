// Forking an environment.
#include <ranges>

#include "async/together.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "engine/environments/health.hpp"
#include "engine/environments/history.hpp"
#include "engine/environments/room.hpp"
#include "engine/tier_floor.hpp"
#include "sandbox/saved_memory.hpp"

namespace cubby::engine {
namespace {

// A fork mostly waits for its services, so a few are started at a time.
constexpr std::size_t kLanes = 4;

// Those that lead to `head`, oldest first.
template <typename Checkpoint>
std::vector<Checkpoint> lineage(const std::vector<Checkpoint>& history, std::string head) {
  std::vector<Checkpoint> line;
  for (const Checkpoint& checkpoint : std::views::reverse(history)) {
    if (checkpoint.id != head) continue;
    line.push_back(checkpoint);
    head = checkpoint.parent;
  }
  std::ranges::reverse(line);
  return line;
}

// A service's sandbox may have been restored by itself, and its fork then lacks the checkpoints that it left.
void keep_ancestors(std::vector<EnvironmentCheckpoint>& line, const std::string& service,
                    const std::vector<store::Checkpoint>& ancestors) {
  std::set<std::string> ids;
  for (const store::Checkpoint& ancestor : ancestors) ids.insert(ancestor.id);
  const auto is_lost = [&](const EnvironmentCheckpoint::Part& part) {
    return part.service == service && !ids.contains(part.checkpoint);
  };
  std::erase_if(line, [&](const EnvironmentCheckpoint& checkpoint) {
    return std::ranges::any_of(checkpoint.parts, is_lost);
  });
  for (std::size_t index = 0; index < line.size(); ++index)
    line[index].parent = index == 0 ? "" : line[index - 1].id;
}

class Forking {
 public:
  Forking(Environments& all, EnvironmentPtr parent, ForkRequest request)
      : all_(all), parent_(std::move(parent)), request_(std::move(request)) {}

  Task<> prepare();
  Task<> take_a_lane();
  Task<> commit();
  void end_turns() { turns_.clear(); }
  void interrupt(const std::string& reason);
  const std::vector<EnvironmentPtr>& forks() const { return forks_; }

 private:
  EnvironmentPtr draw_up(const std::string& name) const;
  Task<> start(Environment& fork, Member& member);
  Task<> make(EnvironmentPtr fork);

  Environments& all_;
  EnvironmentPtr parent_;
  ForkRequest request_;
  Instant from_;
  std::vector<EnvironmentCheckpoint> inherited_;
  std::map<std::string, sandbox::Settings> settings_;
  std::vector<EnvironmentPtr> forks_;
  std::vector<Turnstile::Turn> turns_;  // of the forks
  std::vector<Environments::Saving> ready_;
  std::string interruption_;
};

Task<> Forking::prepare() {
  Engine& engine = all_.engine();
  const auto turn = co_await parent_->turns.enter();
  parent_->check_whole();
  co_await weigh(engine.vault(), *parent_);
  check_room(engine.context(), *parent_, request_.names.size());
  Task<Instant> finding = request_.reference
                              ? find_instant(all_, parent_, *request_.reference)
                              : capture(all_, parent_, request_.with_memory, /*is_explicit=*/false);
  from_ = co_await std::move(finding);
  if (request_.with_memory && !from_.checkpoint.has_memory)
    fail(Errc::conflict, "checkpoint {} has no memory; `cubby env checkpoint --memory` makes one that has",
         from_.checkpoint.id);
  const std::vector<EnvironmentCheckpoint> history = co_await history_of(all_, parent_);
  inherited_ = lineage(history, request_.reference ? from_.checkpoint.id : parent_->plan.head);

  for (auto& [name, moment] : from_.moments) {
    const sandbox::Settings& own = parent_->get(name).sandbox->settings();
    sandbox::Settings& settings = settings_[name] = inherited_settings(own);
    settings.labels = own.labels;
    settings.isolation =
        at_least(engine.context().tiers, settings.tier(), engine.least_tier(parent_->record.owner));
    if (request_.adjust) request_.adjust(name, settings);
    const sandbox::Timeline timeline = parent_->get(name).sandbox->timeline();
    const std::vector<store::Checkpoint> own_history = co_await timeline.list();
    keep_ancestors(inherited_, name, lineage(own_history, moment.checkpoint.id));
    if (!request_.with_memory) moment.memory = {};
    if (request_.with_memory)
      co_await sandbox::check_memory(engine.context(), settings, moment.memory.hash(),
                                     "without --memory, a fork has the files alone");
  }
}

EnvironmentPtr Forking::draw_up(const std::string& name) const {
  auto fork = std::make_shared<Environment>();
  fork->record = {.id = random_id(), .owner = parent_->record.owner, .name = name, .created = wall_now()};
  fork->plan = {
      .blueprint = parent_->plan.blueprint,
      .parent = parent_->record.name,
      .project = parent_->plan.project,
      .ttl_ms = request_.ttl ? static_cast<std::uint64_t>(request_.ttl->count()) : parent_->plan.ttl_ms,
      .head = inherited_.empty() ? "" : inherited_.back().id};
  fork->documents = parent_->documents;
  fork->mocks = from_.mocks;
  fork->is_settling = true;
  for (const Member& original : parent_->members) {
    ServicePlan& plan = fork->members.emplace_back(Member{.plan = original.plan}).plan;
    if (plan.is_mock()) plan.mock_id = random_id();
    plan.shares.clear();
    plan.init_jobs.clear();
  }
  return fork;
}

Task<> Forking::start(Environment& fork, Member& member) {
  const std::string& name = member.plan.name;
  NewSandbox request = fork_request(fork.record.owner, parent_->sandbox_name(member), settings_.at(name),
                                    from_.moments.at(name));
  request.name = fork.sandbox_name(member);
  request.settings.network.peers = fork.peers_of(member);
  member.sandbox = co_await all_.engine().create(std::move(request));
  if (const std::string notice = member.sandbox->take_notice(); !notice.empty())
    throw Error(Errc::unavailable, notice);
}

Task<> await_service(Environment& fork, Member& member) {
  const Wait wait;
  try {
    co_await await_health(fork, member, wait);
  } catch (const Error& error) {
    if (!fork.interruption.empty()) throw;
    fork.interrupt(fmt::format("service {} did not start in the fork: {}", member.plan.name, error.what()));
    fork.check_uninterrupted();
  }
}

Task<> Forking::make(EnvironmentPtr fork) {
  Turnstile::Turn turn = co_await fork->turns.enter();
  turns_.push_back(std::move(turn));
  fork->check_uninterrupted();
  std::vector<Task<>> starts;
  std::vector<Task<>> waits;
  for (Member& member : fork->members) {
    if (member.plan.is_mock()) continue;
    starts.push_back(start(*fork, member));
    waits.push_back(await_service(*fork, member));
  }
  co_await together(std::move(starts));
  fork->is_settling = false;
  fork->changed.notify();

  std::vector<EnvironmentCheckpoint> history = inherited_;
  history.push_back(co_await origin_of(fork));
  history.back().kind = store::Checkpoint::Kind::fork;
  history.back().label = kFirstLabel;
  fork->plan.head = history.back().id;
  co_await together(std::move(waits));
  ready_.emplace_back(fork, std::move(history));
}

Task<> Forking::commit() {
  for (const EnvironmentPtr& fork : forks_) fork->check_uninterrupted();
  co_await all_.save_all(std::move(ready_));
}

Task<> Forking::take_a_lane() {
  Rollback stop_others{[&] { interrupt("another fork has failed"); }};
  while (forks_.size() < request_.names.size()) {
    if (!interruption_.empty()) throw Error(Errc::unavailable, interruption_);
    for (const EnvironmentPtr& fork : forks_) fork->check_uninterrupted();
    check_room(all_.engine().context(), *parent_, 1);
    const EnvironmentPtr fork = draw_up(request_.names[forks_.size()]);
    all_.admit(fork);
    forks_.push_back(fork);
    co_await make(fork);
  }
  stop_others.dismiss();
}

void Forking::interrupt(const std::string& reason) {
  if (interruption_.empty()) interruption_ = reason;
  for (const EnvironmentPtr& fork : forks_) fork->interrupt(reason);
}

}  // namespace

Task<std::vector<EnvironmentPtr>> fork_environment(Environments& all, build::Order order,
                                                   EnvironmentPtr parent, ForkRequest request) {
  if (request.ttl && request.ttl->count() <= 0) fail(Errc::invalid_argument, "the ttl must be 1ms or more");
  std::vector<Roaming::Use> reserved;
  reserved.reserve(request.names.size());
  for (const std::string& name : request.names)
    reserved.push_back(co_await all.reserve(parent->record.owner, name));
  Forking forking(all, std::move(parent), std::move(request));
  co_await forking.prepare();
  order.feed->keep_going();
  order.feed->on_cancel = [&] { forking.interrupt("the fork was called off"); };
  std::vector<Task<>> lanes;
  while (lanes.size() < kLanes) lanes.push_back(forking.take_a_lane());
  std::exception_ptr failure = co_await attempt(together(std::move(lanes)));
  order.feed->on_cancel = nullptr;
  if (!failure) failure = co_await attempt(forking.commit());
  forking.end_turns();
  if (!failure) co_return forking.forks();
  std::vector<Task<>> removals;
  removals.reserve(forking.forks().size());
  for (const EnvironmentPtr& fork : forking.forks()) removals.push_back(all.remove(fork));
  co_await attempt(together(std::move(removals)));
  std::rethrow_exception(failure);
}

}  // namespace cubby::engine
