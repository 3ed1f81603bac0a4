// Finding out what has changed, and deciding when it goes up.
#include "fleet/remote.hpp"

#include <mutex>

#include "async/pause.hpp"
#include "base/fs.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "engine/environments/environments.hpp"

namespace cubby::fleet {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kUploaders = 8;
// The rest of a burst goes with its first change.
constexpr auto kGathering = 200ms;
constexpr auto kSweepGap = 1s;
constexpr auto kFlushPatience = 60s;

void keep_older(std::optional<WallTime>& oldest, std::optional<WallTime> time) {
  if (time && (!oldest || time < oldest)) oldest = time;
}

}  // namespace

// From the catalog's thread. Only the loop's uses `remote`.
struct Remote::Inbox {
  std::mutex mutex;
  std::map<std::string, WallTime> subjects;
  Remote* remote = nullptr;
};

Remote::Remote(engine::Engine& engine, std::string home, Setup setup, std::string node, bool is_in_fleet)
    : engine_(engine),
      home_(std::move(home)),
      setup_(std::move(setup)),
      node_(std::move(node)),
      is_in_fleet_(is_in_fleet),
      bucket_(setup_.place, setup_.variables(engine.keyring()), join_path(home_, "bucket"), setup_.ledger),
      inbox_(std::make_shared<Inbox>()) {}

Remote::~Remote() {
  inbox_->remote = nullptr;
}

Task<> Remote::start(OnCommons on_commons) {
  on_commons_ = std::move(on_commons);
  inbox_->remote = this;
  const auto listener = [weak = std::weak_ptr(inbox_)](const std::string& subject) {
    const std::shared_ptr<Inbox> inbox = weak.lock();
    if (!inbox) return;
    const std::scoped_lock lock(inbox->mutex);
    // A command's record does not wake the loop while the last one's is waiting.
    if (!inbox->subjects.emplace(subject, wall_now()).second || inbox->subjects.size() > 1) return;
    post_to_loop([inbox] {
      if (inbox->remote != nullptr) inbox->remote->changed_.notify();
    });
  };
  std::map<std::string, std::string> stored;
  std::vector<store::SpaceRecord> spaces;
  const auto read_all = [&](store::Catalog& catalog) {
    catalog.holdings().listen(listener);
    stored = catalog.holdings().all();
    spaces = catalog.belongings().spaces();
  };
  co_await engine_.with_catalog(read_all);
  for (const auto& [key, record] : stored) {
    if (key.starts_with(bucket::kCommons)) continue;
    const auto holding = std::make_shared<Holding>();
    static_cast<Held&>(*holding) = wire::decode<Held>(record);
    holdings_[holding->name] = holding;
    const bucket::Head& head = holding->version.head;
    for (const std::string& id : head.ids) by_id_[id] = holding->name;
    if (const std::string id = id_of(engine_, holding->name); holding->is_away && !id.empty()) {
      holding->is_away = false;
      // A namesake, made while the bucket was out of use, must not take its place.
      if (!std::ranges::binary_search(head.ids, id)) forget(holding);
    }
    holding->last_use = WallTime(Millis(head.made_ms));
    holding->may_be_lost = true;
    const bool was_active = holding->version.is_there() && Summary::of(holding->version).is_active;
    holding->may_be_torn = was_active || holding->behind_ms != 0;
    mark(holding, was_active ? holding->last_use : wall_now());
    if (holding->behind_ms != 0) mark(holding, WallTime(Millis(holding->behind_ms)));
  }
  for (const store::SpaceRecord& space : spaces) {
    if (space.tree) touch({.kind = Kind::space, .owner = space.owner, .name = space.name});
  }
  sweep();
  tasks_.spawn("looking for changes to upload", keep_sweeping());
  for (std::size_t count = 0; count < kUploaders; ++count) tasks_.spawn("uploading", keep_uploading());
}

Task<> Remote::flush() {
  is_flushing_ = true;
  absorb();
  sweep();
  changed_.notify();
  const auto deadline = Clock::now() + kFlushPatience;
  const auto is_hopeful = [](const auto& entry) { return entry.second->problem.empty(); };
  while ((uploading_ > 0 || std::ranges::any_of(queue_, is_hopeful)) && Clock::now() < deadline &&
         !(bucket_.s3().is_ailing() && Clock::now() > deadline - kFlushPatience + 2s)) {
    co_await changed_.wait_until(Clock::now() + 10ms);
  }
}

