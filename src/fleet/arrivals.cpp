// Bringing something here. All of it is fetched before its head is claimed, so a bucket that is damaged never
// takes a whole copy from the node that has one.
#include <unistd.h>

#include <algorithm>

#include "base/fs.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "bucket/download.hpp"
#include "engine/environments/environments.hpp"
#include "engine/past.hpp"
#include "fleet/remote.hpp"
#include "snapshot/layer.hpp"
#include "store/directory.hpp"

// NOLINTBEGIN(misc-no-recursion): what is needed needs nothing itself
namespace cubby::fleet {
namespace {

using namespace std::chrono_literals;
using bucket::Version;
using store::Hash;

constexpr int kMaxTries = 20;
constexpr auto kClaimedFor = 1min;

// Of a space's own head and those of its users, the one that has its latest documents.
std::pair<Version, Summary::Documents> latest_of(const std::string& space, const Version& own,
                                                 const std::vector<Version>& others) {
  std::pair<Version, Summary::Documents> latest{{}, {.space = space}};
  std::vector<Version> all{own};
  all.insert(all.end(), others.begin(), others.end());
  for (const Version& version : all) {
    if (!version.is_there()) continue;
    const Summary summary = Summary::of(version);
    for (const Summary::Documents& documents : summary.documents) {
      const bool is_of_its_epoch =
          version.tag == own.tag || !own.is_there() || documents.epoch == own.head.epoch;
      if (documents.space == space && is_of_its_epoch && version.head.made_ms > latest.first.head.made_ms)
        latest = {version, documents};
    }
  }
  return latest;
}

// A path that is not on this machine would keep it from ever starting.
void fit_to_this_machine(engine::Engine& engine, store::SandboxRecord& record,
                         std::vector<std::string>& warnings) {
  sandbox::Settings settings = sandbox::from_stored(record.settings);
  std::erase_if(settings.mounts, [&](const isolation::Mount& mount) {
    const bool is_missing = !exists(AT_FDCWD, mount.host);
    warnings.push_back(is_missing
                           ? fmt::format("{} is not on this machine, and is no longer mounted", mount.host)
                           : fmt::format("{} of this machine is mounted on {}", mount.host, mount.guest));
    return is_missing;
  });
  for (const std::string& secret : settings.network.secrets) {
    if (engine.keyring().find(record.owner, secret) != nullptr) continue;
    warnings.push_back(fmt::format(
        "the secret {} is not here: set it again, or give both nodes one secrets_key_file", secret));
  }
  record.settings = sandbox::to_stored(settings);
}

bool is_clash(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return error.code() == Errc::already_exists;
  } catch (const std::exception&) {
    return false;
  }
}

// A revocation ends the URLs of what is on a disk. Those of the rest end as it arrives.
bool was_revoked_since(engine::Engine& engine, const std::string& owner, const bucket::Head& head) {
  return engine.keys().is_revoked(owner) ||
         std::ranges::any_of(engine.keys().all(), [&](const store::KeyRecord& key) {
           return engine::owner_of(key.name) == owner && to_epoch_ms(key.created) > head.made_ms;
         });
}

}  // namespace

struct Remote::Arrival {
  Load load;
  std::vector<Use> needs;
  std::vector<std::string> warnings;
};

// `user` is the head of whatever needs it.
Task<Remote::Arrival> Remote::download(Name name, Version version, std::optional<Version> user) {
  Arrival arrival{.load = {.summary = version.is_there() ? Summary::of(version) : Summary{.name = name}}};
  Load& load = arrival.load;
  const auto fetch = [&] {
    store::ObjectStore& objects = engine_.vault().objects();
    if (name.kind == Kind::space) {
      std::vector<Version> others;
      if (user) others.push_back(*user);
      for (const Name& other : load.summary.users) others.push_back(bucket_.read(key_of(other)));
      const auto [source, documents] = latest_of(name.name, version, others);
      load.summary.documents = {documents};
      bucket::Download download(bucket_.packs(), objects, source.head.packs);
      download.want(documents.tree);
      load.pins = download.finish();
      return;
    }
    if (version.head.trees.empty())
      fail(Errc::not_found, "{} was lost with its node before any of it was uploaded", name.text());
    bucket::Download download(bucket_.packs(), objects, version.head.packs);
    download.want(version.head.trees[0]);
    download.fetch();
    if (name.kind != Kind::volume) load.contents = unpack_contents(download, version.head.trees[0]);
    for (const auto& [like, tree] : load.contents.trees()) download.want(tree);
    load.pins = download.finish();
    load.parcel = load.pins[0];
  };
  try {
    co_await transfers_.run(fetch);
  } catch (const Error& error) {
    if (error.code() != Errc::damaged) throw;
    fail(error.code(), "cannot fetch {}: {}; on a node that has it, `cubby push --repair` mends that",
         name.text(), error.what());
  }
  co_return arrival;
}

