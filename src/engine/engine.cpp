#include "engine/engine.hpp"

#include <algorithm>
#include <set>

#include "base/fs.hpp"
#include "base/process.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "base/walk.hpp"
#include "engine/environments/environments.hpp"

namespace cubby::engine {
namespace {

using namespace std::chrono_literals;

constexpr auto kThrowawayLinger = 10min;
constexpr auto kPauseAgainAfter = 30s;
// Unmounting flushes the disk, which can take seconds and need not hold up the reply.
constexpr auto kRemovalPatience = 200ms;

Fd open_or_make(const std::string& path) {
  make_dir(AT_FDCWD, path, 0700);
  return open_dir(AT_FDCWD, path);
}

std::string catalog_path(const std::string& home, int sandboxes, int volumes) {
  std::string path = home + "/catalog.db";
  const auto status = stat_at(AT_FDCWD, path, 0);
  // With an empty catalog, all their files would be cleared away as rubbish.
  for (const auto& [directory, name] : {std::pair{sandboxes, "sandboxes"}, {volumes, "volumes"}}) {
    if ((status && status->st_size > 0) || list_dir(directory).empty()) continue;
    fail(Errc::conflict, "{} is missing, but {}/{} has files; restore the catalog, or move them away", path,
         home, name);
  }
  return path;
}

Task<> then_notify(Task<> task, std::shared_ptr<Condition> done) {
  co_await std::move(task);
  done->notify();
}

}  // namespace

Engine::Engine(const std::string& home, isolation::Tiers& tiers, const EngineSettings& settings,
               InsideServer serve_inside)
    : directory_(open_or_make(home + "/sandboxes")),
      output_logs_(open_or_make(home + "/output")),
      volumes_directory_(open_or_make(home + "/volumes")),
      catalog_(catalog_path(home, directory_.get(), volumes_directory_.get())),
      host_image_(home + "/images/host", tiers.ids()),
      watchdog_(directory_.get()),
      vault_(home, settings.history, tiers, host_image_, catalog_, catalog_thread_),
      spaces_(vault_, catalog_, catalog_thread_),
      upkeep_(vault_, catalog_, catalog_thread_),
      keyring_(home, settings.key_file),
      commons_{
          .proxies = gateway::Proxies(env_var),
          .impersonate = [this](const std::string& host) { return keyring_.authority().server_for(host); },
          .verifier = [this]() -> const crypto::TlsClient& { return keyring_.verifier(); },
          .call_peer =
              [this](std::shared_ptr<gateway::PeerCall> call) { environments_->take(std::move(call)); },
          .max_connections = settings.max_connections},
      ingress_(home, settings.ingress,
               [this](std::string id, std::uint16_t port) { return dial(std::move(id), port); }),
      isolation_(settings.isolation),
      context_{.tiers = tiers,
               .default_limits = settings.default_limits,
               .default_idle = settings.default_idle,
               .directory = home + "/sandboxes",
               .output_logs = output_logs_.get(),
               .volumes = home + "/volumes",
               .catalog = catalog_,
               .catalog_thread = catalog_thread_,
               .log_thread = log_thread_,
               .cleaners = cleaners_,
               .watchdog = watchdog_,
               .vault = vault_,
               .spaces = spaces_,
               .commons = commons_,
               .keyring = keyring_,
               .meters = meters_,
               .check_owner = [this](const std::string& owner) { keys_.rights_of(owner); },
               .meters_volumes =
                   [this](const std::string& owner) {
                     return keys_.is_revoked(owner) || !keys_.rights_of(owner).is_admin();
                   },
               .on_lease_change = [this] { expiries_changed_.notify(); },
               .serve_inside = std::move(serve_inside)},
      library_(home, settings.images, context_,
               {.open_sandbox = std::bind_front(&Engine::open_workshop, this),
                .discard_sandbox = std::bind_front(&Engine::discard, this)}),
      templates_(library_, context_, settings.base_image),
      volumes_(context_.volumes, tiers.ids().first, catalog_, catalog_thread_, cleaners_),
      environments_(std::make_unique<Environments>(*this)) {
  upkeep_.before_collecting = [this](bool thorough) { return library_.expire(thorough); };
  vault_.on_garbage = [this] { upkeep_.request(); };
  vault_.on_damage = [this](const snapshot::LayerCache::Damage& damage) {
    for (const auto& [key, entry] : entries_) entry.sandbox->on_damage(damage);
  };
}

Engine::~Engine() = default;

Task<> Engine::stop_all() {
  stopping_ = true;
  library_.stop();
  pools_.stop();
  expiries_changed_.notify();
  environments_->stop();
  const std::vector<SandboxPtr> sandboxes = all();
  TaskGroup stops;
  for (const SandboxPtr& sandbox : sandboxes) stops.spawn("stopping a sandbox", sandbox->close());
  co_await stops.join();
  for (const SandboxPtr& sandbox : sandboxes) {
    if (sandbox->settings().throwaway) discard(sandbox);
  }
}

Task<> Engine::shut_down() {
  co_await ingress_.shut_down();
  pools_.stop();  // one may have been set since
  co_await pools_.shut_down();
  co_await environments_->shut_down();
  co_await tasks_.join();
  co_await watchdog_.shut_down();
  co_await upkeep_.shut_down();
  co_await vault_.shut_down();
  entries_.clear();
  by_id_.clear();
}

Task<std::unique_ptr<Stream>> Engine::dial(std::string id, std::uint16_t port) const {
  const SandboxPtr sandbox = with_id(id);
  if (!sandbox) co_return environments_->visit_mock(id);
  co_return co_await sandbox->dial(port);
}

Task<> Engine::removals_done() {
  const std::uint64_t begun = demolitions_begun_;
  while (!demolitions_.empty() && *demolitions_.begin() < begun) co_await demolished_.wait();
}

Task<Collected> Engine::collect() {
  co_await removals_done();
  co_return co_await upkeep_.collect(/*thorough=*/true);
}

build::Order Engine::order(const std::string& owner, bool has_reader) {
  return {
      .owner = owner, .is_admin = keys_.rights_of(owner).is_admin(), .feed = library_.new_feed(has_reader)};
}

Task<> Engine::with_catalog(std::function<void(store::Catalog&)> work) {
  co_await catalog_thread_.run([&] { work(catalog_); });
}

Engine::Entry* Engine::entry_of(const Sandbox& sandbox) {
  const auto found = entries_.find({sandbox.record().owner, sandbox.record().name});
  return found != entries_.end() && found->second.sandbox.get() == &sandbox ? &found->second : nullptr;
}

void Engine::publish(const SandboxPtr& sandbox) {
  Entry* entry = entry_of(*sandbox);
  if (entry == nullptr) return;
  entry->whole = true;
  by_id_[sandbox->record().id] = sandbox;
  if (const auto ttl = sandbox->settings().ttl) entry->expiry = sandbox->record().created + *ttl;
  if (due(*entry)) expiries_changed_.notify();
}

SandboxPtr Engine::find(const std::string& owner, const std::string& name) const {
  if (const auto found = entries_.find({owner, name}); found != entries_.end() && found->second.whole) {
    return found->second.sandbox;
  }
  if (SandboxPtr sandbox = with_id(name); sandbox && sandbox->record().owner == owner) return sandbox;
  fail(Errc::not_found, "there is no sandbox called {}; `cubby ls` lists them", in_quotes(name));
}

SandboxPtr Engine::with_id(const std::string& id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

std::vector<std::string> users_of(const store::VolumeRecord& volume,
                                  const std::vector<SandboxPtr>& sandboxes) {
  std::vector<std::string> names;
  for (const SandboxPtr& sandbox : sandboxes) {
    if (std::ranges::count(sandbox->settings().volumes, volume.id, &sandbox::VolumeUse::id) > 0)
      names.push_back(sandbox->record().name);
  }
  return names;
}

Task<store::VolumeRecord> Engine::create_volume(std::string owner, std::string name) {
  volumes_.check_free(owner, name);
  const Name wanted{.kind = Name::Kind::volume, .owner = owner, .name = name};
  const Roaming::Use reserved = co_await roaming_->reserve(wanted);
  co_return co_await volumes_.create(owner, name);
}

Task<std::vector<store::VolumeRecord>> Engine::volumes_everywhere(std::string owner) const {
  const Absent absent = co_await roaming_->absent(owner, Name::Kind::volume);
  co_return sorted_together(absent.volumes, volumes_.list(owner), &store::VolumeRecord::name);
}

Task<> Engine::remove_volume(store::VolumeRecord volume) {
  for (const Pools::PoolPtr& pool : pools_.list(volume.owner)) {
    if (std::ranges::count(pool->settings.volumes, volume.id, &sandbox::VolumeUse::id) > 0)
      fail(Errc::conflict, "volume {} is mounted in the pool {}; remove that first", volume.name,
           pool->record.name);
  }
  std::vector<SandboxPtr> all = (co_await roaming_->absent(volume.owner, Name::Kind::sandbox)).sandboxes;
  std::ranges::copy(list(volume.owner, /*even_unfinished=*/true), std::back_inserter(all));
  if (const std::vector<std::string> users = users_of(volume, all); !users.empty()) {
    fail(Errc::conflict, "volume {} is mounted in {}, such as {}; remove those first", volume.name,
         users.size() == 1 ? "a sandbox" : "sandboxes", users[0]);
  }
  co_await volumes_.remove(std::move(volume));
}

std::vector<SandboxPtr> Engine::list(const std::string& owner, bool even_unfinished) const {
  std::vector<SandboxPtr> found;
  for (auto at = entries_.lower_bound({owner, ""}); at != entries_.end() && at->first.first == owner; ++at) {
    if (at->second.whole || even_unfinished) found.push_back(at->second.sandbox);
  }
  return found;
}

Task<std::vector<SandboxPtr>> Engine::list_everywhere(std::string owner) const {
  const Absent absent = co_await roaming_->absent(owner, Name::Kind::sandbox);
  co_return sorted_together(absent.sandboxes, list(owner),
                            [](const SandboxPtr& one) { return one->record().name; });
}

std::vector<SandboxPtr> Engine::all() const {
  std::vector<SandboxPtr> found;
  found.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) found.push_back(entry.sandbox);
  return found;
}

std::optional<WallTime> Engine::expiry(const Sandbox& sandbox) const {
  const auto found = entries_.find({sandbox.record().owner, sandbox.record().name});
  if (found == entries_.end()) return std::nullopt;
  const auto& lease = sandbox.settings().lease;
  return lease && lease->ending == sandbox::Lease::Ending::remove ? due(found->second) : found->second.expiry;
}

// When it is next to be removed or paused.
std::optional<WallTime> Engine::due(const Entry& entry) {
  const sandbox::Settings& settings = entry.sandbox->settings();
  if (!entry.whole || !settings.lease || settings.is_paused) return entry.expiry;
  return std::min(entry.expiry.value_or(WallTime::max()), std::max(settings.lease->end, entry.next_pause));
}

void Engine::expire(const SandboxPtr& sandbox) {
  if (const auto end = expiry(*sandbox); end && *end <= wall_now()) {
    sandbox->condemn("the sandbox's time to live ran out");
    discard(sandbox);
  } else if (const auto& lease = sandbox->settings().lease) {
    entry_of(*sandbox)->next_pause = wall_now() + kPauseAgainAfter;
    tasks_.spawn("pausing a sandbox", pause(sandbox, lease->ending == sandbox::Lease::Ending::freeze));
  }
}

Task<> Engine::pause(SandboxPtr sandbox, bool keeps_processes) {
  const std::exception_ptr failure = co_await attempt(sandbox->pause(keeps_processes, /*only_if_due=*/true));
  Entry* entry = entry_of(*sandbox);
  if (entry == nullptr || stopping_) co_return;
  if (failure) std::rethrow_exception(failure);
  entry->next_pause = {};
}

// False if someone else has already.
bool Engine::withdraw(const SandboxPtr& sandbox) {
  if (entry_of(*sandbox) == nullptr) return false;
  entries_.erase({sandbox->record().owner, sandbox->record().name});
  by_id_.erase(sandbox->record().id);
  ingress_.set_shares(sandbox->record().id, {});
  sandbox->condemn("the sandbox was removed");
  return true;
}

Task<> Engine::forget(SandboxPtr sandbox) {
  if (sandbox->journal().cancel_enrolment()) co_return;
  co_await catalog_thread_.run(
      [&] { catalog_.remove_sandbox(sandbox->record().id, !sandbox->settings().throwaway); });
  upkeep_.request();
}

Task<> Engine::demolish(SandboxPtr sandbox) {
  const std::uint64_t number = *demolitions_.insert(demolitions_begun_++).first;
  const Rollback announce{[&] {
    demolitions_.erase(number);
    demolished_.notify();
  }};
  if (sandbox->recorder().head().tree) upkeep_.request();
  roaming_->on_removal(*sandbox);
  co_await sandbox->close();
  roaming_->on_removal(*sandbox);
  co_await cleaners_.run([&] {
    remove_tree(output_logs_.get(), sandbox->record().id);
    remove_tree(directory_.get(), sandbox->record().files.directory);
  });
}

Task<> Engine::forget_and_demolish(SandboxPtr sandbox) {
  const std::exception_ptr failure = co_await attempt(forget(sandbox));
  co_await demolish(sandbox);
  // With the disk full, the catalog could not be written until the files had gone.
  if (failure) co_await forget(sandbox);
}

Task<> Engine::remove(SandboxPtr sandbox, bool waits) {
  if (environments_->has(sandbox->settings().network.peers.environment)) {
    fail(Errc::conflict, "{} is a service of an environment; `cubby env rm {}` removes the whole",
         sandbox->record().name, cut(sandbox->record().name, '/').first);
  }
  if (!withdraw(sandbox)) co_return;
  if (co_await attempt(forget(sandbox))) co_return co_await forget_and_demolish(sandbox);
  const auto done = std::make_shared<Condition>();
  tasks_.spawn("removing a sandbox", then_notify(demolish(sandbox), done));
  if (waits) co_await done->wait_until(Clock::now() + kRemovalPatience);
}

void Engine::discard(const SandboxPtr& sandbox) {
  if (withdraw(sandbox)) tasks_.spawn("removing a sandbox", forget_and_demolish(sandbox));
}

void Engine::discard_when_done(const SandboxPtr& sandbox) {
  tasks_.spawn("a throwaway sandbox", linger(sandbox));
}

Task<> Engine::linger(SandboxPtr sandbox) {
  co_await sandbox->journal().all_concluded();
  co_await sandbox->stop();
  if (Entry* entry = entry_of(*sandbox)) {
    entry->expiry = std::min(entry->expiry.value_or(WallTime::max()), wall_now() + kThrowawayLinger);
    expiries_changed_.notify();
  }
}

Task<> Engine::remove_expired() {
  while (!stopping_) {
    const WallTime now = wall_now();
    std::vector<SandboxPtr> expired;
    for (const auto& [key, entry] : entries_) {
      if (due(entry).value_or(WallTime::max()) <= now) expired.push_back(entry.sandbox);
    }
    for (const SandboxPtr& sandbox : expired) expire(sandbox);
    std::optional<WallTime> next;
    for (const auto& [key, entry] : entries_) {
      if (const auto time = due(entry); time && (!next || time < next)) next = time;
    }
    // The steady clock stands still while the machine is suspended, hence the cap.
    if (next) {
      co_await expiries_changed_.wait_until(Clock::now() + std::min<Millis>(*next - now, 1min));
    } else {
      co_await expiries_changed_.wait();
    }
  }
}

}  // namespace cubby::engine