Task<> Remote::shut_down(bool flushes) {
  if (flushes) co_await flush();
  stopping_ = true;
  bucket_.s3().cancel();
  changed_.notify();
  co_await tasks_.join();
  for (const auto& [name, holding] : holdings_) {
    if (!holding->changed) continue;
    holding->behind_ms = to_epoch_ms(*holding->changed);
    store(*holding);
  }
}

HoldingPtr Remote::find(const Name& name) const {
  const auto found = holdings_.find(name);
  return found == holdings_.end() ? nullptr : found->second;
}

HoldingPtr Remote::hold(const Name& name) {
  HoldingPtr& holding = holdings_[name];
  if (!holding) (holding = std::make_shared<Holding>())->name = name;
  return holding;
}

std::optional<Name> Remote::name_with_id(const std::string& id) const {
  if (const SandboxPtr sandbox = engine_.with_id(id)) return name_of(*sandbox);
  if (const store::VolumeRecord* volume = engine_.volumes().with_id(id))
    return Name{.kind = Kind::volume, .owner = volume->owner, .name = volume->name};
  if (const auto& all = engine_.environments().all(); all.contains(id))
    return Name{
        .kind = Kind::environment, .owner = all.at(id)->record.owner, .name = all.at(id)->record.name};
  return by_id_.contains(id) ? std::optional(by_id_.at(id)) : std::nullopt;
}

Name Remote::resolve(const Name& given) const {
  if (given.kind == Kind::sandbox && given.name.find('/') != std::string::npos)
    return {.kind = Kind::environment, .owner = given.owner, .name = std::string(cut(given.name, '/').first)};
  const std::optional<Name> by_id = is_here(given) ? std::nullopt : name_with_id(given.name);
  return by_id && by_id->owner == given.owner ? *by_id : given;
}

bool Remote::is_here(const Name& name) const {
  if (name.kind != Kind::space) return !id_of(engine_, name).empty();
  const HoldingPtr holding = find(name);
  if (holding && holding->is_away) return false;
  return (holding && holding->version.is_there()) || engine_.spaces().tree({name.owner, name.name}).hash() ||
         !users_of(engine_, name).empty();
}

std::vector<Name> Remote::removed(const std::string& owner) const {
  std::vector<Name> names;
  for (const auto& [name, holding] : holdings_) {
    if (name.owner == owner && holding->version.is_there() && !holding->is_away && !is_here(name))
      names.push_back(name);
  }
  return names;
}

Remote::Use Remote::use(const Name& name, bool only_looks) {
  const HoldingPtr holding = hold(name);
  ++holding->uses;
  return {holding.get(), [holding, only_looks](Holding* /*same*/) {
            --holding->uses;
            if (!only_looks) holding->last_use = wall_now();
            holding->settled.notify();
          }};
}

void Remote::store(const Holding& holding) {
  const sandbox::Context& context = engine_.context();
  context.catalog_thread.post("noting an upload",
                              [&context, key = key_of(holding.name), record = wire::encode(holding)] {
                                context.catalog.holdings().put(key, record);
                              });
}

void Remote::forget(const HoldingPtr& holding) {
  for (const std::string& id : holding->version.head.ids) by_id_.erase(id);
  const sandbox::Context& context = engine_.context();
  if (!holding->version.tag.empty()) {
    context.catalog_thread.post("forgetting an upload", [&context, key = key_of(holding->name)] {
      context.catalog.holdings().remove(key);
    });
  }
  // Others may be waiting for its turn, so only a sweep drops it.
  holding->version = {};
  holding->is_away = holding->may_be_lost = false;
  holding->changed.reset();
  holding->sending.reset();
  holding->problem.clear();
  holding->states.clear();
  holding->pace = {};
  holding->due = {};
  holding->packer = {};
  holding->parcel = {};
  holding->covered.clear();
  holding->behind_ms = holding->named = holding->sent = 0;
}

void Remote::mark(const HoldingPtr& holding, WallTime time) {
  keep_older(holding->changed, time);
  schedule(holding);
}

void Remote::schedule(const HoldingPtr& holding) {
  if (std::exchange(holding->is_queued, true)) return;
  queue_.emplace(std::max(holding->due, Clock::now() + kGathering), holding);
  changed_.notify();
}