Task<> Remote::bring_needs(Arrival& arrival, Version version, Permit permit, bool is_pulled) {
  for (const Name& need : arrival.load.summary.needs) {
    arrival.needs.push_back(use(need));
    const HoldingPtr holding = hold(need);
    while (holding->is_leaving) co_await holding->settled.wait();
    const Version there = co_await read(need);
    if (is_here(need) && there.is_there() && there.head.holder != node_) {
      const Push asking{.confirms = true};
      const std::exception_ptr failure = co_await attempt(upload_in_turn(holding, asking));
      if (failure && is_here(need)) std::rethrow_exception(failure);
    }
    if (is_here(need)) continue;
    if (need.kind != Kind::volume || (there.is_there() && !there.head.trees.empty())) {
      co_await take(need, there, permit, is_pulled, version);
    } else if (there.is_there()) {
      co_await permit(need, there);
      co_await reserve(need, there);
    }
  }
  for (const Contents::Sandbox& sandbox : arrival.load.contents.sandboxes) {
    const std::string& owner = sandbox.record.owner;
    const sandbox::Settings settings = sandbox::from_stored(sandbox.record.settings);
    for (const sandbox::VolumeUse& volume : settings.volumes) {
      if (engine_.volumes().with_id(volume.id) != nullptr) continue;
      const Summary empty{.name = {.kind = Kind::volume, .owner = owner, .name = volume.name},
                          .id = volume.id,
                          .created_ms = to_epoch_ms(wall_now())};
      if (is_here(empty.name))
        fail(Errc::conflict, "{} mounts another volume called {} than the one here", sandbox.record.name,
             volume.name);
      const Load blank{.summary = empty};
      co_await install(blank, nullptr);
      arrival.warnings.push_back(
          fmt::format("the bucket lacks its volume {}, which is now empty", volume.name));
    }
  }
}

// `also` is one change with its entry in the catalog.
Task<> Remote::install(Load load, std::function<void(store::Catalog&)> also) {
  const Summary& summary = load.summary;
  const Name& name = summary.name;
  store::Catalog& catalog = engine_.context().catalog;
  store::ObjectStore& objects = engine_.vault().objects();
  const std::function<void()> note = [&] {
    if (also) also(catalog);
  };
  if (name.kind == Kind::space) {
    const sandbox::Spaces::Commit commit = [&](store::SpaceRecord record) {
      return engine_.with_catalog([&, record](store::Catalog& /*same*/) {
        catalog.together([&] {
          catalog.belongings().put_space(record);
          note();
        });
      });
    };
    const store::SpaceRecord record{.owner = name.owner,
                                    .name = name.name,
                                    .tree = summary.documents.at(0).tree,
                                    .floor = summary.documents.at(0).floor};
    co_return co_await engine_.spaces().adopt(record, commit);
  }
  if (name.kind == Kind::volume) {
    const store::VolumeRecord record{.id = summary.id,
                                     .owner = name.owner,
                                     .name = name.name,
                                     .created = WallTime(Millis(summary.created_ms))};
    if (bucket::escaped(record.id) != record.id || record.id.empty())
      fail(Errc::damaged, "{} has no valid id", name.text());
    const std::function<void(int)> fill = [&](int directory) {
      snapshot::write_layer(objects, {}, load.parcel.hash(), directory, engine_.vault().ids(), [] {});
      if (!load.parcel.hash()) check(::fchmod(directory, 0777), "set the mode of {}", name.text());
    };
    co_return co_await engine_.volumes().adopt(record, fill, note);
  }
  std::vector<store::SandboxRecord> records;
  for (Contents::Sandbox& sandbox : load.contents.sandboxes) {
    store::SandboxRecord& record = sandbox.record;
    const auto head = std::ranges::find(sandbox.history, record.head, &store::Checkpoint::id);
    if (head == sandbox.history.end()) fail(Errc::damaged, "{} lacks its last checkpoint", name.text());
    record.files.directory = random_id();
    record.files.base = head->tree;
    for (store::JobRecord& job : sandbox.journal) job.sandbox = record.id;
    records.push_back(record);
  }
  co_await transfers_.run([&] { unpack_files(objects, load.parcel.hash(), load.contents, home_); });
  const std::function<void(store::Catalog&)> enroll = [&](store::Catalog& /*same*/) {
    load.contents.enroll(catalog);
    note();
  };
  if (load.contents.environment)
    co_return co_await engine_.environments().adopt(*load.contents.environment, records, enroll);
  co_await engine_.adopt(records, enroll);
}

