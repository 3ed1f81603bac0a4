#include "engine/pools.hpp"

#include "base/rollback.hpp"
#include "engine/engine.hpp"
#include "engine/tier_floor.hpp"
#include "sandbox/saved_memory.hpp"

namespace cubby::engine {

using namespace std::chrono_literals;

// Leaves the machine to the first command of the copy that was taken.
constexpr auto kRefillDelay = 100ms;
constexpr auto kRetryGap = 10s;

Pools::PoolPtr Pools::open(const store::PoolRecord& record, const store::Checkpoint& checkpoint) {
  store::ObjectStore& objects = context_.vault.objects();
  sandbox::Settings settings = sandbox::from_stored(record.settings);
  // Only files move to a stronger tier.
  const isolation::Kind enough =
      engine_.keys().is_revoked(record.owner)
          ? settings.tier()
          : at_least(context_.tiers, settings.tier(), engine_.least_tier(record.owner));
  const bool is_too_weak = enough != settings.tier();
  settings.isolation = enough;
  return std::make_shared<Pool>(
      Pool{.record = record,
           .settings = std::move(settings),
           .moment = {.checkpoint = checkpoint,
                      .tree = objects.pin(checkpoint.tree),
                      .memory = objects.pin(is_too_weak ? store::Hash() : record.memory)},
           .layers = context_.vault.layers().lease(checkpoint.tree)});
}

void Pools::load() {
  for (const store::PoolRecord& record : context_.catalog.belongings().pools()) {
    const auto checkpoint = context_.catalog.checkpoints().find(record.checkpoint);
    if (!checkpoint) fail(Errc::damaged, "the catalog lacks the checkpoint of pool {}", record.name);
    pools_[{record.owner, record.name}] = open(record, *checkpoint);
  }
}

Task<> Pools::adopt(store::PoolRecord record, std::vector<store::Checkpoint> lineage) {
  const PoolPtr pool = open(record, lineage.at(lineage.size() - 1));
  const auto turn = co_await editing_.enter();
  const auto store = [&] {
    context_.catalog.together([&] {
      for (const store::Checkpoint& checkpoint : lineage) context_.catalog.checkpoints().adopt(checkpoint);
      context_.catalog.belongings().put_pool(record);
    });
  };
  co_await context_.catalog_thread.run(store);
  if (const PoolPtr old = std::exchange(pools_[{record.owner, record.name}], pool)) close(*old);
  tasks_.spawn("filling a pool", keep_full(pool));
}

void Pools::start() {
  for (const auto& [key, pool] : pools_) tasks_.spawn("filling a pool", keep_full(pool));
}

void Pools::stop() {
  for (const auto& [key, pool] : std::exchange(pools_, {})) close(*pool);
}

void Pools::close(Pool& pool) {
  pool.is_closed = true;
  for (const SandboxPtr& copy : std::exchange(pool.ready, {})) engine_.discard(copy);
  changed_.notify();
}

Pools::PoolPtr Pools::get(const std::string& owner, const std::string& name) const {
  const auto found = pools_.find({owner, name});
  if (found == pools_.end())
    fail(Errc::not_found, "there is no pool {}; `cubby pool ls` lists them", in_quotes(name));
  return found->second;
}

std::vector<Pools::PoolPtr> Pools::list(const std::optional<std::string>& owner) const {
  std::vector<PoolPtr> found;
  for (const auto& [key, pool] : pools_) {
    if (key.first == owner.value_or(key.first)) found.push_back(pool);
  }
  return found;
}

Task<Pools::PoolPtr> Pools::set(std::string name, SandboxPtr source, std::optional<std::string> reference,
                                std::uint64_t size) {
  constexpr std::size_t kMaxPools = 100;
  sandbox::check_name(name);
  if (size > kMaxSize) fail(Errc::invalid_argument, "a pool can have {} copies", kMaxSize);
  const std::string owner = source->record().owner;
  if (!pools_.contains({owner, name}) && list(owner).size() >= kMaxPools)
    fail(Errc::no_space, "an owner can have {} pools", kMaxPools);

  if (source->settings().recording)
    fail(Errc::invalid_argument,
         "sandbox {} is recorded, and a pool's copies cannot be; `cubby fork` makes copies that are",
         source->record().name);

  const auto pool = std::make_shared<Pool>();
  const sandbox::Timeline timeline = source->timeline();
  Task<sandbox::Moment> finding =
      reference ? timeline.find(*reference) : source->save(sandbox::WithMemory::if_possible);
  pool->moment = co_await std::move(finding);
  pool->moment.state = {};
  pool->layers = context_.vault.layers().lease(pool->moment.tree.hash());
  pool->settings = inherited_settings(source->settings());
  pool->settings.ttl.reset();
  pool->settings.space.clear();
  if (pool->moment.memory.hash())
    co_await sandbox::check_memory(context_, pool->settings, pool->moment.memory.hash(),
                                   "use a checkpoint without memory");
  pool->record = {.owner = owner,
                  .name = name,
                  .source = source->record().name,
                  .checkpoint = pool->moment.checkpoint.id,
                  .memory = pool->moment.memory.hash(),
                  .settings = sandbox::to_stored(pool->settings),
                  .size = size,
                  .created = wall_now()};
  {
    const auto turn = co_await editing_.enter();
    context_.check_owner(owner);
    const auto store = [&] {
      if (!context_.catalog.checkpoints().find(pool->record.checkpoint))
        fail(Errc::not_found, "the sandbox has been removed");
      context_.catalog.belongings().put_pool(pool->record);
    };
    co_await context_.catalog_thread.run(store);
    if (const PoolPtr old = std::exchange(pools_[{owner, name}], pool)) close(*old);
  }
  tasks_.spawn("filling a pool", keep_full(pool));
  while (pool->ready.size() + pool->hits < size && pool->problem.empty() && !pool->is_closed)
    co_await changed_.wait();
  if (pool->problem.empty()) co_return pool;
  fail(Errc::unavailable,
       "pool {0} is set, but has {1} of {2} copies: {3}; it goes on trying until `cubby pool rm {0}`", name,
       pool->ready.size(), size, pool->problem);
}

Task<> Pools::remove(PoolPtr pool) {
  const auto turn = co_await editing_.enter();
  if (pool->is_closed) co_return;
  const auto forget = [&] {
    context_.catalog.belongings().remove_pool(pool->record.owner, pool->record.name);
  };
  co_await context_.catalog_thread.run(forget);
  pools_.erase({pool->record.owner, pool->record.name});
  close(*pool);
  context_.vault.on_garbage();
}

Task<SandboxPtr> Pools::make_copy(PoolPtr pool) {
  NewSandbox request = fork_request(pool->record.owner, pool->record.source, pool->settings, pool->moment);
  request.settings.pool = pool->record.name;
  request.settings.history = false;
  const SandboxPtr copy = co_await engine_.create(std::move(request));
  Rollback discard{[&] { engine_.discard(copy); }};
  if (const std::string notice = copy->take_notice(); !notice.empty()) throw Error(Errc::unavailable, notice);
  co_await copy->make_ready();
  discard.dismiss();
  co_return copy;
}

void Pools::drop_dead(Pool& pool) {
  std::erase_if(pool.ready, [&](const SandboxPtr& copy) {
    if (copy->is_running()) return false;
    engine_.discard(copy);
    return true;
  });
}

Task<> Pools::keep_full(PoolPtr pool) {
  while (!pool->is_closed) {
    drop_dead(*pool);
    if (pool->ready.size() >= pool->record.size || Clock::now() < pool->due) {
      const auto until = Clock::now() < pool->due ? pool->due : Clock::now() + kRetryGap;
      co_await changed_.wait_until(until);
      continue;
    }
    try {
      const SandboxPtr copy = co_await make_copy(pool);
      pool->ready.push_back(copy);
      pool->problem.clear();
      if (pool->is_closed) close(*pool);
    } catch (const Error& error) {
      pool->problem = error.what();
      pool->due = Clock::now() + kRetryGap;
    }
    changed_.notify();
  }
}

Task<SandboxPtr> Pools::take(PoolPtr pool) {
  drop_dead(*pool);
  if (!pool->ready.empty()) pool->due = Clock::now() + kRefillDelay;
  changed_.notify();
  if (pool->ready.empty()) {
    ++pool->misses;
    co_return co_await make_copy(pool);
  }
  ++pool->hits;
  const SandboxPtr copy = pool->ready.front();
  pool->ready.pop_front();
  co_return copy;
}

}  // namespace cubby::engine