void Remote::absorb() {
  std::map<std::string, WallTime> subjects;
  {
    const std::scoped_lock lock(inbox_->mutex);
    subjects.swap(inbox_->subjects);
  }
  for (const auto& [subject, time] : subjects) {
    const auto [owner, space] = cut(subject, '/');
    const SandboxPtr sandbox = engine_.with_id(subject);
    if (subject.empty()) on_commons_();
    if (!space.empty())
      mark(hold({.kind = Kind::space, .owner = std::string(owner), .name = std::string(space)}), time);
    if (const auto name = name_with_id(subject); name && (!sandbox || travels(*sandbox)))
      mark(hold(*name), time);
  }
}

void Remote::note_writes(const Name& name, engine::Sandbox& sandbox) {
  sandbox::Recorder& recorder = sandbox.recorder();
  if (const auto oldest = recorder.take_oldest_saved(); oldest && travels(sandbox)) mark(hold(name), *oldest);
  if (sandbox.settings().volumes.empty()) return;
  // Nothing watches a volume, so it is looked at whenever something could have written to it.
  const bool is_alone = recorder.is_alone() || !sandbox.is_running() || sandbox.is_frozen();
  const std::uint64_t seen = is_alone ? recorder.admissions() : kMaxSize;
  if (std::exchange(admissions_[sandbox.record().id], seen) == seen && is_alone) return;
  touch_volumes(sandbox);
}

void Remote::touch_volumes(const engine::Sandbox& sandbox) {
  for (const Name& need : needs_of(sandbox)) {
    if (need.kind == Kind::volume) mark(hold(need), swept_);
  }
}

void Remote::notice(const Name& name, const std::string& states) {
  const HoldingPtr holding = hold(name);
  if (std::exchange(holding->sweep, sweeps_) == sweeps_) return;
  const std::string seen = fmt::format("{} {}", states, Clock::now() < holding->claimed_until);
  if (std::exchange(holding->states, seen) != seen) mark(holding, wall_now());
}

// For what the catalog does not say: a machine's start and end, and whatever has gone.
void Remote::sweep() {
  ++sweeps_;
  const WallTime began = wall_now();
  std::map<Name, std::string> states;
  for (const auto& [id, environment] : engine_.environments().all()) {
    if (environment->is_whole)
      states[{
          .kind = Kind::environment, .owner = environment->record.owner, .name = environment->record.name}] =
          id;
  }
  for (const auto& [id, volume] : engine_.volumes().all())
    states[{.kind = Kind::volume, .owner = volume.owner, .name = volume.name}] = id;
  for (const SandboxPtr& sandbox : engine_.all()) {
    if (!engine_.with_id(sandbox->record().id)) continue;
    const Name name = name_of(*sandbox);
    note_writes(name, *sandbox);
    if (!travels(*sandbox) || (name.kind == Kind::environment && !states.contains(name))) continue;
    states[name] += sandbox->record().id + sandbox->state();
    if (sandbox->is_running()) hold(name)->last_use = began;
    for (const Name& need : needs_of(*sandbox)) states[need] += sandbox->is_running() ? "r" : "s";
  }
  for (const auto& [name, state] : states) notice(name, state);
  std::erase_if(admissions_, [&](const auto& entry) { return !engine_.with_id(entry.first); });
  for (const auto& [name, holding] : holdings_) consider(holding);
  std::erase_if(holdings_, [&](const auto& entry) {
    return entry.second.use_count() == 1 && entry.second->version.tag.empty() &&
           entry.second->sweep != sweeps_;
  });
  swept_ = began;
}

// NOLINTBEGIN(misc-no-recursion): each eviction is a task of its own
void Remote::consider(const HoldingPtr& holding) {
  const bucket::Head& head = holding->version.head;
  if (holding->is_away) {
    if (head.expiry_ms != 0 && WallTime(Millis(head.expiry_ms)) < wall_now()) mark(holding, wall_now());
    return;
  }
  if (holding->name.kind == Kind::space && is_here(holding->name)) notice(holding->name, "");
  if (holding->sweep != sweeps_) {
    if (!holding->version.tag.empty() && holding->uses == 0) mark(holding, wall_now());
    return;
  }
  const Millis patience(setup_.evict_after_ms);
  if (patience == 0ms || holding->name.kind > Kind::environment || holding->uses > 0 || holding->changed ||
      wall_now() - holding->last_use < patience || is_evicting_ || is_flushing_ || bucket_.s3().is_ailing()) {
    return;
  }
  for (const SandboxPtr& sandbox : sandboxes_of(engine_, holding->name)) {
    if (sandbox->is_running() || wakes_by_itself(*sandbox)) {
      holding->last_use = wall_now();
      return;
    }
  }
  is_evicting_ = true;
  tasks_.spawn("moving an idle sandbox to the bucket", evict(holding));
}

