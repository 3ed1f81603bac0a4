// Joining a bucket and a fleet, and what users ask of them.
#include "fleet/node.hpp"

#include <unistd.h>

#include <array>

#include "async/pause.hpp"
#include "base/fs.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/walk.hpp"
#include "fleet/unrecorded.hpp"

namespace cubby::fleet {
namespace {

using namespace std::chrono_literals;
using bucket::Version;

constexpr Millis kUsualEviction = std::chrono::days(7);
constexpr auto kBellGap = 5s;
// Whoever should have rung may have died first.
constexpr auto kRereadGap = 5min;
constexpr auto kTidyGap = 10min;
constexpr auto kSettlePatience = 45s;

const char* activity_of(const Name& name) {
  return name.kind >= Kind::volume ? "in use" : "running";
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return normal_host(cut(name.data(), '.').first).value_or("node");
}

}  // namespace

Node::Session::Session(Node& node, Setup setup)
    : remote(node.engine_, node.home_, std::move(setup), node.id_, node.is_in_fleet()),
      credentials(node.engine_, remote, Commons::Group::credentials,
                  node.teller(Commons::Group::credentials)),
      assets(node.engine_, remote, Commons::Group::assets, node.teller(Commons::Group::assets)) {}

Node::Node(engine::Engine& engine, std::string home, NodeSettings settings)
    : engine_(engine),
      home_(std::move(home)),
      settings_(std::move(settings)),
      quotas_(engine, [this](std::string owner) { return ask_all("claims", std::move(owner), 5s); }) {
  if (!settings_.fleet) return;
  members_.emplace(*settings_.fleet);
  link_.emplace(engine_.keyring().sealer().name_for("the link between nodes"));
}

Node::~Node() {
  engine_.set_roaming(nullptr);
}

Task<> Node::start() {
  std::optional<Setup> setup = Setup::load(home_);
  if (const auto& wish = settings_.remote) {
    // Local work must not wait for a bucket that it has joined before.
    if (!setup || wire::encode(setup->place) != wire::encode(wish->place)) setup = co_await join(*wish);
    setup->evict_after_ms = static_cast<std::uint64_t>(wish->evict_after.value_or(kUsualEviction).count());
  }
  if (!setup) co_return;
  if (!members_) {
    try {
      co_await open(std::move(*setup));
    } catch (const Error& error) {
      log::warn("nothing is uploaded: {}; `cubby remote set` sets the bucket anew", error.what());
    }
    co_return;
  }
  Members& members = *members_;
  co_await open(std::move(*setup));
  Members::Hooks hooks{.load = [this] { return load(); },
                       .on_death = [this](const std::string& node) { link().cut(node); },
                       .on_lapse =
                           [this] {
                             if (session_) session_->remote.doubt_all();
                           }};
  co_await members.start(id_, std::move(hooks));
  // It has the fleet's keys before it is ready, unless it had them before and the bucket is away.
  if (const std::exception_ptr failure = co_await attempt(session_->credentials.refresh())) {
    if (!engine_.keyring().sealed_authority()) std::rethrow_exception(failure);
  }
  engine_.keyring().authority();
  co_await settle();
  co_await attempt(session_->assets.refresh());
  engine_.ingress().listen();
  is_started_ = true;
}

void Node::stop() {
  stopping_ = is_draining_ = true;
  changed_.notify();
}

Task<> Node::shut_down(bool flushes) {
  stop();
  if (link_) link_->cut(std::nullopt);
  const auto turn = co_await setting_.enter();
  co_await close(flushes);
  co_await offers_.join();
  if (members_) co_await members_->shut_down(/*resigns=*/is_drained_);
}

Node::SessionPtr Node::session() const {
  if (!session_)
    fail(Errc::conflict, "this daemon has no bucket; `cubby remote set s3://BUCKET/PREFIX` gives it one");
  return session_;
}

std::shared_ptr<Remote> Node::remote() const {
  const SessionPtr held = session();
  return {held, &held->remote};
}

std::string Node::problem() const {
  const SessionPtr held = session();
  return held->credentials.problem().empty() ? held->assets.problem() : held->credentials.problem();
}

// Nothing changes unless the bucket will do.
Task<Setup> Node::join(Wish wish) {
  const std::optional<Setup> old = Setup::load(home_);
  Setup setup{.place = wish.place,
              .evict_after_ms = static_cast<std::uint64_t>(
                  wish.evict_after.value_or(old ? Millis(old->evict_after_ms) : kUsualEviction).count())};
  setup.seal(engine_.keyring(), wish.variables);
  const auto ask = [&, variables = setup.variables(engine_.keyring())] {
    bucket::S3 s3(setup.place, variables);
    return bucket::join(s3, wish.grace);
  };
  const bucket::Ledger ledger = co_await engine_.vault().workers().run(ask);
  setup.ledger = ledger.id;
  setup.grace_ms = ledger.grace_ms;
  const bool is_same = old && old->ledger == setup.ledger;
  if (!is_same && session_) {
    for (const auto& [name, holding] : session_->remote.holdings()) {
      if (!holding->is_away) continue;
      fail(Errc::conflict,
           "{} is only in {}; use it, which brings it back, or give it up with `cubby remote unset --force`",
           name.text(), session_->remote.setup().place.text());
    }
  }
  co_await close(/*flushes=*/false);
  const auto clear = [](store::Catalog& catalog) { catalog.together([&] { catalog.holdings().clear(); }); };
  if (!is_same) co_await engine_.with_catalog(clear);
  setup.save(home_);
  co_return setup;
}

Task<> Node::open(Setup setup) {
  id_ = node_id(home_, settings_.fleet && members_ ? members_->stem() + settings_.fleet->pod : host_name());
  const auto made = std::make_shared<Session>(*this, std::move(setup));
  const Remote::OnCommons on_commons = [made = made.get()] {
    made->credentials.on_change();
    made->assets.on_change();
  };
  co_await made->remote.start(on_commons);
  co_await made->credentials.start();
  co_await made->assets.start();
  made->tasks.spawn("listening for other nodes", listen_for_bell(made));
  made->tasks.spawn("tidying the bucket", tidy(made));
  session_ = made;
  engine_.set_roaming(this);
  engine_.ingress().refer_by(
      [this](std::string id, std::string from) { return refer(std::move(id), std::move(from)); });
  for (const auto& [name, holding] : made->remote.holdings()) {
    const Summary summary = holding->is_away ? Summary::of(holding->version) : Summary();
    if (summary.plan.empty() ? std::ranges::any_of(summary.sandboxes, &Summary::Sandbox::is_shared)
                             : exists(AT_FDCWD, home_ + "/ingress-port"))
      engine_.ingress().listen();
  }
}

Task<> Node::close(bool flushes) {
  if (!session_) co_return;
  const SessionPtr old = session_;
  if (flushes) co_await settle();
  session_.reset();
  engine_.set_roaming(nullptr);
  old->is_closed = true;
  old->closed.notify();
  co_await old->remote.shut_down(flushes);
  co_await old->credentials.shut_down();
  co_await old->assets.shut_down();
  co_await old->tasks.join();
  // Its calls now fail at once. Its successor needs its files.
  while (old.use_count() > 1) co_await pause_until(Clock::now() + 10ms);
}

Task<bool> Node::settle(Commons::Group group, Millis patience) {
  const SessionPtr held = session_;
  if (!held) co_return false;
  // The authority is a file, of which the catalog says nothing.
  held->credentials.on_change();
  held->remote.absorb();
  co_return co_await held->commons(group).settle(Clock::now() + patience);
}

Task<> Node::settle() {
  co_await settle(Commons::Group::credentials, kSettlePatience);
  co_await settle(Commons::Group::assets, kSettlePatience);
}

Task<> Node::listen_for_bell(SessionPtr session) {
  std::optional<std::string> heard;
  bool has_authority = false;
  for (WallTime read = wall_now(), listened = wall_now(); !session->is_closed;) {
    if (!has_authority && engine_.keyring().sealed_authority()) {
      has_authority = true;
      session->credentials.on_change();
    }
    try {
      const std::string bell =
          co_await session->remote.queries().run([&] { return session->remote.bucket().bell(); });
      // Notices are not kept for ever.
      if (wall_now() - std::exchange(listened, wall_now()) > 30min) session->remote.doubt_all();
      if (bell != heard || wall_now() - read > kRereadGap) {
        session->credentials.on_bell();
        session->assets.on_bell();
        co_await session->remote.read_notices();
        heard = bell;
        read = wall_now();
      }
    } catch (const Error&) {
      heard.reset();  // whatever has something to upload says what is wrong
    }
    if (!session->is_closed) co_await session->closed.wait_until(Clock::now() + kBellGap);
  }
}

// Whichever node first finds a collection due does it.
Task<> Node::tidy(SessionPtr session) {
  while (!session->is_closed) {
    const auto spread = std::chrono::seconds(store::Hash::of(id_).number() % 600);
    co_await session->closed.wait_until(Clock::now() + kTidyGap + spread);
    if (session->is_closed) break;
    std::set<bucket::PackId> used = session->assets.packs();
    for (const auto& [name, holding] : session->remote.holdings())
      used.insert(holding->version.head.packs.begin(), holding->version.head.packs.end());
    const auto work = [&, &bucket = session->remote.bucket()] {
      bucket.packs().forget_all_but(used);
      const auto ledger = bucket.packs().ledger();
      if (WallTime(Millis(ledger->collected_ms + ledger->grace_ms)) < wall_now()) bucket::collect(bucket);
    };
    try {
      co_await session->remote.transfers().run(work);
    } catch (const Error& error) {
      if (!session->is_closed) log::info("the bucket was not collected: {}", error.what());
    }
  }
}

Task<> Node::set_remote(Wish wish) {
  if (settings_.remote) fail(Errc::conflict, "config.yaml sets this daemon's bucket");
  const auto turn = co_await setting_.enter();
  if (stopping_) fail(Errc::unavailable, "the daemon is stopping");
  co_await open(co_await join(std::move(wish)));
  const SessionPtr held = session();
  co_await attempt(held->credentials.refresh());
}

Task<> Node::unset_remote(bool is_forced) {
  if (settings_.remote) fail(Errc::conflict, "config.yaml sets this daemon's bucket");
  const auto turn = co_await setting_.enter();
  if (!is_forced) {
    for (const auto& [name, holding] : session()->remote.holdings()) {
      if (holding->is_away)
        fail(Errc::conflict, "{} is only in the bucket; `cubby pull {}` brings it back, or add --force",
             name.text(), name.name);
    }
    if (const std::string problem = session()->remote.backlog().problem; !problem.empty())
      fail(Errc::conflict, "the bucket may lack some work, so add --force to leave it anyway; {}", problem);
    co_await save_unrecorded(engine_);
  }
  co_await close(/*flushes=*/!is_forced);
  remove_tree(AT_FDCWD, join_path(home_, Setup::kFile));
  remove_tree(AT_FDCWD, join_path(home_, "bucket"));
  const auto clear = [](store::Catalog& catalog) { catalog.holdings().clear(); };
  co_await engine_.with_catalog(clear);
}

Task<> Node::sync(Name name) {
  const SessionPtr held = session();
  const Remote::Push options{.confirms = true};
  co_await held->remote.push(name, options);
  // It may have left because its volume or its space was taken, and then that lacks the same writes.
  const HoldingPtr holding = held->remote.find(name);
  if (!held->remote.is_here(name)) fail(Errc::conflict, "{} has left this node meanwhile", name.text());
  if (!holding || (holding->version.head.trees.empty() && name.kind != Kind::space))
    fail(Errc::conflict, "{} is a throwaway one, or is still being made", name.text());
}

Task<> Node::push(Name name, bool repairs) {
  const SessionPtr held = session();
  const HoldingPtr holding = held->remote.find(name);
  if (holding && holding->is_away) co_return;
  if (!held->remote.is_here(name)) fail(Errc::not_found, "there is no {} here", name.text());
  const Use use = held->remote.use(name);
  // The new checkpoint's layer would take a third of the processors' time from the upload.
  const auto deferral = co_await engine_.vault().defer_layers();
  for (const SandboxPtr& sandbox : sandboxes_of(engine_, name)) {
    if (!travels(*sandbox))
      fail(Errc::invalid_argument, "{} is a throwaway one, which is never uploaded", name.text());
    if (sandbox->is_running() || sandbox->recorder().unsaved_since() || !sandbox->is_hibernated())
      co_await sandbox->save();
  }
  std::vector<Name> names = summarize(engine_, name).needs;
  names.push_back(name);
  for (const Name& one : names) {
    if (const HoldingPtr own = held->remote.find(one)) own->claimed_until = {};
  }
  const Remote::Push repairing{.confirms = true, .repairs = true};
  if (repairs) co_await held->remote.push(name, repairing);
  co_await sync(name);
  co_await settle();
}

Task<> Node::permit_pull(bool is_forced, Name name, Version version) {
  if (is_forced || !Summary::of(version).is_active) co_return;
  const Holder holder = co_await holder_of(version);
  if (holder == Holder::nobody) co_return;
  fail(Errc::conflict,
       "{} is {} on node {}, or was pulled there in the last minute. Stop {} there, or add --force: that "
       "node then stops it, and keeps what it had not uploaded as a fork",
       name.text(), activity_of(name), printable(version.head.holder),
       name.kind >= Kind::volume ? "the sandboxes that use it" : "it");
}

Task<std::vector<std::string>> Node::pull(Name name, bool is_forced) {
  const SessionPtr held = session();
  Remote& remote = held->remote;
  Version version = co_await remote.read(name);
  if (!version.is_there())
    fail(Errc::not_found, "the bucket has no {}; `cubby remote ls` lists what it has", name.text());
  std::vector<std::string> warnings;
  if (remote.is_here(name)) {
    // If it is another node's now, it leaves.
    const Remote::Push asking{.confirms = true};
    const std::exception_ptr failure = co_await attempt(remote.push(name, asking));
    if (failure && remote.is_here(name)) std::rethrow_exception(failure);
    if (remote.is_here(name)) co_return warnings;
    warnings.push_back(remote.fate_of(name));
    version = co_await remote.read(name);
  }
  co_await attempt(held->credentials.refresh());
  const Remote::Permit permit = std::bind_front(&Node::permit_pull, this, is_forced);
  const std::vector<std::string> more = co_await remote.take(name, version, permit, /*is_pulled=*/true);
  warnings.insert(warnings.end(), more.begin(), more.end());
  co_return warnings;
}

Task<> Node::remove(Name name, bool is_forced) {
  const SessionPtr held = session();
  const auto read = [&, &bucket = held->remote.bucket()] {
    return is_forced ? bucket.read_or_discount(key_of(name)) : bucket.read(key_of(name));
  };
  const Version version = co_await held->remote.queries().run(read);
  if (!version.tag.empty() && version.head.epoch == 0) co_return co_await held->remote.remove(name, version);
  if (!version.is_there())
    fail(Errc::not_found, "the bucket has no {}; `cubby remote ls` lists what it has", name.text());
  if (version.head.holder == id_ && held->remote.is_here(name))
    fail(Errc::conflict, "{} is on this node; removing it here removes it from the bucket too", name.text());
  Holder holder = Holder::nobody;
  if (Summary::of(version).is_active && !is_forced) holder = co_await holder_of(version);
  if (holder != Holder::nobody)
    fail(Errc::conflict,
         "{} is {} on node {}, or was pulled there in the last minute; stop it there, or add --force",
         name.text(), activity_of(name), printable(version.head.holder));
  co_await held->remote.remove(name, version);
  if (held->remote.is_here(name)) held->remote.touch(name);
}

Task<bucket::Collected> Node::collect() {
  const SessionPtr held = session();
  co_return co_await held->remote.transfers().run([&] { return bucket::collect(held->remote.bucket()); });
}

Task<engine::Roaming::Use> Node::admit(std::string owner, std::string id, isolation::Limits limits) {
  return quotas_.admit(std::move(owner), std::move(id), limits);
}

void Node::on_removal(const engine::Sandbox& sandbox) {
  if (session_) session_->remote.touch_volumes(sandbox);
}

Task<engine::Roaming::Use> Node::reserve(Name name) {
  const SessionPtr held = session();
  const Use use = held->remote.use(name);
  const Version none;
  std::optional<Version> taken = co_await held->remote.reserve(name, none);
  // Without the bucket, only the other nodes know.
  if (members_ && !taken && !held->remote.find(name)->version.is_there()) {
    const Subject subject{.name = name};
    const std::string node = co_await ask_around(subject);
    if (!node.empty())
      fail(Errc::already_exists, "there is already a {} called {}", to_string(name.kind), name.name);
  }
  if (!taken) co_return use;
  const Holder holder = co_await holder_of(*taken);
  // It may have been removed a moment ago.
  if (const Member* member =
          holder == Holder::member && members_ ? members_->find(taken->head.holder) : nullptr) {
    try {
      co_await link().call(*member, "settle", wire::encode(name), 5s);
      taken = co_await held->remote.reserve(name, none);
    } catch (const Error& error) {
      log::info("asking after {}: {}", name.text(), error.what());
    }
  }
  const auto expiry = taken ? WallTime(Millis(taken->head.expiry_ms)) : WallTime();
  const bool has_expired = expiry != WallTime() && expiry < wall_now();
  if (taken && holder == Holder::nobody && (taken->head.trees.empty() || has_expired))
    taken = co_await held->remote.reserve(name, *taken);
  if (!taken) co_return use;
  if (is_in_fleet() || holder == Holder::nobody)
    fail(Errc::already_exists, "there is already a {} called {}", to_string(name.kind), name.name);
  fail(Errc::already_exists,
       "the bucket has a {0} called {1}, from node {2}; `cubby pull {1}` brings it here, and `cubby remote "
       "rm {1}` removes it",
       to_string(name.kind), name.name, printable(taken->head.holder));
}

}  // namespace cubby::fleet
