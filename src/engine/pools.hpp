// Ready copies of a checkpoint. A copy is a fork that nobody can find until it is claimed, and it never comes
// back.
#pragma once

#include <deque>

#include "sandbox/sandbox.hpp"

namespace cubby::engine {

class Engine;

class Pools {
 public:
  static constexpr std::uint64_t kMaxSize = 1000;

  struct Pool {
    store::PoolRecord record;
    sandbox::Settings settings;
    sandbox::Moment moment;
    snapshot::LayerCache::Lease layers;
    std::deque<std::shared_ptr<sandbox::Sandbox>> ready;
    std::string problem;  // why the last copy could not be made
    std::uint64_t hits = 0;
    std::uint64_t misses = 0;
    Clock::time_point due;  // of the next copy
    bool is_closed = false;
  };
  using PoolPtr = std::shared_ptr<Pool>;

  Pools(Engine& engine, const sandbox::Context& context) : engine_(engine), context_(context) {}

  // Call the first before anything else, and the second once sandboxes can be made.
  void load();
  void start();
  void stop();
  Task<> shut_down() { return tasks_.join(); }

  // Replaces any pool of that name, and returns when it is full. With no reference, the copies are of the
  // sandbox as it is now, with its processes where they can be saved.
  Task<PoolPtr> set(std::string name, std::shared_ptr<sandbox::Sandbox> source,
                    std::optional<std::string> reference, std::uint64_t size);
  Task<> remove(PoolPtr pool);
  // One that another home has set. `lineage` ends with its checkpoint, whose trees the caller has pinned.
  Task<> adopt(store::PoolRecord record, std::vector<store::Checkpoint> lineage);
  // Throws if there is none.
  PoolPtr get(const std::string& owner, const std::string& name) const;
  // With no owner, those of all.
  std::vector<PoolPtr> list(const std::optional<std::string>& owner) const;

  // If none is ready, it makes one.
  Task<std::shared_ptr<sandbox::Sandbox>> take(PoolPtr pool);

 private:
  Task<std::shared_ptr<sandbox::Sandbox>> make_copy(PoolPtr pool);
  PoolPtr open(const store::PoolRecord& record, const store::Checkpoint& checkpoint);
  Task<> keep_full(PoolPtr pool);
  void drop_dead(Pool& pool);
  void close(Pool& pool);

  Engine& engine_;
  const sandbox::Context& context_;
  std::map<std::pair<std::string, std::string>, PoolPtr> pools_;
  Turnstile editing_;
  Condition changed_;
  TaskGroup tasks_;
};

}  // namespace cubby::engine