Task<> Remote::evict(HoldingPtr holding) {
  try {
    co_await leave(holding->name, /*only_if_idle=*/true);
  } catch (const std::exception& error) {
    log::info("{} stays on this disk: {}", holding->name.text(), error.what());
  }
  holding->last_use = wall_now();
  is_evicting_ = false;
  for (const auto& [name, other] : holdings_) {
    if (other->sweep == sweeps_) consider(other);
  }
}

// NOLINTEND(misc-no-recursion)

Task<> Remote::keep_sweeping() {
  for (auto next = Clock::now() + kSweepGap; !stopping_;) {
    co_await changed_.wait_until(next);
    if (Clock::now() >= next) {
      sweep();
      next = Clock::now() + kSweepGap;
    }
    absorb();
    // What changes meanwhile gathers in the inbox, and wakes nobody.
    if (!stopping_) co_await pause_until(std::min(next, Clock::now() + kGathering / 2));
  }
}

Task<> Remote::keep_uploading() {
  while (!stopping_) {
    auto next = queue_.begin();
    while (is_flushing_ && next != queue_.end() && !next->second->problem.empty()) ++next;
    if (next == queue_.end()) {
      co_await changed_.wait();
    } else if (!is_flushing_ && Clock::now() < next->first) {
      co_await changed_.wait_until(next->first);
    } else {
      const HoldingPtr holding = queue_.extract(next).mapped();
      ++uploading_;
      const Push usual;
      if (holding->changed || holding->may_be_lost) co_await attempt(upload_in_turn(holding, usual));
      --uploading_;
      holding->is_queued = false;
      if (holding->changed || holding->may_be_lost) schedule(holding);
    }
  }
}

std::optional<WallTime> Remote::behind_since(const Name& name) {
  absorb();
  std::set<Name> names{name};
  std::optional<WallTime> oldest;
  for (const SandboxPtr& sandbox : sandboxes_of(engine_, name)) {
    note_writes(name, *sandbox);
    keep_older(oldest, sandbox->recorder().unsaved_since());
    for (const Name& need : needs_of(*sandbox)) names.insert(need);
  }
  for (const Name& one : names) {
    const HoldingPtr holding = find(one);
    if (holding && holding->is_away) continue;
    if (!holding || holding->version.head.trees.empty()) keep_older(oldest, swept_);
    if (!holding) continue;
    keep_older(oldest, holding->changed);
    keep_older(oldest, holding->sending);
  }
  return oldest;
}

Remote::Backlog Remote::backlog() {
  sweep();
  Backlog found;
  for (const auto& [name, holding] : holdings_) {
    found.away += holding->is_away ? 1 : 0;
    if (!holding->problem.empty()) found.problem = fmt::format("{}: {}", name.text(), holding->problem);
    const std::optional<WallTime> since = holding->sweep == sweeps_ ? behind_since(name) : holding->changed;
    if (!since) continue;
    ++found.behind;
    found.lag = std::max(found.lag, wall_now() - *since);
  }
  return found;
}

void Remote::doubt_all() {
  for (const auto& [name, holding] : holdings_) {
    holding->may_be_lost = holding->version.is_there();
    schedule(holding);
  }
}

Task<> Remote::read_notices() {
  const std::map<std::string, std::string> notices =
      co_await queries_.run([&] { return bucket_.notices(node_); });
  if (notices.empty()) co_return;
  std::set<std::string> keys;
  for (const auto& [notice, key] : notices) keys.insert(key);
  for (const auto& [name, holding] : holdings_) {
    if (!keys.contains(key_of(name))) continue;
    holding->may_be_lost = holding->version.is_there();
    schedule(holding);
  }
  const auto clear = [&] {
    for (const auto& [notice, key] : notices) bucket_.s3().remove(notice);
  };
  co_await queries_.run(clear);
}

}  // namespace cubby::fleet