Task<std::vector<std::string>> Remote::take(Name name, Version version, Permit permit, bool is_pulled) {
  return take(std::move(name), std::move(version), std::move(permit), is_pulled, std::nullopt);
}

Task<std::vector<std::string>> Remote::take(Name name, Version version, Permit permit, bool is_pulled,
                                            std::optional<Version> user) {
  const HoldingPtr holding = hold(name);
  const Use arriving = use(name);
  const auto turn = co_await holding->turns.enter();
  if (is_here(name)) co_return std::vector<std::string>();
  for (int tries = 0; tries < kMaxTries; ++tries) {
    if (version.is_there()) co_await permit(name, version);
    Arrival arrival = co_await download(name, version, user);
    co_await bring_needs(arrival, version, permit, is_pulled);
    for (Contents::Sandbox& sandbox : arrival.load.contents.sandboxes)
      fit_to_this_machine(engine_, sandbox.record, arrival.warnings);
    if (was_revoked_since(engine_, name.owner, version.head)) arrival.load.contents.unshare();

    Summary summary = version.is_there() ? Summary::of(version) : Summary{.name = name};
    summary.is_active = summary.is_active || is_pulled;
    bucket::Head head = version.head;
    ++head.epoch;
    head.holder = node_;
    head.is_removed = false;
    head.details = wire::encode(summary);
    const auto claim = [&] {
      bucket::Bucket::Written written = bucket_.write(key_of(name), head, version.tag);
      if (written.is_ours && version.head.holder != node_) bucket_.notify(version.head.holder, key_of(name));
      return written;
    };
    const bucket::Bucket::Written written = co_await queries_.run(claim);
    if (!written.is_ours) {
      if (!written.now.is_there()) fail(Errc::not_found, "{} has just been removed", name.text());
      if (written.now.head.epoch != version.head.epoch && written.now.head.holder != node_)
        throw Taken(
            fmt::format("node {} has just taken {}", printable(written.now.head.holder), name.text()));
      version = written.now;
      continue;
    }

    // Until the catalog has it, it is only in the bucket.
    holding->version = written.now;
    holding->is_away = true;
    const std::function<void(store::Catalog&)> note = [key = key_of(name), &written,
                                                       &name](store::Catalog& catalog) {
      catalog.holdings().put(key, wire::encode(Held{.name = name, .version = written.now}));
    };
    for (const std::string& id : head.ids) by_id_[id] = name;
    if (const std::exception_ptr failure = co_await attempt(install(arrival.load, note))) {
      // A namesake may have been made meanwhile, while the bucket was slow. It must not go over this head.
      if (is_clash(failure)) {
        forget(holding);
      } else {
        holding->is_away = !is_here(name);
        store(*holding);
      }
      touch(name);
      std::rethrow_exception(failure);
    }
    holding->is_away = holding->may_be_lost = false;
    holding->confirmed = Clock::now();
    holding->claimed_until = is_pulled ? Clock::now() + kClaimedFor : Clock::time_point();
    fates_.erase(name);
    touch(name);
    for (const SandboxPtr& sandbox : sandboxes_of(engine_, name))
      arrival.warnings.push_back(co_await engine::image_warning(engine_.vault(), sandbox->recorder().head()));
    std::erase(arrival.warnings, "");
    log::info("{} is here, at epoch {}{}{}", name.text(), head.epoch, arrival.warnings.empty() ? "" : "; ",
              join(arrival.warnings, "; "));
    co_return arrival.warnings;
  }
  fail(Errc::unavailable, "{} changes faster than it can be fetched", name.text());
}

}  // namespace cubby::fleet
// NOLINTEND(misc-no-recursion)
