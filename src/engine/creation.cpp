// How a sandbox comes to be: new, forked, or for one step of a build.
#include <sched.h>

#include <algorithm>

#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "engine/engine.hpp"
#include "engine/first_files.hpp"
#include "engine/tier_floor.hpp"
#include "sandbox/recording.hpp"
#include "sandbox/saved_memory.hpp"

namespace cubby::engine {
namespace {

constexpr std::size_t kMaxStem = 33;  // of a space's name that gets a suffix

void check_cpus(const isolation::Limits& limits) {
  cpu_set_t available;
  if (limits.cpus && ::sched_getaffinity(0, sizeof available, &available) == 0 &&
      *limits.cpus > CPU_COUNT(&available)) {
    fail(Errc::invalid_argument, "the cpus limit is {}, but this machine has {}", *limits.cpus,
         CPU_COUNT(&available));
  }
}

store::Checkpoint first_checkpoint(store::Checkpoint::Kind kind, const store::Hash& tree) {
  return {.id = random_id(), .kind = kind, .created_ms = to_epoch_ms(wall_now()), .tree = tree};
}

}  // namespace

sandbox::Settings inherited_settings(sandbox::Settings settings) {
  settings.throwaway = settings.is_paused = false;
  settings.lease.reset();
  settings.labels.clear();
  settings.network.peers = {};
  return settings;
}

NewSandbox fork_request(const std::string& owner, const std::string& source, sandbox::Settings settings,
                        const sandbox::Moment& from) {
  store::Checkpoint first = first_checkpoint(store::Checkpoint::Kind::fork, from.tree.hash());
  first.parent = first.previous = from.checkpoint.id;
  first.image = from.checkpoint.image;
  first.state = from.state.hash();
  first.recording = from.checkpoint.recording;
  first.position = from.checkpoint.position;
  first.command = store::pack_command({"fork", source});
  const bool has_space = !settings.space.empty();
  return {.owner = owner,
          .settings = std::move(settings),
          .memory = from.memory,
          .history = {first},
          .head = first.id,
          .is_fork = true,
          .has_own_space = has_space};
}

isolation::Kind Engine::least_tier(const std::string& owner) const {
  return keys_.rights_of(owner).is_admin() ? isolation_.least
                                           : std::max(isolation_.least, isolation_.least_for_keys);
}

isolation::Kind Engine::choose_tier(const std::string& owner, std::optional<isolation::Kind> asked) const {
  const isolation::Kind least = least_tier(owner);
  const isolation::Kind enough = at_least(context_.tiers, asked.value_or(isolation_.by_default), least);
  if (!asked || enough == *asked) return enough;
  fail(Errc::permission_denied, "the {} tier is too weak here{}: {} in config.yaml asks for {} or better",
       to_string(*asked), *asked > least ? ", since it is emulated" : "",
       least == isolation_.least ? "min_isolation" : "key_isolation", to_string(least));
}

void Engine::check_free(const std::string& owner, const std::string& name, bool is_member) const {
  if (stopping_) fail(Errc::unavailable, "the daemon is stopping");
  if (!is_member) sandbox::check_name(name);
  if (entries_.contains({owner, name})) {
    fail(Errc::already_exists,
         "there is already a sandbox called {}; use it, or remove it with `cubby rm {}`", name, name);
  }
}

void Engine::check_secrets(const std::string& owner, const sandbox::NetworkSettings& network) const {
  for (const std::string& name : network.secrets) {
    if (keyring_.find(owner, name) != nullptr) continue;
    fail(Errc::not_found, "there is no secret {}; `cubby secret set NAME --host HOST` makes one",
         in_quotes(name));
  }
}

void Engine::check_quota(const std::string& owner, isolation::Limits& limits) const {
  if (owner == kLocalOwner) return;
  std::vector<isolation::Limits> others;
  for (const SandboxPtr& sandbox : list(owner, /*even_unfinished=*/true)) others.push_back(sandbox->limits());

  keys_.rights_of(owner).check_quota(limits, others, context_.default_limits);
}

std::string Engine::free_space_name(const std::string& owner, const std::string& wanted) const {
  std::set<std::string> tied;
  for (const SandboxPtr& sandbox : list(owner, /*even_unfinished=*/true))
    tied.insert(sandbox->settings().space);
  std::string name = wanted;
  for (int number = 2; tied.contains(name) || spaces_.tree({owner, name}).hash(); ++number)
    name = fmt::format("{}-{}", wanted.substr(0, kMaxStem), number);
  return name;
}

// Its name and its space's must be free on other nodes too, and its owner's sandboxes there count.
Task<std::vector<Roaming::Use>> Engine::reserve_elsewhere(NewSandbox& request, std::string id) const {
  std::vector<Roaming::Use> reserved;
  sandbox::Settings& settings = request.settings;
  if (keys_.rights_of(request.owner).has_quota() && settings.pool.empty()) {
    const isolation::Limits limits =
        request.pool.empty() ? settings.limits : pools_.get(request.owner, request.pool)->settings.limits;
    reserved.push_back(co_await roaming_->admit(request.owner, std::move(id), limits));
  }
  if (settings.throwaway || settings.is_member()) co_return reserved;
  if (request.name) {
    check_free(request.owner, *request.name);
    const Name name{.owner = request.owner, .name = *request.name};
    reserved.push_back(co_await roaming_->reserve(name));
  }
  if (!request.has_own_space) co_return reserved;
  const Name space{.kind = Name::Kind::space,
                   .owner = request.owner,
                   .name = free_space_name(request.owner, settings.space)};
  try {
    reserved.push_back(co_await roaming_->reserve(space));
  } catch (const Error& error) {
    if (error.code() != Errc::already_exists) throw;
    settings.space = fmt::format("{}-{}", settings.space.substr(0, kMaxStem), random_hex(6));
  }
  co_return reserved;
}

Task<SandboxPtr> Engine::create(NewSandbox request) {
  const std::string id = random_id();
  std::vector<Roaming::Use> reserved;
  if (roaming_ != &staying_) reserved = co_await reserve_elsewhere(request, id);
  if (!request.pool.empty()) co_return co_await claim(std::move(request));
  const auto began = Clock::now();
  const std::string name = request.name.value_or((request.settings.throwaway ? "run-" : "box-") + id);
  check_free(request.owner, name, request.settings.is_member());
  const isolation::Kind tier = choose_tier(request.owner, request.settings.isolation);
  request.settings.isolation = tier;
  if (const std::string obstacle = context_.tiers[tier].obstacle(); !obstacle.empty()) {
    fail(Errc::unsupported, "the sandbox needs the {} tier, but {}{}", to_string(tier), obstacle,
         least_tier(request.owner) > isolation_.least
             ? ", or trust keys with `key_isolation: container` in config.yaml"
             : "");
  }
  if (!request.settings.kernel.empty() && tier != isolation::Kind::microvm) {
    if (!request.is_fork)
      fail(Errc::invalid_argument, "only a microVM has a kernel to choose; add --isolation microvm");
    request.settings.kernel.clear();
  }
  if (!request.is_fork) {
    keys_.rights_of(request.owner).check_settings(request.settings, context_.default_limits);
    check_secrets(request.owner, request.settings.network);
  }
  check_quota(request.owner, request.settings.limits);
  sandbox::Settings settings = sandbox::checked(std::move(request.settings));
  check_cpus(settings.limits);

  // The default follows the free space, and must not shrink later under what the sandbox holds.
  if (!settings.limits.disk) settings.limits.disk = context_.default_limits.disk;

  FirstFiles files;
  std::optional<store::Pin> state;
  if (request.history.empty()) {
    if (!request.tree) files = co_await gather_first_files(library_, request, settings);
    check_free(request.owner, name, settings.is_member());
    check_quota(request.owner, settings.limits);
    store::Checkpoint& first = request.history.emplace_back(
        first_checkpoint(store::Checkpoint::Kind::create, request.tree.value_or(files.tree).hash()));
    if (!request.tree && files.project.hash() != first.tree) first.shared = files.project.hash();
    first.state = state.emplace(spaces_.tree({request.owner, settings.space})).hash();
    request.head = first.id;
  }
  if (settings.recording && settings.recording->hostname.empty()) {
    settings.recording = sandbox::begin_recording(settings, name);
    // A fork's files have times by its parent's clock, which so must go on.
    store::Checkpoint& first = request.history.back();
    first.recording = {};
    first.position = replay::Position{.clock = replay::Position::parse(first.position).clock}.text();
  }
  settings.machine_id = sandbox::seeded_machine_id(settings);
  if (settings.machine_id.empty()) settings.machine_id = random_hex(32);
  for (const sandbox::VolumeUse& volume : settings.volumes) volumes_.get(request.owner, volume.id);
  if (request.has_own_space) settings.space = free_space_name(request.owner, settings.space);
  for (store::Checkpoint& checkpoint : request.history) checkpoint.sandbox = id;
  for (store::JobRecord& job : request.journal) job.sandbox = id;
  const store::Hash base = std::ranges::find(request.history, request.head, &store::Checkpoint::id)->tree;
  store::SandboxRecord record{.id = id,
                              .owner = request.owner,
                              .name = name,
                              .created = wall_now(),
                              .files = {.directory = id, .base = base, .memory = request.memory.hash()},
                              .head = request.head};
  const auto sandbox = std::make_shared<Sandbox>(context_, std::move(record), std::move(settings));
  entries_[{request.owner, name}].sandbox = sandbox;

  if (const std::exception_ptr failure = co_await attempt(start_and_enroll(sandbox, std::move(request)))) {
    withdraw(sandbox);
    co_await forget_and_demolish(sandbox);
    std::rethrow_exception(failure);
  }
  if (!sandbox->settings().pool.empty()) co_return sandbox;
  publish(sandbox);
  meters_.time("create", tier, began);
  co_return sandbox;
}

Task<SandboxPtr> Engine::claim(NewSandbox request) {
  const auto began = Clock::now();
  const sandbox::Settings& given = request.settings;
  const Pools::PoolPtr pool = pools_.get(request.owner, request.pool);
  const isolation::Limits& limits = given.limits;
  if (request.image || request.copy || !request.dependencies.empty() || !given.all_mounts().empty() ||
      !given.space.empty() || given.recording || !given.kernel.empty() ||
      given.isolation.value_or(pool->settings.tier()) != pool->settings.tier() || limits.memory ||
      limits.cpus || limits.pids || limits.disk) {
    fail(Errc::invalid_argument,
         "a copy from a pool has the pool's image, tier, files, mounts and limits, and no space or "
         "recording; it takes only variables, network rules, a ttl, an idle time and --no-history");
  }
  const std::string name = request.name.value_or((given.throwaway ? "run-" : "box-") + random_id());
  check_free(request.owner, name);
  keys_.rights_of(request.owner).check_network(given.network);
  check_secrets(request.owner, given.network);
  sandbox::Settings settings = pool->settings;
  for (const auto& [variable, value] : given.env) settings.env[variable] = value;
  settings.path.insert(settings.path.begin(), given.path.begin(), given.path.end());
  settings.network.add(given.network);
  settings.labels = given.labels;
  settings.ttl = given.ttl;
  settings.throwaway = given.throwaway;
  settings.history = settings.history && given.history;
  if (given.idle || given.throwaway) settings.idle = given.idle;
  settings = sandbox::checked(std::move(settings));

  const SandboxPtr sandbox = co_await pools_.take(pool);
  Rollback discard_copy{[&] { discard(sandbox); }};
  check_free(request.owner, name);
  settings.machine_id = sandbox->settings().machine_id;
  settings.isolation = sandbox->settings().isolation;
  settings.kernel = sandbox->settings().kernel;
  settings.is_serving = sandbox->settings().is_serving;
  entries_.erase({request.owner, sandbox->record().name});
  entries_[{request.owner, name}].sandbox = sandbox;
  sandbox->rename(name);
  co_await sandbox->assign(std::move(settings));
  discard_copy.dismiss();
  publish(sandbox);
  meters_.time("claim", sandbox->settings().tier(), began);
  co_return sandbox;
}

Task<> Engine::start_and_enroll(SandboxPtr sandbox, NewSandbox request) {
  const store::Checkpoint head = *std::ranges::find(request.history, request.head, &store::Checkpoint::id);
  co_await sandbox->create(head);
  if (request.has_own_space) {
    const sandbox::Spaces::Name space{request.owner, sandbox->settings().space};
    co_await spaces_.rewind(space, vault_.objects().pin(head.state));
  }
  store::SandboxRecord record = sandbox->record();
  record.settings = sandbox::to_stored(sandbox->settings());
  sandbox->note_enrolled();
  const bool lasts = !sandbox->settings().throwaway;
  const bool has_jobs = !request.journal.empty();
  // Those that have come with its memory.
  for (const store::JobRecord& job : sandbox->journal().running_jobs()) {
    std::erase_if(request.journal, [&](const store::JobRecord& old) { return old.id == job.id; });
    request.journal.push_back(job);
  }
  const auto enroll = [this, record, lasts, history = std::move(request.history),
                       journal = std::move(request.journal)] {
    catalog_.add_sandbox(record, history, journal, /*durable=*/lasts);
  };
  if (!lasts) {
    sandbox->journal().defer_enrolment(enroll);
  } else {
    co_await catalog_thread_.run(std::ref(enroll));
  }
  if (has_jobs) co_await sandbox->journal().load();
  context_.check_owner(record.owner);
}

Task<std::vector<SandboxPtr>> Engine::fork(SandboxPtr parent, std::optional<std::string> reference,
                                           std::vector<std::string> names,
                                           std::function<void(sandbox::Settings&)> adjust,
                                           sandbox::WithMemory memory) {
  const std::string owner = parent->record().owner;
  for (const std::string& name : names) {
    if (!adjust || !name.empty()) check_free(owner, name);
  }
  const sandbox::Timeline timeline = parent->timeline();
  Task<sandbox::Moment> finding = reference ? timeline.find(*reference) : parent->save(memory);
  sandbox::Moment from = co_await std::move(finding);
  if (memory == sandbox::WithMemory::no) from.memory = {};
  if (memory == sandbox::WithMemory::yes && !from.memory.hash()) {
    fail(Errc::conflict, "checkpoint {} has no memory; `cubby checkpoint --memory` makes one that has",
         from.checkpoint.id);
  }

  std::vector<SandboxPtr> forks;
  Rollback undo{[&] {
    for (const SandboxPtr& sandbox : forks) discard(sandbox);
  }};
  for (const std::string& name : names) {
    NewSandbox request =
        fork_request(owner, parent->record().name, inherited_settings(parent->settings()), from);
    if (!name.empty()) request.name = name;
    request.settings.isolation = at_least(context_.tiers, request.settings.tier(), least_tier(owner));
    if (request.has_own_space && !name.empty()) request.settings.space = name;
    if (adjust) adjust(request.settings);
    if (memory == sandbox::WithMemory::yes && forks.empty())
      co_await sandbox::check_memory(context_, request.settings, from.memory.hash(),
                                     "without --memory, a fork has the files alone");
    forks.push_back(co_await create(std::move(request)));
  }
  undo.dismiss();
  co_return forks;
}

Task<SandboxPtr> Engine::open_workshop(std::string owner, sandbox::Settings settings, store::Hash tree) {
  NewSandbox request{.owner = std::move(owner),
                     .name = "build-" + random_id(),
                     .settings = std::move(settings),
                     .tree = vault_.objects().pin(tree)};
  co_return co_await create(std::move(request));
}

}  // namespace cubby::engine
