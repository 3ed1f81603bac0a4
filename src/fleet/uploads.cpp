// Sending one thing to the bucket, and what follows if its head is not as this node left it.
#include <algorithm>

#include "base/fs.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/thread_meter.hpp"
#include "engine/environments/environments.hpp"
#include "fleet/remote.hpp"

// NOLINTBEGIN(misc-no-recursion): only a space has users to send first
namespace cubby::fleet {
namespace {

using namespace std::chrono_literals;
using bucket::Effort;
using bucket::Version;
using store::Hash;

constexpr Millis kMinPause = 1s;
constexpr Millis kMaxPause = 5s;
constexpr int kMaxTries = 5;

bool is_due_for_whole(const Holding& holding) {
  const auto small = std::ranges::count_if(holding.version.head.packs, std::not_fn(bucket::is_large));
  return !holding.parcel.hash() || holding.sent > holding.named / 2 + 16_MiB ||
         std::cmp_greater(small, bucket::kMaxSmallPacks);
}

std::vector<Hash> sorted_trees(const std::vector<std::pair<Hash, Hash>>& pairs) {
  std::vector<Hash> trees;
  trees.reserve(pairs.size());
  for (const auto& [like, tree] : pairs) trees.push_back(tree);
  std::ranges::sort(trees);
  return trees;
}

}  // namespace

Task<Version> Remote::read(Name name, Effort effort) {
  co_return co_await queries(effort).run([&] { return bucket_.read(key_of(name), effort); });
}

// Nothing if the catalog lacks it.
Task<std::optional<Remote::Load>> Remote::load(HoldingPtr holding) {
  const Name& name = holding->name;
  const std::vector<SandboxPtr> sandboxes = sandboxes_of(engine_, name);
  for (const SandboxPtr& sandbox : sandboxes) {
    try {
      if (holding->may_be_torn && sandbox->recorder().is_automatic()) co_await sandbox->save();
    } catch (const Error& error) {
      log::info("{} goes up as of its last checkpoint: {}", name.text(), error.what());
    }
  }
  holding->may_be_torn = false;
  // The last command's checkpoint may be on its way.
  for (const SandboxPtr& sandbox : sandboxes) (co_await sandbox->recorder().turn()).reset();
  if (!is_here(name) || (name.kind == Kind::sandbox && (sandboxes.empty() || !travels(*sandboxes[0]))))
    co_return std::nullopt;
  Load load{.summary = summarize(engine_, name), .time = wall_now()};
  Summary& summary = load.summary;
  summary.is_active = summary.is_active || (Clock::now() < holding->claimed_until && !is_flushing_);
  std::optional<WallTime> expiry = name.kind == Kind::sandbox ? engine_.expiry(*sandboxes[0]) : std::nullopt;
  if (name.kind == Kind::environment) expiry = engine_.environments().all().at(summary.id)->expiry();
  load.expiry_ms = expiry ? to_epoch_ms(*expiry) : 0;
  // Memory belongs with the live files, and so travels only if those are all in the head.
  std::map<std::string, std::pair<Hash, std::string>> at_rest;
  for (const SandboxPtr& sandbox : sandboxes) {
    const sandbox::Recorder& recorder = sandbox->recorder();
    if (sandbox->is_hibernated() && !recorder.unsaved_since() && !recorder.is_behind())
      at_rest[sandbox->record().id] = {sandbox->record().files.memory, recorder.head().id};
    if (sandbox->record().files.memory && !at_rest.contains(sandbox->record().id) &&
        recorder.is_automatic() && !is_flushing_)
      mark(holding, load.time);
  }
  for (Summary::Documents& documents : summary.documents) {
    const HoldingPtr space = find({.kind = Kind::space, .owner = name.owner, .name = documents.space});
    documents.epoch = std::max<std::uint64_t>(space ? space->version.head.epoch : 0, 1);
  }

  bool is_whole = true;
  const auto read_catalog = [&](store::Catalog& catalog) {
    const auto metered = meter_thread(load.cost);
    if (name.kind == Kind::environment) is_whole = load.contents.read_environment(catalog, summary.id);
    for (Summary::Sandbox& brief : summary.sandboxes) {
      is_whole = is_whole && load.contents.read_sandbox(catalog, brief.id);
      if (!is_whole) return;
      store::SandboxRecord& record = load.contents.sandboxes.back().record;
      if (at_rest[brief.id] != std::pair(record.files.memory, record.head)) record.files.memory = {};
      brief.checkpoint = record.head;
      brief.memory = record.files.memory;
    }
    summary.latest = load.contents.latest();
    load.trees = load.contents.trees();
    for (Summary::Documents& documents : summary.documents) {
      const store::SpaceRecord space = catalog.belongings().space(name.owner, documents.space);
      documents.tree = space.tree;
      documents.floor = space.floor;
      if (space.tree) load.trees.emplace_back(Hash(), space.tree);
    }
    for (const auto& [like, tree] : load.trees) load.pins.push_back(engine_.vault().objects().pin(tree));
  };
  co_await engine_.with_catalog(read_catalog);
  if (!is_whole || (summary.is_vacant() && summary.documents[0].floor == 0)) co_return std::nullopt;

  const Fd volume = name.kind == Kind::volume
                        ? engine_.volumes().open(engine_.volumes().get(name.owner, summary.id))
                        : Fd();
  const auto pack = [&] {
    const auto metered = meter_thread(load.cost);
    load.parcel = volume ? holding->packer.pack_volume(engine_.vault(), volume.get())
                         : holding->packer.pack(engine_.vault(), home_, load.contents);
    // What is left of a home that is being deleted must not take the place of the whole.
    for (const char* file : {Setup::kFile, "catalog.db", "node", "store/index.db", "output", "volumes"}) {
      if (!exists(AT_FDCWD, join_path(home_, file))) fail(Errc::conflict, "the home has lost its {}", file);
    }
  };
  co_await transfers_.run(pack);
  if (id_of(engine_, name) != summary.id) co_return std::nullopt;
  co_return load;
}

// Blocks.
bucket::Shipped Remote::write(const Holding& holding, const Load& load, bool is_whole, bool repairs) {
  const bucket::Head& last = holding.version.head;
  bucket::Shipment shipment{.key = key_of(holding.name),
                            .tag = holding.version.tag,
                            .held = last.packs,
                            .is_whole = is_whole,
                            .resends = repairs,
                            .looks_around = !is_in_fleet_};
  for (const auto& pair : load.trees) {
    if (is_whole || !std::ranges::binary_search(holding.covered, pair.second)) shipment.trees.push_back(pair);
  }
  shipment.trees.emplace_back(is_whole ? Hash() : holding.parcel.hash(), load.parcel.hash());
  shipment.head = {.epoch = holding.version.is_there() ? last.epoch : last.epoch + 1,
                   .holder = node_,
                   .made_ms = to_epoch_ms(load.time),
                   .trees = {load.parcel.hash()},
                   .ids = ids_of(load.summary),
                   .expiry_ms = load.expiry_ms,
                   .details = wire::encode(load.summary)};
  for (const std::string& id : shipment.head.ids) {
    if (repairs || !std::ranges::binary_search(last.ids, id)) bucket_.set_id(id, shipment.key);
  }

  const Version there = repairs ? bucket_.read_or_discount(shipment.key) : Version();
  const bool is_damaged = !there.tag.empty() && there.head.epoch == 0;
  if (is_damaged) shipment.tag = there.tag;
  return bucket::upload(bucket_, engine_.vault().objects(), std::move(shipment));
}

Task<> Remote::send(HoldingPtr holding, Push options) {
  const auto began = Clock::now();
  const std::optional<Load> loaded = co_await load(holding);
  holding->due = Clock::now() + holding->pace.rest_after(loaded ? loaded->cost : Clock::duration());
  if (!loaded) {
    // It may be on its way into the catalog, and then the next sweep finds it.
    if (holding->uses == 0 || (options.confirms && !is_here(holding->name))) co_await remove_head(holding);
    holding->states.clear();
    holding->may_be_lost = false;
    co_return;
  }
  // An agent's notes must never be ahead of the work that they speak of.
  for (const Name& user : loaded->summary.users) {
    const Push usual;
    if (is_here(user)) co_await upload_in_turn(hold(user), usual);
  }
  for (int tries = 0; tries < kMaxTries; ++tries) {
    const bucket::Head& last = holding->version.head;
    const bool is_same = !options.repairs && last.trees == std::vector{loaded->parcel.hash()} &&
                         last.details == wire::encode(loaded->summary) && last.expiry_ms == loaded->expiry_ms;
    bucket::Bucket::Written written{.is_ours = true, .now = holding->version};
    if (!is_same) {
      const bool is_whole = options.repairs || is_due_for_whole(*holding);
      const bucket::Shipped shipped =
          co_await transfers_.run([&] { return write(*holding, *loaded, is_whole, options.repairs); });
      written = shipped.written;
      if (is_whole) holding->named = shipped.reused + shipped.sent;
      holding->sent = is_whole ? 0 : holding->sent + shipped.sent;
    } else if (options.confirms || holding->may_be_lost) {
      const auto since = std::exchange(holding->sending, std::nullopt);
      written.now = co_await read(holding->name);
      holding->sending = since;
      written.is_ours = written.now.tag == holding->version.tag;
    }
    if (!written.is_ours) {
      co_await settle(holding, std::move(written.now));
      continue;
    }
    if (!is_same || options.confirms || holding->may_be_lost) holding->confirmed = began;
    holding->may_be_lost = false;
    holding->version = std::move(written.now);
    holding->parcel = loaded->parcel;
    holding->is_active = loaded->summary.is_active;
    holding->covered = sorted_trees(loaded->trees);

    for (const std::string& id : holding->version.head.ids) by_id_[id] = holding->name;
    if (std::exchange(holding->behind_ms, 0) != 0 || !is_same) store(*holding);
    // Each leaves a few unused records in the store.
    if (!is_same && ++garbage_ % 1000 == 0) engine_.vault().on_garbage();
    co_return;
  }
  fail(Errc::unavailable, "the head of {} keeps changing", holding->name.text());
}

// An earlier write may have landed though its answer was lost. A copy of this home has its id too, but not
// its history.
Task<bool> Remote::is_own_write(HoldingPtr holding, Version there) {
  const bool is_known = holding->version.is_there();
  if (there.head.holder != node_ || (is_known && there.head.epoch != holding->version.head.epoch))
    co_return false;
  if (there.head.trees.empty()) co_return true;
  const Summary summary = Summary::of(there);
  if (summary.id != id_of(engine_, holding->name)) co_return is_known;
  const auto has_all = [&](store::Checkpoints& checkpoints) {
    return std::ranges::all_of(summary.sandboxes, [&](const Summary::Sandbox& one) {
      return checkpoints.find(one.checkpoint).has_value();
    });
  };
  co_return co_await engine_.vault().query(has_all);
}

// Returns if the next write is to go over that version.
Task<> Remote::settle(HoldingPtr holding, Version there) {
  const Name& name = holding->name;
  const bool had_it = holding->version.is_there();
  // The tombstone may be this node's own, for an earlier thing of that name.
  const std::vector<std::string>& ids = holding->version.head.ids;
  const bool is_successor = !ids.empty() && !std::ranges::binary_search(ids, id_of(engine_, name));
  bool may_replace = there.tag.empty() || (there.head.is_removed && (!had_it || is_successor));
  if (!may_replace) may_replace = co_await is_own_write(holding, there);
  if (may_replace) {
    if (there.tag.empty()) there.head = {.epoch = holding->version.head.epoch, .is_removed = true};
    holding->version = std::move(there);
    holding->parcel = {};
    co_return;
  }
  if (!had_it && (name.kind == Kind::space || Summary::of(there).id != id_of(engine_, name))) {
    fail(Errc::already_exists,
         "the bucket has another {0}, from node {1}; fork this one and remove it, or remove that with "
         "`cubby remote rm {2}`",
         name.text(), printable(there.head.holder.empty() ? "(none)" : there.head.holder), name.name);
  }
  co_await lose(holding, there);
  throw Error(Errc::conflict, fate_of(name));
}

Task<> Remote::remove_head(HoldingPtr holding) {
  const std::string key = key_of(holding->name);
  const auto bury = [&] {
    for (Version version = holding->version; version.is_there() && version.head.holder == node_ &&
                                             version.head.epoch == holding->version.head.epoch;
         version = bucket_.read(key)) {
      if (!bucket_.remove(key, version, node_)) continue;
      // No tombstone is needed if no other node has had it, and its name was made from its id.
      if (version.head.epoch == 1 && version.head.ids.size() == 1 &&
          holding->name.name == "box-" + version.head.ids[0])
        bucket_.s3().remove(key);
      break;
    }
  };
  if (holding->version.is_there()) co_await queries_.run(bury);
  const std::optional<WallTime> since = holding->changed;
  forget(holding);
  if (since) mark(holding, *since);
}

Task<> Remote::upload(HoldingPtr holding, Push options) {
  absorb();
  for (const SandboxPtr& sandbox : sandboxes_of(engine_, holding->name)) note_writes(holding->name, *sandbox);
  holding->sending = std::exchange(holding->changed, std::nullopt);
  try {
    Task<> work = holding->is_away ? let_go(holding) : send(holding, options);
    co_await std::move(work);
  } catch (const std::exception& error) {
    if (!is_here(holding->name) && holding->version.tag.empty()) throw;
    if (holding->problem != error.what() && !stopping_)
      log::info("{} is not uploaded yet: {}", holding->name.text(), error.what());
    holding->problem = error.what();
    const auto* known = dynamic_cast<const Error*>(&error);
    const bool may_pass = known != nullptr && known->code() == Errc::unavailable;
    holding->pause = std::clamp(holding->pause * 2, kMinPause, may_pass ? kMaxPause : 4 * kMaxPause);
    holding->due = std::max(holding->due, Clock::now() + holding->pause);
    holding->may_be_lost = true;
    schedule(holding);
    if (const auto since = std::exchange(holding->sending, std::nullopt)) {
      mark(holding, *since);
      if (std::exchange(holding->behind_ms, to_epoch_ms(*since)) == 0) store(*holding);
    }
    throw;
  }
  holding->sending.reset();
  holding->problem.clear();
  holding->pause = {};
}

Task<> Remote::upload_in_turn(HoldingPtr holding, Push options) {
  const auto turn = co_await holding->turns.enter();
  co_await upload(holding, options);
}

Task<> Remote::push(Name name, Push options) {
  std::vector<Name> names = summarize(engine_, name).needs;
  // A volume first, since a head is of little use without it. A space has its own order.
  names.insert(std::ranges::find(names, Kind::space, &Name::kind), name);
  // A sweep that finds the state of something new must not count as a change that this has missed.
  sweep();
  for (const Name& one : names) {
    const HoldingPtr holding = hold(one);
    co_await upload_in_turn(holding, options);
    if (one == name && !is_here(name) && !fate_of(name).empty() && options.confirms)
      throw Error(Errc::conflict, fate_of(name));
  }
}

Task<std::optional<Version>> Remote::reserve(Name name, Version stale) {
  const HoldingPtr holding = hold(name);
  if (holding->is_away) co_return holding->version;
  if (holding->version.is_there() || bucket_.s3().is_ailing() || is_flushing_) co_return std::nullopt;
  const auto turn = co_await holding->turns.enter();
  const auto claim = [&] {
    const Summary summary{.name = name, .is_active = true};
    bucket::Bucket::Written written{.now = stale};
    for (int tries = 0; tries < kMaxTries && (tries == 0 || (!written.is_ours && !written.now.is_there()));
         ++tries) {
      const bucket::Head head{
          .epoch = written.now.head.epoch + 1, .holder = node_, .details = wire::encode(summary)};
      written = bucket_.write(key_of(name), head, written.now.tag, Effort::quick);
    }
    return written;
  };
  try {
    if (holding->version.is_there()) co_return std::nullopt;
    const bucket::Bucket::Written written = co_await quick_queries_.run(claim);
    if (!written.is_ours) co_return written.now.is_there() ? std::optional(written.now) : std::nullopt;
    holding->version = written.now;
    holding->confirmed = Clock::now();
    fates_.erase(name);
    store(*holding);
  } catch (const Error& error) {
    if (error.code() == Errc::damaged) throw;
  }
  co_return std::nullopt;
}

Task<> Remote::confirm(HoldingPtr holding) {
  if (bucket_.s3().is_ailing() || !holding->version.is_there()) co_return;
  const auto began = Clock::now();
  Version there;
  try {
    there = co_await read(holding->name, Effort::quick);
  } catch (const Error&) {
    co_return;  // local work goes on
  }
  if (there.tag.empty() || (there.head.holder == node_ && there.head.epoch == holding->version.head.epoch)) {
    holding->confirmed = began;
    co_return;
  }
  const Push asking{.confirms = true};
  co_await attempt(upload_in_turn(holding, asking));
}

}  // namespace cubby::fleet
// NOLINTEND(misc-no-recursion)
