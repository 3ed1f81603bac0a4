#include "engine/environments/environments.hpp"

#include "async/together.hpp"
#include "base/text.hpp"
#include "engine/environments/history.hpp"
#include "engine/environments/mock_service.hpp"
#include "wire/codec.hpp"

namespace cubby::engine {
namespace {

using namespace std::chrono_literals;

// Of a key that is no admin. No quota of sandboxes counts them.
constexpr std::size_t kMaxMocksOfKey = 64;
constexpr std::uint64_t kMaxDocumentsOfKey = 64_MiB;
constexpr std::uint16_t kMockPort = 80;

struct StoredPlan {
  Plan plan;
  std::vector<ServicePlan> services;
  static auto fields(auto& m) { return std::tie(m.plan, m.services); }
};

std::size_t mocks_in(const Environment& environment) {
  return static_cast<std::size_t>(
      std::ranges::count_if(environment.members, &ServicePlan::is_mock, &Member::plan));
}

void check_quota(const std::vector<EnvironmentPtr>& environments) {
  std::size_t mocks = 0;
  std::uint64_t bytes = 0;
  std::set<store::Hash> counted;
  for (const EnvironmentPtr& environment : environments) {
    mocks += std::max<std::size_t>(mocks_in(*environment), environment->plan.failure.empty() ? 0 : 1);
    if (!counted.insert(environment->documents.hash()).second) continue;
    for (const Member& member : environment->members) bytes += member.plan.is_mock() ? member.plan.memory : 0;
  }
  if (mocks > kMaxMocksOfKey || bytes > kMaxDocumentsOfKey) {
    fail(Errc::no_space,
         "a key can have {} mocks and failed environments, and {} of documents; remove an environment first",
         kMaxMocksOfKey, format_size(kMaxDocumentsOfKey));
  }
}

Task<> save_in_turn(Environments& all, EnvironmentPtr environment) {
  const auto turn = co_await environment->turns.enter();
  if (all.has(environment->record.id) && environment->is_whole) co_await all.save(environment);
}

std::vector<store::ShareRecord> shares_of(const ServicePlan& mock) {
  std::vector<store::ShareRecord> shares;
  for (const auto& [digest, expiry_ms] : mock.shares) {
    store::ShareRecord share{.sandbox = mock.mock_id, .port = kMockPort, .digest = digest};
    if (expiry_ms != 0) share.expiry = WallTime(Millis(expiry_ms));
    if (share.expiry.value_or(WallTime::max()) > wall_now()) shares.push_back(std::move(share));
  }
  return shares;
}

}  // namespace

const char* Environment::state() const {
  if (!plan.failure.empty()) return "failed";
  if (!is_whole) return "starting";
  return plan.restoring.empty() ? "ready" : "restoring";
}

std::optional<WallTime> Environment::expiry() const {
  return plan.ttl_ms == 0 ? std::nullopt : std::optional(record.created + Millis(plan.ttl_ms));
}

gateway::Peers Environment::peers_of(const Member& member) const {
  gateway::Peers peers{.environment = record.id, .own_name = member.plan.name};
  for (const Member& other : members) {
    peers.names.push_back(other.plan.name);
    std::ranges::copy(other.plan.hosts, std::back_inserter(peers.names));
  }
  return peers;
}

Member* Environment::find(const std::string& name) {
  const auto found = std::ranges::find_if(members, [&](const Member& member) {
    return member.plan.name == name || std::ranges::count(member.plan.hosts, name) > 0;
  });
  return found == members.end() ? nullptr : &*found;
}

Member& Environment::get(const std::string& name) {
  if (Member* const member = find(name)) return *member;
  std::vector<std::string> names;
  names.reserve(members.size());
  for (const Member& member : members) names.push_back(member.plan.name);
  fail(Errc::not_found, "environment {} has no service {}; it has {}", record.name, in_quotes(name),
       join(names, ", "));
}

void Environment::interrupt(const std::string& reason) {
  if (interruption.empty()) interruption = reason;
  changed.notify();
}

void Environment::check_uninterrupted() const {
  if (!interruption.empty()) throw Error(Errc::unavailable, interruption);
}

void Environment::check_usable() const {
  check_uninterrupted();
  if (!plan.failure.empty())
    fail(Errc::conflict, "environment {0} failed to start; `cubby env diagnose {0}` says why", record.name);
}

void Environment::check_whole() const {
  check_usable();
  if (!plan.restoring.empty())
    fail(Errc::conflict, "a restore of {0} could not be finished; try `cubby env restore {0} {1}`",
         record.name, plan.restoring);
}

EnvironmentPtr Environments::decode(store::EnvironmentRecord record) {
  auto stored = wire::decode<StoredPlan>(std::exchange(record.plan, {}));
  auto environment = std::make_shared<Environment>();
  environment->record = std::move(record);
  environment->plan = std::move(stored.plan);
  environment->is_whole = true;
  for (ServicePlan& service : stored.services) environment->members.push_back({.plan = std::move(service)});
  return environment;
}

store::EnvironmentRecord Environments::encode(const Environment& environment) {
  StoredPlan stored{.plan = environment.plan};
  for (const Member& member : environment.members) stored.services.push_back(member.plan);
  store::EnvironmentRecord record = environment.record;
  record.plan = wire::encode(stored);
  return record;
}

EnvironmentPtr Environments::open(store::EnvironmentRecord record) {
  EnvironmentPtr environment = decode(std::move(record));
  environment->documents = engine_.vault().objects().pin(environment->record.documents);
  environment->mocks = engine_.vault().objects().pin(environment->record.mocks);
  return environment;
}

void Environments::resume(const EnvironmentPtr& environment) {
  if (engine_.keys().is_revoked(environment->record.owner)) return revoke(environment->record.owner);
  for (const Member& member : environment->members) publish_shares(member);
  environment->is_settling = !environment->plan.restoring.empty();
  if (environment->is_settling) tasks_.spawn("finishing a restore", finish_restore(*this, environment));
}

void Environments::recover(std::vector<store::EnvironmentRecord> records) {
  for (store::EnvironmentRecord& record : records) admit(open(std::move(record)));
  for (const SandboxPtr& sandbox : engine_.all()) {
    const gateway::Peers& peers = sandbox->settings().network.peers;
    if (has(peers.environment)) by_id_[peers.environment]->get(peers.own_name).sandbox = sandbox;
    if (sandbox->settings().is_member() && !has(peers.environment)) engine_.discard(sandbox);
  }
  for (const auto& [id, environment] : by_id_) resume(environment);
  is_recovered_ = true;
  recovered_.notify();
}

Task<> Environments::adopt(store::EnvironmentRecord record, std::vector<store::SandboxRecord> services,
                           std::function<void(store::Catalog&)> enroll) {
  const EnvironmentPtr environment = open(std::move(record));
  check_free(environment->record.owner, environment->record.name);
  const std::vector<SandboxPtr> sandboxes = co_await engine_.adopt(std::move(services), std::move(enroll));
  for (const SandboxPtr& sandbox : sandboxes)
    environment->get(sandbox->settings().network.peers.own_name).sandbox = sandbox;
  admit(environment);
  resume(environment);
}

Task<Roaming::Use> Environments::reserve(std::string owner, std::string name) const {
  check_free(owner, name);
  return engine_.roaming().reserve({.kind = Name::Kind::environment, .owner = owner, .name = name});
}

void Environments::stop() {
  stopping_ = true;
  recovered_.notify();
  for (const auto& [id, environment] : by_id_) environment->interrupt("the daemon is stopping");
}

Task<> Environments::shut_down() {
  stop();
  co_await mock_server_.stop(0ms);
  co_await tasks_.join();
  by_name_.clear();
  by_id_.clear();
  by_mock_id_.clear();
}

EnvironmentPtr Environments::find(const std::string& owner, const std::string& name) const {
  if (const auto found = by_name_.find({owner, name});
      found != by_name_.end() && has(found->second->record.id))
    return found->second;
  const auto found = by_id_.find(name);
  return found != by_id_.end() && found->second->record.owner == owner ? found->second : nullptr;
}

EnvironmentPtr Environments::get(const std::string& owner, const std::string& name) const {
  if (EnvironmentPtr found = find(owner, name)) return found;
  fail(Errc::not_found, "there is no environment called {}; `cubby env ls` lists them", in_quotes(name));
}

std::vector<EnvironmentPtr> Environments::list(const std::string& owner) const {
  std::vector<EnvironmentPtr> found;
  for (auto at = by_name_.lower_bound({owner, ""}); at != by_name_.end() && at->first.first == owner; ++at) {
    if (has(at->second->record.id)) found.push_back(at->second);
  }
  return found;
}

Task<std::vector<EnvironmentPtr>> Environments::list_everywhere(std::string owner) const {
  const Absent absent = co_await engine_.roaming().absent(owner, Name::Kind::environment);
  co_return sorted_together(absent.environments, list(owner),
                            [](const EnvironmentPtr& one) { return one->record.name; });
}

void Environments::check_free(const std::string& owner, const std::string& name) const {
  if (stopping_) fail(Errc::unavailable, "the daemon is stopping");
  sandbox::check_name(name);
  if (by_name_.contains({owner, name})) {
    fail(Errc::already_exists,
         "there is already an environment called {0}; choose another name, or remove it with `cubby env rm "
         "{0}`",
         name);
  }
}

void Environments::admit(const EnvironmentPtr& environment) {
  const store::EnvironmentRecord& record = environment->record;
  check_free(record.owner, record.name);
  if (!environment->is_whole && !engine_.keys().rights_of(record.owner).is_admin()) {
    std::vector<EnvironmentPtr> all = list(record.owner);
    all.push_back(environment);
    check_quota(all);
  }
  by_name_[{record.owner, record.name}] = by_id_[record.id] = environment;
  for (Member& member : environment->members) {
    if (!member.plan.is_mock()) continue;
    member.mock = std::make_shared<MockService>(*this, *environment, member.plan);
    by_mock_id_[member.plan.mock_id] = environment;
  }
  if (environment->is_whole) start_clock(environment);
}

void Environments::start_clock(const EnvironmentPtr& environment) {
  if (const auto time = environment->expiry())
    tasks_.spawn("an environment's time to live", expire(environment, *time));
}

Task<> Environments::save(EnvironmentPtr environment, std::vector<store::EnvironmentCheckpoint> added,
                          std::function<void(store::Catalog&)> also) {
  return save_all({{std::move(environment), std::move(added)}}, std::move(also));
}

Task<> Environments::save_all(std::vector<Saving> savings, std::function<void(store::Catalog&)> also) {
  std::vector<store::EnvironmentRecord> records;
  for (const auto& [environment, added] : savings) {
    // Its time to live counts from when it can be used.
    if (!environment->is_whole) environment->record.created = wall_now();
    store::EnvironmentRecord& record = records.emplace_back(encode(*environment));
    record.documents = environment->documents.hash();
    record.mocks = environment->mocks.hash();
  }
  const auto write = [&](store::Catalog& catalog) {
    catalog.together([&] {
      for (std::size_t index = 0; index < records.size(); ++index)
        catalog.environments().put(records[index], savings[index].second);
      if (also) also(catalog);
    });
  };
  co_await engine_.with_catalog(write);
  for (const Saving& saving : savings) {
    if (!std::exchange(saving.first->is_whole, true)) start_clock(saving.first);
  }
}

Task<> Environments::remove(EnvironmentPtr environment) {
  const store::EnvironmentRecord& record = environment->record;
  environment->interrupt("the environment was removed");
  const auto turn = co_await environment->turns.enter();
  if (!has(record.id)) co_return;
  const auto forget = [&](store::Catalog& catalog) { catalog.environments().remove(record.id); };
  // With the disk full, the catalog cannot be written until the services' files have gone.
  const std::exception_ptr failure = co_await attempt(engine_.with_catalog(forget));
  by_id_.erase(record.id);
  environment->changed.notify();
  std::vector<Task<>> removals;
  for (Member& member : environment->members) {
    if (member.sandbox) removals.push_back(engine_.remove(std::exchange(member.sandbox, nullptr)));
    if (!member.plan.is_mock()) continue;
    by_mock_id_.erase(member.plan.mock_id);
    engine_.ingress().set_shares(member.plan.mock_id, {});
  }
  const std::exception_ptr unremoved = co_await attempt(together(std::move(removals)));
  // Only now, since its services have held their names until now.
  by_name_.erase({record.owner, record.name});
  std::erase_if(specs_, [](const auto& entry) { return entry.second.expired(); });
  engine_.upkeep().request();
  if (failure) co_await engine_.with_catalog(forget);
  if (unremoved) std::rethrow_exception(unremoved);
}

Task<> Environments::expire(EnvironmentPtr environment, WallTime time) {
  // The steady clock stands still while the machine is suspended, hence the cap.
  while (!stopping_ && has(environment->record.id) && wall_now() < time)
    co_await environment->changed.wait_until(Clock::now() + std::min<Millis>(time - wall_now(), 1min));
  if (!stopping_) co_await remove(environment);
}

void Environments::publish_shares(const Member& member) {
  if (member.plan.is_mock()) engine_.ingress().set_shares(member.plan.mock_id, shares_of(member.plan));
}

Task<std::vector<std::pair<std::string, Shared>>> Environments::share(EnvironmentPtr environment,
                                                                      bool is_public,
                                                                      std::optional<Millis> ttl) {
  std::vector<std::pair<std::string, Shared>> urls;
  (co_await environment->turns.enter()).reset();
  for (Member& member : environment->members) {
    environment->check_usable();
    if (!member.plan.is_exposed) continue;
    if (member.sandbox) {
      Shared shared = co_await engine::share(engine_, member.sandbox, member.plan.port, is_public, ttl);
      urls.emplace_back(member.plan.name, std::move(shared));
      continue;
    }
    const auto turn = co_await environment->turns.enter();
    environment->check_usable();
    engine_.keys().rights_of(environment->record.owner);
    std::vector<store::ShareRecord> shares = shares_of(member.plan);
    urls.emplace_back(
        member.plan.name,
        add_share(engine_, shares, {.sandbox = member.plan.mock_id, .port = kMockPort}, is_public, ttl));
    member.plan.shares.clear();
    for (const store::ShareRecord& one : shares)
      member.plan.shares.push_back({one.digest, one.expiry ? to_epoch_ms(*one.expiry) : 0});
    co_await save(environment);
    publish_shares(member);
  }
  if (urls.empty()) fail(Errc::conflict, "no service of {} has `expose: true`", environment->record.name);
  co_return urls;
}

Task<> Environments::unshare(EnvironmentPtr environment) {
  for (const Member& member : environment->members) {
    const auto is_its_port = [&](const store::ShareRecord& share) { return share.port == member.plan.port; };
    if (member.sandbox &&
        std::ranges::any_of(engine_.ingress().shares_of(member.sandbox->record().id), is_its_port))
      co_await engine::unshare(engine_, member.sandbox, member.plan.port);
  }
  co_await unshare_mocks(environment);
}

// The URLs stop working at once. Only the task needs the turn.
Task<> Environments::unshare_mocks(EnvironmentPtr environment) {
  for (Member& member : environment->members) {
    member.plan.shares.clear();
    publish_shares(member);
  }
  return save_in_turn(*this, std::move(environment));
}

void Environments::revoke(const std::string& owner) {
  for (const EnvironmentPtr& environment : list(owner)) {
    if (!environment->is_whole) environment->interrupt("its key was revoked");
    const auto is_shared = [](const Member& member) { return !member.plan.shares.empty(); };
    if (std::ranges::any_of(environment->members, is_shared))
      tasks_.spawn("revoking a mock's URLs", unshare_mocks(environment));
  }
}

}  // namespace cubby::engine
