// Showing what is not on this node.
#include "base/log.hpp"
#include "engine/environments/environments.hpp"
#include "fleet/node.hpp"

namespace cubby::fleet {
namespace {

using namespace std::chrono_literals;
using bucket::Version;

struct Sightings {
  std::vector<Sighting> all;
  std::vector<Name> removed;
  static auto fields(auto& m) { return std::tie(m.all, m.removed); }
};

// A service is listed among the sandboxes too.
std::vector<Kind> kinds_for(Kind kind) {
  return kind == Kind::sandbox ? std::vector{Kind::sandbox, Kind::environment} : std::vector{kind};
}

bool is_worth_showing(const Version& version) {
  const bucket::Head& head = version.head;
  return !head.is_removed && !head.trees.empty() && !Summary::of(version).is_vacant() &&
         (head.expiry_ms == 0 || WallTime(Millis(head.expiry_ms)) > wall_now());
}

std::optional<WallTime> time_or_none(std::uint64_t ms) {
  return ms == 0 ? std::nullopt : std::optional(WallTime(Millis(ms)));
}

}  // namespace

std::string Node::own_sightings(const std::string& owner, Kind kind) {
  const SessionPtr held = session();
  std::set<Name> names;
  const auto add = [&](const std::string& name) {
    names.insert({.kind = kind, .owner = owner, .name = name});
  };
  if (kind == Kind::sandbox) {
    for (const SandboxPtr& sandbox : engine_.list(owner)) names.insert(name_of(*sandbox));
  } else if (kind == Kind::environment) {
    for (const engine::EnvironmentPtr& environment : engine_.environments().list(owner))
      add(environment->record.name);
  } else if (kind == Kind::volume) {
    for (const store::VolumeRecord& volume : engine_.volumes().list(owner)) add(volume.name);
  } else {
    std::ranges::for_each(engine_.spaces().names(owner), add);
  }
  Sightings found{.removed = held->remote.removed(owner)};
  for (const Name& name : names) {
    const HoldingPtr holding = held->remote.find(name);
    const std::vector<SandboxPtr> sandboxes = sandboxes_of(engine_, name);
    const auto expiry = name.kind == Kind::sandbox ? engine_.expiry(*sandboxes.at(0)) : std::nullopt;
    const bucket::Head head{.epoch = holding ? holding->version.head.epoch : 0,
                            .holder = id_,
                            .expiry_ms = to_epoch_ms(expiry.value_or(WallTime())),
                            .details = wire::encode(summarize(engine_, name))};
    found.all.push_back({.version = {.head = head},
                         .behind_ms = to_epoch_ms(held->remote.behind_since(name).value_or(WallTime()))});
  }
  return wire::encode(found);
}

engine::Absent Node::ghosts_of(const std::vector<Sighting>& sightings) {
  engine::Absent absent;
  for (const auto& [version, behind_ms] : sightings) {
    const Summary summary = Summary::of(version);
    const Name& name = summary.name;
    const WallTime created = WallTime(Millis(summary.created_ms));
    if (name.kind == Kind::space) absent.spaces.push_back(name.name);
    if (name.kind == Kind::volume)
      absent.volumes.push_back(
          {.id = summary.id, .owner = name.owner, .name = name.name, .created = created});
    if (name.kind == Kind::environment) {
      absent.environments.push_back(engine::Environments::decode({.id = summary.id,
                                                                  .owner = name.owner,
                                                                  .name = name.name,
                                                                  .created = created,
                                                                  .plan = summary.plan}));
    }
    // Only a node that answers for itself has anything running.
    const bool is_live = version.tag.empty();
    for (const Summary::Sandbox& brief : summary.sandboxes) {
      store::SandboxRecord record{.id = brief.id,
                                  .owner = name.owner,
                                  .name = brief.name,
                                  .created = WallTime(Millis(brief.created_ms)),
                                  .files = {.memory = brief.memory}};
      auto made = std::make_unique<engine::Sandbox>(engine_.context(), std::move(record),
                                                    sandbox::from_stored(brief.settings));
      ghosts_[made.get()] = {.node = version.head.holder,
                             .epoch = version.head.epoch,
                             .behind_since = time_or_none(behind_ms),
                             .is_away = true,
                             .state = is_live ? brief.state : made->state(),
                             .checkpoint = brief.checkpoint,
                             .running_jobs = is_live ? brief.running_jobs : 0,
                             .expiry = time_or_none(version.head.expiry_ms)};
      const SandboxPtr& ghost = absent.sandboxes.emplace_back(made.release(), [this](engine::Sandbox* gone) {
        ghosts_.erase(gone);
        std::default_delete<engine::Sandbox>()(gone);
      });
      if (name.kind == Kind::environment)
        absent.environments.back()->get(ghost->settings().network.peers.own_name).sandbox = ghost;
    }
  }
  return absent;
}

Task<engine::Absent> Node::absent(std::string owner, Kind kind) {
  const SessionPtr held = session();
  std::map<Name, Sighting> found;
  std::map<std::string, Version> stored;
  std::map<std::string, std::string> answers;
  // Before the listing too, since a removal is forgotten once the bucket has it.
  std::set<Name> removed;
  for (const Name& name : held->remote.removed(owner)) removed.insert(name);
  if (members_) {
    const auto list = [&] {
      for (const Kind one : kinds_for(kind))
        stored.merge(held->remote.bucket().list(prefix_of(one, owner),
                                                [](const Error& error) { log::info("{}", error.what()); }));
    };

    const Name question{.kind = kind, .owner = owner};
    answers = co_await ask_all("list", wire::encode(question), 5s);
    try {
      if (!held->remote.bucket().s3().is_ailing()) co_await held->remote.queries().run(list);
    } catch (const Error& error) {
      log::info("a list lacks what is only in the bucket: {}", error.what());
    }
  }
  for (const Name& name : held->remote.removed(owner)) removed.insert(name);
  std::vector<Sighting> live;
  for (const auto& [node, answer] : answers) {
    auto [all, gone] = wire::decode<Sightings>(answer);
    std::ranges::move(all, std::back_inserter(live));
    removed.insert(gone.begin(), gone.end());
  }
  for (const auto& [key, version] : stored) {
    if (is_worth_showing(version) && !removed.contains(Summary::of(version).name))
      found[Summary::of(version).name] = {.version = version};
  }
  for (const Sighting& sighting : live) found[Summary::of(sighting.version).name] = sighting;
  for (const auto& [name, holding] : held->remote.holdings()) {
    if (holding->is_away && name.owner == owner && std::ranges::count(kinds_for(kind), name.kind) > 0 &&
        is_worth_showing(holding->version))
      found[name] = {.version = holding->version};
  }
  std::vector<Sighting> sightings;
  for (auto& [name, sighting] : found) {
    if (!held->remote.is_here(name)) sightings.push_back(std::move(sighting));
  }
  co_return ghosts_of(sightings);
}

std::optional<engine::Standing> Node::standing(const engine::Sandbox& sandbox) {
  if (const auto ghost = ghosts_.find(&sandbox); ghost != ghosts_.end()) return ghost->second;
  if (!session_ || !travels(sandbox)) return std::nullopt;
  Remote& remote = session_->remote;
  const Name name = name_of(sandbox);
  engine::Standing found{.node = id_, .behind_since = remote.behind_since(name)};
  std::vector<Name> names = needs_of(sandbox);
  names.push_back(name);
  for (const Name& one : names) {
    const HoldingPtr holding = remote.find(one);
    if (holding && !holding->problem.empty()) found.problem = holding->problem;
    if (holding && one == name) found.epoch = holding->version.head.epoch;
  }
  return found;
}

Task<std::vector<Version>> Node::heads(std::string owner) {
  const SessionPtr held = session();
  const auto list = [&] {
    std::vector<Version> found;
    for (const Kind kind : {Kind::sandbox, Kind::environment, Kind::volume, Kind::space}) {
      for (auto& [key, version] : held->remote.bucket().list(prefix_of(kind, owner))) {
        if (version.is_there()) found.push_back(std::move(version));
      }
    }
    return found;
  };
  co_return co_await held->remote.queries().run(list);
}

}  // namespace cubby::fleet
