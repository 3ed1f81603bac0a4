#include "engine/upkeep.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/rollback.hpp"
#include "sandbox/settings.hpp"
#include "sandbox/timeline.hpp"
#include "store/collection.hpp"
#include "store/reach.hpp"

namespace cubby::engine {
namespace {

using namespace std::chrono_literals;
using store::Checkpoint;

constexpr auto kMinGap = 30s;
// What the last daemon had no time to collect.
constexpr auto kFirstCollection = 10min;
constexpr std::size_t kKeptCopies = 20;
constexpr double kToleratedWaste = 0.2;
constexpr std::size_t kMaxReports = 1000;

struct Subject {
  std::string sandbox;
  Checkpoint checkpoint;
  std::string holder;  // instead of those two
  std::array<store::Pin, 5> trees;
};

void check_trees(store::ObjectStore& objects, const std::vector<Subject>& subjects, Checked& checked) {
  const Subject* subject = nullptr;
  const auto report = [&](const std::string& path, const std::string& problem) {
    if (checked.damage.size() == kMaxReports) return;
    checked.damage.push_back(
        {.sandbox = subject->sandbox,
         .checkpoint = subject->checkpoint.id,
         .path = path,
         .problem = subject->holder.empty() ? problem : fmt::format("in {}: {}", subject->holder, problem)});
  };
  std::set<store::Hash> damaged;
  const auto verify = [&](const store::Hash& object) {
    try {
      objects.get(object);
    } catch (const Error& error) {
      if (error.code() == Errc::damaged) damaged.insert(object);
      throw;
    }
  };
  store::Reach reach(objects, {.on_object = verify, .on_damage = report});
  for (const Subject& next : subjects) {
    subject = &next;
    const std::size_t before = checked.damage.size();
    const bool is_damaged = std::ranges::any_of(
        next.trees, [&](const store::Pin& tree) { return reach.add(tree.hash()).damaged; });
    if (is_damaged && checked.damage.size() == before)
      report("", "it has a damaged file that is named above");
  }
  for (const store::Hash& object : damaged) objects.forget(object);
  checked.checkpoints = static_cast<std::uint64_t>(std::ranges::count(subjects, "", &Subject::holder));
  checked.objects = reach.objects().size();
}

// A job with a key that has no end can run again only from the checkpoint before it.
std::set<std::string> before_unfinished_keys(const std::vector<store::Checkpoint>& oldest_first) {
  std::map<std::string, std::string> by_job;
  for (const store::Checkpoint& mark : oldest_first) {
    if (!mark.request.empty()) by_job[mark.job] = mark.parent;
    if (!mark.key.empty() && mark.kind == store::Checkpoint::Kind::command) by_job.erase(mark.job);
  }
  std::set<std::string> found;
  for (const auto& [job, before] : by_job) found.insert(before);
  return found;
}

}  // namespace

Upkeep::Upkeep(sandbox::Vault& vault, store::Catalog& catalog, Workers& catalog_thread)
    : vault_(vault),
      catalog_(catalog),
      catalog_thread_(catalog_thread),
      due_(Clock::now() + kFirstCollection),
      gap_(kMinGap) {
  tasks_.spawn("collecting", collect_on_request());
}

Task<> Upkeep::shut_down() {
  stopping_ = true;
  changed_.notify();
  co_await tasks_.join();
}

void Upkeep::request() {
  if (due_ <= Clock::now() + gap_) return;
  due_ = Clock::now() + gap_;
  changed_.notify();
}

Task<> Upkeep::collect_on_request() {
  while (!stopping_) {
    if (due_ == Clock::time_point::max()) {
      co_await changed_.wait();
    } else if (Clock::now() < due_) {
      co_await changed_.wait_until(due_);
    } else {
      const auto began = Clock::now();
      due_ = Clock::time_point::max();
      try {
        co_await collect(/*thorough=*/false);
      } catch (const Error& error) {
        log::failure("collecting", error);
      }
      gap_ = std::max<Clock::duration>(kMinGap, (Clock::now() - began) * 20);
    }
  }
}

// On the catalog's thread.
std::uint64_t Upkeep::thin() {
  store::Checkpoints& checkpoints = catalog_.checkpoints();
  const std::vector<std::string> fork_points = checkpoints.fork_points();
  std::set<std::string> spared(fork_points.begin(), fork_points.end());
  const std::vector<store::SandboxRecord> sandboxes = catalog_.sandboxes();
  for (const store::SandboxRecord& sandbox : sandboxes) {
    if (const auto head = checkpoints.find(sandbox.head)) spared.insert({head->id, head->previous});
  }
  std::vector<std::string> chosen;
  for (const store::SandboxRecord& sandbox : sandboxes) {
    const std::uint64_t limit = sandbox::from_stored(sandbox.settings).limits.disk.value_or(kMaxSize);
    const std::vector<store::Checkpoint> own = checkpoints.own(sandbox.id);
    spared.merge(before_unfinished_keys(own));
    // A replay compares each step's files with these.
    for (const store::Checkpoint& checkpoint : own) {
      const bool is_step =
          checkpoint.kind != Checkpoint::Kind::progress && checkpoint.kind != Checkpoint::Kind::background;
      if (checkpoint.recording && is_step) spared.insert(checkpoint.id);
    }
    std::ranges::move(sandbox::choose_to_thin(own, spared, wall_now(), vault_.settings().keep, limit),
                      std::back_inserter(chosen));
  }
  checkpoints.thin(chosen);
  return chosen.size();
}

Task<Collected> Upkeep::collect(bool thorough) {
  const auto turn = co_await turns_.enter();
  try {
    co_await before_collecting(thorough);
  } catch (const Error& error) {
    if (error.code() != Errc::no_space) throw;
  }
  Turnstile::Turn unverified;
  if (thorough) unverified = co_await vault_.pause_verifying();
  Collected collected;
  std::optional<store::Collection> collection;
  co_await thread_.run([&] { collection.emplace(vault_.objects()); });
  std::vector<store::Hash> roots;
  const auto find_roots = [&] {
    try {
      catalog_.checkpoints().remove_orphans();
      catalog_.checkpoints().expire_copies(wall_now() - std::chrono::weeks(1), thorough ? 0 : kKeptCopies);
      collected.thinned = thin();
    } catch (const Error& error) {
      // What is unused already can go all the same, which makes room for the next try.
      if (error.code() != Errc::no_space) throw;
    }
    // A tree is pinned from before the catalog names it until afterwards, so the pins come first.
    roots = vault_.objects().pinned();
    std::ranges::copy(catalog_.checkpoints().roots(), std::back_inserter(roots));
  };
  co_await catalog_thread_.run(find_roots);
  const auto sweep = [&] {
    const std::set<store::Hash> wanted(roots.begin(), roots.end());
    collected.freed = vault_.layers().evict(&wanted, thorough) + vault_.memories().keep_only(wanted);
    // A new layer is made by comparing with the tree of an old one.
    std::ranges::copy(vault_.layers().trees(), std::back_inserter(roots));
    try {
      const store::Collection::Result result = collection->run(roots, thorough ? 0 : kToleratedWaste);
      collected.freed += result.freed;
      collected.kept = result.kept;
    } catch (const Error& error) {
      if (error.code() != Errc::damaged) throw;
      fail(error.code(),
           "the store is damaged ({}); `cubby fsck` names the sandboxes, and removing them lets gc go on",
           error.what());
    }
  };
  co_await thread_.run(sweep);
  co_return collected;
}

Task<Checked> Upkeep::check() {
  const auto turn = co_await turns_.enter();
  Checked checked;
  std::vector<Subject> subjects;
  const auto list = [&] {
    for (const std::string& problem : catalog_.check_integrity())
      checked.damage.push_back({.problem = "catalog: " + problem});
    for (const store::SandboxRecord& sandbox : catalog_.sandboxes()) {
      if (sandbox.files.memory)
        subjects.push_back({.holder = "the memory of " + sandbox.name,
                            .trees = {vault_.objects().pin(sandbox.files.memory)}});
      for (const Checkpoint& checkpoint : catalog_.checkpoints().history(sandbox.id)) {
        subjects.push_back(
            {.sandbox = sandbox.name,
             .checkpoint = {.id = checkpoint.id},
             .trees = {vault_.objects().pin(checkpoint.tree), vault_.objects().pin(checkpoint.shared),
                       vault_.objects().pin(checkpoint.state), vault_.objects().pin(checkpoint.memory),
                       vault_.objects().pin(checkpoint.recording)}});
      }
    }
    for (const store::ImageRecord& image : catalog_.images().all())
      subjects.push_back({.holder = "the image " + image.name, .trees = {vault_.objects().pin(image.tree)}});
    for (const store::SpaceRecord& space : catalog_.belongings().spaces())
      subjects.push_back({.holder = "the space " + space.name, .trees = {vault_.objects().pin(space.tree)}});
    for (const store::TemplateRecord& one : catalog_.belongings().templates())
      subjects.push_back({.holder = "the template " + one.name,
                          .trees = {vault_.objects().pin(one.tree), vault_.objects().pin(one.memory)}});
    for (const store::PoolRecord& pool : catalog_.belongings().pools())
      subjects.push_back({.holder = "the pool " + pool.name, .trees = {vault_.objects().pin(pool.memory)}});
    for (const store::EnvironmentRecord& one : catalog_.environments().all()) {
      const std::string holder = "the mocks of the environment " + one.name;
      subjects.push_back({.holder = holder,
                          .trees = {vault_.objects().pin(one.documents), vault_.objects().pin(one.mocks)}});
      for (const store::EnvironmentCheckpoint& checkpoint : catalog_.environments().history(one.id))
        subjects.push_back({.holder = holder, .trees = {vault_.objects().pin(checkpoint.mocks)}});
    }
    for (const store::Hash& tree : catalog_.images().step_trees()) {
      subjects.push_back({.holder = "a cached step, which `cubby gc --caches` drops",
                          .trees = {vault_.objects().pin(tree)}});
    }
  };
  co_await catalog_thread_.run(list);
  const auto read = [&] {
    check_trees(vault_.objects(), subjects, checked);
    for (const store::Hash& layer : vault_.layers().trees()) {
      if (const auto path = vault_.verify_layer(layer, sandbox::Vault::Occasion::check)) {
        checked.damage.push_back(
            {.path = *path,
             .problem = "a cached layer was damaged; it is dropped, and the sandboxes on it are stopped",
             .repaired = true});
      }
    }
  };
  co_await thread_.run(read);
  co_return checked;
}

}  // namespace cubby::engine
