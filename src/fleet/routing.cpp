// Where a request is served.
#include <algorithm>

#include "base/fs.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "fleet/node.hpp"

namespace cubby::fleet {
namespace {

using namespace std::chrono_literals;
using bucket::Version;

constexpr unsigned kMaxHops = 6;
// Long enough for a Lease to run out, and shorter than clients wait.
constexpr auto kRoutingPatience = 50s;
constexpr auto kRetryGap = 200ms;
constexpr auto kPlaceLife = 10s;
constexpr std::size_t kMaxPlaces = 100'000;
constexpr auto kConfirmedFor = 1s;
// Having the layers is worth this many running sandboxes.
constexpr std::uint64_t kWorthOfLayers = 8;
constexpr std::size_t kMaxLayers = 256;
constexpr std::uint64_t kLeastMemory = 256_MiB;

// It may be otherwise in a moment.
class NotYet : public Error {
 public:
  explicit NotYet(const std::string& message) : Error(Errc::unavailable, message) {}
};

std::string short_name(const store::Hash& tree) {
  return tree.hex().substr(0, 8);
}

std::string place_key(const Subject& subject) {
  return subject.name ? wire::encode(*subject.name) : subject.id;
}

// An id leads only to what is the asker's.
std::optional<Name> name_by_id(const Remote& remote, const Subject& subject) {
  const std::optional<Name> name = subject.id.empty() ? std::nullopt : remote.name_with_id(subject.id);
  return name && (!subject.name || name->owner == subject.name->owner) ? name : subject.name;
}

std::uint64_t available_memory() {
  const std::string facts = read_file(AT_FDCWD, "/proc/meminfo");
  const std::vector<std::string_view> all = words(facts);
  const auto label = std::ranges::find(all, "MemAvailable:");
  return all.end() - label < 2 ? kMaxSize : parse_number<std::uint64_t>(label[1]).value_or(0) * 1_KiB;
}

}  // namespace

Subject Subject::named(Kind kind, const std::string& owner, std::string_view given) {
  const std::string_view whole = cut(given, '/').first;
  const bool could_be_id = kind != Kind::space && given.size() == 12 && bucket::escaped(given) == given &&
                           given.find('-') == std::string_view::npos;
  return {.name = Name{.kind = kind == Kind::sandbox && whole != given ? Kind::environment : kind,
                       .owner = owner,
                       .name = std::string(whole)},
          .id = could_be_id ? std::string(given) : ""};
}

struct Node::Whereabouts {
  std::optional<Name> name;
  Version version;
  std::string node;  // one that says it has it, though the bucket does not
};

Load Node::load() const {
  Load own{.is_draining = is_draining_};
  for (const SandboxPtr& sandbox : engine_.all())
    own.running += sandbox->is_running() && sandbox->settings().pool.empty() ? 1 : 0;
  own.capacity = settings_.fleet ? settings_.fleet->capacity : 0;
  own.has_memory = available_memory() > kLeastMemory;
  if (!session_) return own;
  for (const store::Hash& tree : session_->assets.trees()) {
    if (own.layers.size() < kMaxLayers && engine_.vault().layers().has(tree))
      own.layers.insert(short_name(tree));
  }
  return own;
}

// The node for something that is on none. Empty for this one.
std::string Node::place(const Errand& errand) {
  if (!members_) return "";
  Member own{.node = id_, .is_ready = true, .load = load()};
  // Another node has chosen this one, by what it last heard.
  if (errand.hops > 0 && !is_draining_ && (own.load.has_room() || !errand.needs_room)) return "";
  std::vector<Member*> all{&own};
  for (auto& [node, member] : members_->others()) all.push_back(&member);
  std::erase_if(all,
                [](const Member* one) { return !one->is_alive || !one->is_ready || one->load.is_draining; });
  if (all.empty()) throw NotYet("this node is draining, and no other is ready");
  std::erase_if(all, [&](const Member* one) {
    return errand.needs_room ? !one->load.has_room() : one->load.capacity == 0;
  });
  if (all.empty() && !errand.is_new && !errand.affinity.empty() && !is_draining_) return "";
  if (all.empty() || (errand.hops > kMaxHops / 2 && !is_draining_))
    fail(Errc::no_space, "no node of the fleet has room for another sandbox");
  Member& chosen = **std::ranges::min_element(all, {}, [&](const Member* one) -> std::uint64_t {
    if (!errand.affinity.empty()) return store::Hash::of(one->node + errand.affinity).number();
    return one->load.running +
           (errand.tree && !one->load.layers.contains(short_name(errand.tree)) ? kWorthOfLayers : 0);
  });
  // Until it next says so itself.
  if (errand.is_new) ++chosen.load.running;
  return &chosen == &own ? "" : chosen.node;
}

Task<Node::Holder> Node::holder_of(Version version) {
  const std::string& node = version.head.holder;
  if (node.empty() || node == id_) co_return Holder::nobody;
  if (!members_ || !node.starts_with(members_->stem())) {
    const Summary summary = Summary::of(version);
    co_return summary.is_vacant() && !summary.is_active ? Holder::nobody : Holder::stranger;
  }
  const auto is_alive = [&] { return members_->find(node) != nullptr && members_->find(node)->is_alive; };
  if (!is_alive()) co_await members_->refresh();
  if (is_alive()) co_return Holder::member;
  // One that has lost only Kubernetes still has its sandboxes.
  const Member* member = members_->find(node);
  if (member == nullptr || (silent_.contains(node) && Clock::now() < silent_[node])) co_return Holder::nobody;
  try {
    const std::string answer = co_await link().call(*member, "ping", "", 2s);
    if (answer == node) co_return Holder::member;
  } catch (const Error& error) {
    log::info("{}", error.what());
  }
  std::erase_if(silent_, [](const auto& entry) { return entry.second < Clock::now(); });
  silent_[node] = Clock::now() + kPlaceLife;
  co_return Holder::nobody;
}

// For what a request needs here.
Task<> Node::permit_use(Name name, Version version) {
  const Holder holder = co_await holder_of(version);
  if (holder == Holder::nobody) co_return;
  const Member* member = holder == Holder::member && members_ ? members_->find(version.head.holder) : nullptr;
  if (member == nullptr)
    fail(Errc::conflict, "{} is on node {}; `cubby pull {}` brings it here", name.text(),
         printable(version.head.holder), name.name);
  if (name.kind >= Kind::volume && !member->load.is_draining)
    co_await link().call(*member, "release", wire::encode(name), kRoutingPatience);
  throw NotYet(fmt::format("{} is on another node", name.text()));
}

// Another node may pull what is not running, and in a fleet, take what a silent node has.
bool Node::is_doubtful(const Holding& holding) const {
  if (members_) return members_->may_have_lapsed(holding.confirmed);
  if (holding.is_active) return false;
  if (holding.name.kind >= Kind::volume) return Clock::now() - holding.confirmed > kConfirmedFor;
  return std::ranges::none_of(sandboxes_of(engine_, holding.name), &engine::Sandbox::is_running);
}

Task<bool> Node::use_if_here(SessionPtr session, Subject subject, bool only_looks, Route& route) {
  Remote& remote = session->remote;
  for (bool has_confirmed = false;;) {
    std::optional<Name> name = subject.name;
    if (!subject.id.empty() && !(name && remote.is_here(*name))) name = name_by_id(remote, subject);
    const HoldingPtr holding = name ? remote.find(*name) : nullptr;
    if (holding && holding->is_leaving) {
      co_await holding->settled.wait();
      continue;
    }
    if (!name || !remote.is_here(*name)) co_return false;
    if (!holding || has_confirmed || !is_doubtful(*holding)) {
      route.uses.push_back(remote.use(*name, only_looks));
      route.name = name;
      co_return true;
    }
    co_await remote.confirm(holding);
    has_confirmed = true;
  }
}

Task<Node::Whereabouts> Node::look_up(SessionPtr session, Subject subject) {
  Remote& remote = session->remote;
  Whereabouts found{.name = name_by_id(remote, subject)};
  const HoldingPtr holding = found.name ? remote.find(*found.name) : nullptr;
  const bool is_away = holding && holding->is_away;
  // It has been removed, and the bucket is yet to hear.
  if (holding && holding->version.is_there() && !is_away) co_return Whereabouts();
  bucket::Effort effort = is_away ? bucket::Effort::full : bucket::Effort::quick;
  const auto read = [&] {
    bucket::Bucket& bucket = remote.bucket();
    if (found.name) found.version = bucket.read(key_of(*found.name), effort);
    if (found.version.is_there() || subject.id.empty()) return;
    const std::string key = bucket.key_with_id(subject.id, effort);
    const Version version = key.empty() ? Version() : bucket.read(key, effort);
    if (!version.is_there() || std::ranges::count(version.head.ids, subject.id) == 0) return;
    const Name name = Summary::of(version).name;
    if (!subject.name || name.owner == subject.name->owner) found = {.name = name, .version = version};
  };
  bool is_known = false;
  const auto read_away = [&] { in_context(holding->name.text() + " is only in the bucket", read); };
  if (is_away) co_await remote.queries().run(read_away);
  if (!is_away && !remote.bucket().s3().is_ailing())
    is_known = co_await attempt(remote.queries(effort).run(read)) == nullptr;
  if (is_away || found.version.is_there() || !members_) co_return found;
  // It may be too new for the bucket, or never go there.
  found.node = co_await ask_around(subject);
  effort = bucket::Effort::full;
  if (found.node.empty() && !is_known) co_await remote.queries().run(read);
  co_return found;
}

Task<> Node::lead_to(std::string node, Route& route) {
  const Member* member = members_ ? members_->find(node) : nullptr;
  if (member == nullptr) throw NotYet(fmt::format("node {} has gone", node));
  try {
    route.line = co_await link().open(*member);
    route.node = node;
  } catch (const Unreached&) {
    if (members_->others().contains(node)) members_->others()[node].is_ready = false;
    throw;
  }
}

// False if it is nowhere that this request can reach.
Task<bool> Node::try_subject(SessionPtr session, Subject subject, const Errand& errand, Route& route) {
  if (co_await use_if_here(session, subject, errand.only_looks, route)) co_return true;
  const std::string key = place_key(subject);
  const bool may_leave = route.uses.empty();
  if (const auto known = places_.find(key); known != places_.end() && errand.hops == 0 && may_leave) {
    const auto [node, until] = known->second;
    const Member* member = members_ ? members_->find(node) : nullptr;
    if (member != nullptr && member->is_alive && !member->load.is_draining && Clock::now() < until) {
      if (co_await attempt(lead_to(node, route)) == nullptr) co_return true;
    }
    places_.erase(key);
  }
  Whereabouts found = co_await look_up(session, subject);
  Holder holder = found.node.empty() ? Holder::nobody : Holder::member;
  if (found.version.is_there()) holder = co_await holder_of(found.version);
  if (found.node.empty()) found.node = found.version.head.holder;
  if (holder == Holder::member && may_leave) {
    co_await lead_to(found.node, route);
    if (places_.size() >= kMaxPlaces) places_.clear();
    places_[key] = {found.node, Clock::now() + kPlaceLife};
    co_return true;
  }
  if (!found.name || !found.version.is_there()) {
    if (holder == Holder::member) throw NotYet("something that it needs is too new to be moved");
    if (subject.name) route.hint = session->remote.fate_of(*subject.name);
    co_return false;
  }
  const Name name = *found.name;
  const bucket::Head& head = found.version.head;
  if (errand.admits && !errand.admits(Summary::of(found.version))) co_return false;
  if (holder == Holder::stranger) {
    route.is_foreign = true;
    const std::string fate = session->remote.fate_of(name);
    route.hint = fmt::format(
        "{}; `cubby pull {}` brings it here",
        fate.empty() ? fmt::format("{} is on node {}", name.text(), printable(head.holder)) : fate,
        name.name);
    co_return false;
  }
  if ((head.trees.empty() && name.kind != Kind::space && holder == Holder::nobody) ||
      (head.expiry_ms != 0 && WallTime(Millis(head.expiry_ms)) < wall_now()))
    co_return false;
  if (errand.only_looks) {
    route.name = name;
    route.parked = found.version;
    co_return true;
  }
  // It goes to what it needs, if that is on a node that stays.
  std::optional<std::string> target;
  std::vector<Name> needs;
  if (members_ && may_leave && errand.hops < 2) needs = Summary::of(found.version).needs;
  for (const Name& need : needs) {
    const Version there = co_await session->remote.read(need);
    const Member* member = members_ ? members_->find(there.head.holder) : nullptr;
    if (there.head.holder == id_ && !is_draining_) target = "";
    if (!target && member != nullptr && member->is_alive && !member->load.is_draining) target = member->node;
  }
  if (!target) target = may_leave ? place(errand) : "";
  if (!target->empty()) {
    co_await lead_to(*target, route);
    co_return true;
  }
  route.uses.push_back(session->remote.use(name));
  route.name = name;
  const Remote::Permit permit = std::bind_front(&Node::permit_use, this);
  try {
    route.warnings = co_await session->remote.take(name, found.version, permit);
  } catch (const Taken& error) {
    throw NotYet(error.what());
  }
  co_return true;
}

Task<Route> Node::try_route(SessionPtr session, const Errand& errand) {
  Route route;
  for (const Subject& subject : errand.subjects) {
    if (co_await try_subject(session, subject, errand, route)) co_return route;
  }
  std::vector<Name> spaces;
  for (const Subject& need : errand.needs) {
    const bool is_found = co_await try_subject(session, need, errand, route);
    if (route.line) co_return route;
    if (!is_found && route.is_foreign) throw Error(Errc::conflict, route.hint);
    route.hint.clear();
    if (!is_found && need.name && need.name->kind == Kind::space) spaces.push_back(*need.name);
  }
  if (is_draining_ && members_ && !route.uses.empty() && errand.is_new) throw NotYet("this node is draining");
  const bool is_free = route.uses.empty() && (errand.is_new || !spaces.empty() || !errand.affinity.empty());
  if (const std::string node = is_free ? place(errand) : ""; !node.empty()) {
    co_await lead_to(node, route);
    co_return route;
  }
  for (const Name& space : spaces) {
    try {
      route.uses.push_back(co_await reserve(space));
    } catch (const Error& error) {
      if (error.code() != Errc::already_exists || !members_) throw;
      throw NotYet(error.what());
    }
  }
  co_return route;
}

Task<Route> Node::route(Errand errand) {
  if (errand.hops > kMaxHops)
    fail(Errc::unavailable, "the request has gone from node to node too often; try again");
  const SessionPtr held = session();
  for (const auto deadline = Clock::now() + kRoutingPatience;;) {
    try {
      Route found = co_await try_route(held, errand);
      forwarded_ += found.line ? 1 : 0;
      co_return found;
    } catch (const Error& error) {
      const bool may_pass =
          dynamic_cast<const NotYet*>(&error) != nullptr || dynamic_cast<const Unreached*>(&error) != nullptr;
      if (!may_pass || stopping_ || held->is_closed || Clock::now() > deadline) throw;
    }
    co_await held->closed.wait_until(Clock::now() + kRetryGap);
  }
}

Task<std::unique_ptr<Stream>> Node::refer(std::string id, std::string from) {
  if (!session_ || bucket::escaped(id) != id) co_return nullptr;
  // Whoever has no token brings nothing back that is not shared.
  Errand errand{.subjects = {{.id = id}}, .only_looks = true};
  Route found = co_await route(errand);
  if (found.parked) {
    const Summary summary = Summary::of(*found.parked);
    errand.only_looks =
        summary.plan.empty() && std::ranges::none_of(summary.sandboxes, &Summary::Sandbox::is_shared);
    if (!errand.only_looks) found = co_await route(errand);
  }
  const Member* member = found.line && members_ ? members_->find(found.node) : nullptr;
  if (member == nullptr) co_return nullptr;
  found.line.reset();
  const Question question{.id = id, .from = from};
  co_return co_await link().upgrade(*member, "visit", wire::encode(question));
}

}  // namespace cubby::fleet
