// How something leaves this node: of its own accord, or because another has taken it.
#include <algorithm>

#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "bucket/parallel.hpp"
#include "engine/environments/environments.hpp"
#include "fleet/remote.hpp"

// NOLINTBEGIN(misc-no-recursion): what uses something has no users itself
namespace cubby::fleet {
namespace {

using bucket::Version;

constexpr int kMaxTries = 5;
constexpr std::size_t kMaxFates = 1000;

// While the result lives, requests for it wait.
auto bar(const HoldingPtr& holding) {
  holding->is_leaving = true;
  return Rollback([holding] {
    holding->is_leaving = false;
    holding->settled.notify();
  });
}

// Sleep never ends a process, but a machine that stands still cannot leave.
Task<> put_to_rest(SandboxPtr sandbox) {
  if (sandbox->is_running()) co_await sandbox->sleep();
  if (sandbox->is_running()) {
    log::info("sandbox {} leaves without its processes, because {}", sandbox->record().name,
              sandbox->sleep_problem());
    co_await sandbox->stop();
  }
  co_await sandbox->save();
}

bool has_more_than(const Summary& now, const store::Hash& parcel, const Version& uploaded) {
  if (!uploaded.is_there() || uploaded.head.trees.empty()) return !now.is_vacant();
  const Summary then = Summary::of(uploaded);
  if (now.name.kind == Kind::space)
    return now.documents.at(0).tree && now.documents[0].tree != then.documents.at(0).tree;
  if (now.name.kind == Kind::volume) return parcel != uploaded.head.trees[0];
  return now.plan != then.plan || now.latest != then.latest ||
         !std::ranges::equal(now.sandboxes, then.sandboxes, {}, &Summary::Sandbox::checkpoint,
                             &Summary::Sandbox::checkpoint);
}

}  // namespace

Task<> Remote::drop(Name name) {
  for (const SandboxPtr& sandbox : sandboxes_of(engine_, name))
    sandbox->condemn("the sandbox has left this node");
  if (name.kind == Kind::space) {
    const Load empty{.summary = {.name = name, .documents = {{}}}};
    co_return co_await install(empty, nullptr);
  }
  if (name.kind == Kind::volume)
    co_return co_await engine_.volumes().remove(engine_.volumes().get(name.owner, name.name));
  Task<> removal = name.kind == Kind::sandbox
                       ? engine_.remove(engine_.find(name.owner, name.name))
                       : engine_.environments().remove(engine_.environments().get(name.owner, name.name));
  co_await std::move(removal);
  // They may come back at once, and then their output must not be deleted under them.
  co_await engine_.removals_done();
}

Task<> Remote::send_users_away(Name name, bool only_if_idle) {
  for (const engine::Pools::PoolPtr& pool : engine_.pools().list(name.owner)) {
    if (name.kind != Kind::volume ||
        std::ranges::count(pool->settings.volumes, name.name, &sandbox::VolumeUse::name) == 0)
      continue;
    if (only_if_idle) fail(Errc::conflict, "{} is mounted in the pool {}", name.text(), pool->record.name);
    co_await engine_.pools().remove(pool);
  }
  for (const SandboxPtr& user : users_of(engine_, name)) {
    if (only_if_idle && (user->is_running() || !travels(*user)))
      fail(Errc::conflict, "{} is in use by sandbox {} on node {}, and can be on one node at a time",
           name.text(), user->record().name, node_);
    if (!travels(*user)) engine_.discard(user);
    const Name whole = name_of(*user);
    // One that is on its way back has its own turn, and waits for this to end.
    if (!is_here(whole)) continue;
    const std::exception_ptr failure = co_await attempt(leave(whole, only_if_idle));
    if (failure && is_here(whole)) std::rethrow_exception(failure);
  }
}

Task<> Remote::leave(Name name, bool only_if_idle) {
  const HoldingPtr holding = hold(name);
  const auto turn = co_await holding->turns.enter();
  if (!is_here(name)) co_return;
  const auto is_wanted = [&] { return holding->uses > 0 || summarize(engine_, name).is_active; };
  if (only_if_idle && name.kind <= Kind::environment && is_wanted())
    fail(Errc::conflict, "{} is in use", name.text());
  const auto barred = bar(holding);
  co_await send_users_away(name, only_if_idle);
  Push options{.confirms = true};
  for (int tries = 0;; ++tries) {
    if (tries == kMaxTries || (only_if_idle && is_wanted()))
      fail(Errc::conflict, "{} is in use", name.text());
    for (const SandboxPtr& sandbox : sandboxes_of(engine_, name)) co_await put_to_rest(sandbox);
    co_await upload(holding, options);
    if (!is_here(name)) co_return;
    // This is about to be the only copy.
    std::atomic<bool> is_whole = true;
    const auto look = [&, packs = holding->version.head.packs] {
      bucket::in_parallel(packs.size(), [&](std::size_t at) {
        const std::uint64_t known = bucket_.packs().size_of(packs[at]);
        const auto size = bucket_.s3().size_of(bucket::key_of(packs[at]));
        if (!size || (known != 0 && size != known)) is_whole = false;
      });
    };
    co_await queries_.run(look);
    options.repairs = !is_whole;
    absorb();
    if (is_whole && !holding->changed && !summarize(engine_, name).is_active) break;
  }
  if (holding->version.head.trees.empty() && name.kind != Kind::space)
    fail(Errc::conflict, "{} is still being made", name.text());
  // Without this note, the next daemon would take it to be removed.
  Held away = *holding;
  away.is_away = true;
  const auto note = [&](store::Catalog& catalog) {
    catalog.together([&] { catalog.holdings().put(key_of(name), wire::encode(away)); });
  };
  co_await engine_.with_catalog(note);
  holding->is_away = true;
  if (const std::exception_ptr failure = co_await attempt(drop(name))) {
    holding->is_away = id_of(engine_, name).empty();
    store(*holding);
    std::rethrow_exception(failure);
  }
  holding->packer = {};
  holding->parcel = {};
  holding->covered = {};
  holding->states.clear();
  log::info("{} has left this disk for the bucket", name.text());
  co_await upload(holding, options);
}

// All that is left to do for one that is away.
Task<> Remote::let_go(HoldingPtr holding) {
  bucket::Head head = holding->version.head;
  if (head.expiry_ms != 0 && WallTime(Millis(head.expiry_ms)) < wall_now())
    co_return co_await remove_head(holding);
  if (!is_in_fleet_ && !holding->may_be_lost) co_return;
  const Version there = co_await read(holding->name);
  holding->may_be_lost = false;
  const bool is_ours = there.is_there() && there.head.holder == node_;
  if (is_ours && !is_in_fleet_) co_return;
  if (is_ours) {
    head = there.head;
    head.holder.clear();
    Summary summary = Summary::of(there);
    summary.is_active = false;
    head.details = wire::encode(summary);
    co_await queries_.run([&] { bucket_.write(key_of(holding->name), head, there.tag); });
  }
  forget(holding);
}

// Returns the copy's name.
Task<std::string> Remote::rescue(HoldingPtr holding, Load load) {
  constexpr std::size_t kMaxStem = 28;
  Summary& summary = load.summary;
  summary.name.name = fmt::format("{}-fork-{}", holding->name.name.substr(0, kMaxStem), random_hex(6));
  summary.id = random_id();
  load.contents.set_apart(summary.name.name);
  const std::string name = summary.name.name;
  co_await install(std::move(load), nullptr);
  co_return name;
}

Task<> Remote::lose(HoldingPtr holding, Version there) {
  const Name& name = holding->name;
  const auto barred = bar(holding);
  for (const SandboxPtr& user : users_of(engine_, name)) {
    if (user->is_running()) co_await attempt(user->sleep());
    if (user->is_running()) co_await user->stop();
  }
  for (const SandboxPtr& sandbox : sandboxes_of(engine_, name)) co_await sandbox->stop();
  for (const SandboxPtr& sandbox : sandboxes_of(engine_, name)) co_await sandbox->save();
  std::string fate =
      there.head.is_removed
          ? fmt::format("{} has been removed by another node", name.text())
          : fmt::format("{} has been taken by node {}, at epoch {}", name.text(),
                        printable(there.head.holder.empty() ? "(none now)" : there.head.holder),
                        there.head.epoch);
  co_await send_users_away(name, /*only_if_idle=*/false);
  std::optional<Load> loaded = co_await load(holding);
  const bool is_purged = there.head.is_removed && engine_.keys().is_revoked(name.owner);
  if (loaded && !is_purged && has_more_than(loaded->summary, loaded->parcel.hash(), holding->version)) {
    const std::string copy = co_await rescue(holding, std::move(*loaded));
    fate += fmt::format("; what had not been uploaded from here is in the {} {}", to_string(name.kind), copy);
  }
  if (is_here(name)) co_await drop(name);
  forget(holding);
  log::info("{}", fate);
  if (fates_.size() >= kMaxFates) fates_.erase(fates_.begin());
  fates_[name] = std::move(fate);
}

Task<> Remote::remove(Name name, Version version) {
  const HoldingPtr holding = hold(name);
  const auto turn = co_await holding->turns.enter();
  const bool is_removed = co_await queries_.run([&] { return bucket_.remove(key_of(name), version, node_); });
  if (!is_removed) fail(Errc::conflict, "{} has just changed; try again", name.text());
  if (holding->is_away) forget(holding);
}

}  // namespace cubby::fleet
// NOLINTEND(misc-no-recursion)
