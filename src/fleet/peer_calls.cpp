// What nodes ask of each other, and how one hands over all that it has.
#include <sys/socket.h>

#include "async/pause.hpp"
#include "async/tcp.hpp"
#include "async/together.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "engine/access.hpp"
#include "fleet/node.hpp"

namespace cubby::fleet {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kLanes = 8;
constexpr auto kDrainPatience = 10min;
// For the Service to stop sending clients here.
constexpr auto kLinger = 2s;

struct Refresh {
  Commons::Group group = Commons::Group::credentials;
  static auto fields(auto& m) { return std::tie(m.group); }
};

// A node that is stopping leaves this to its last flush.
Task<> bury_removed(Remote& remote, std::string owner) {
  const Remote::Push asking{.confirms = true};
  const std::vector<Name> names = remote.removed(owner);
  for (const Name& name : names) co_await remote.push(name, asking);
}

Task<> note_answer(Task<std::string> asking, std::string node, std::map<std::string, std::string>& answers) {
  try {
    std::string answer = co_await std::move(asking);
    answers[node] = std::move(answer);
  } catch (const Error&) {
    co_return;  // the bucket speaks for it
  }
}

Task<> admit_visitor(gateway::Ingress& ingress, http::Exchange& exchange, std::string from) {
  std::array<int, 2> ends{};
  check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "admit a visitor");
  Stream ours{Fd(ends[0])};
  ingress.adopt(Fd(ends[1]), from.empty() ? "unknown" : from);
  http::Connection* const connection = co_await exchange.switch_protocols("cubby-visit");
  Traffic traffic;
  co_await tunnel(connection->stream, ours, traffic);
}

}  // namespace

std::vector<Member> Node::peers() {
  std::vector<Member> found;
  if (!members_) return found;
  for (const auto& [node, member] : members_->others()) {
    if (member.is_alive && member.link) found.push_back(member);
  }
  return found;
}

std::vector<Member> Node::members() {
  std::vector<Member> found = peers();
  if (members_) found.push_back({.node = id_, .is_ready = is_ready(), .load = load()});
  return found;
}

Task<std::map<std::string, std::string>> Node::ask_all(std::string operation, std::string body,
                                                       Millis patience) {
  std::map<std::string, std::string> answers;
  std::vector<Task<>> calls;
  for (const Member& member : stopping_ ? std::vector<Member>() : peers())
    calls.push_back(note_answer(link().call(member, operation, body, patience), member.node, answers));
  co_await together(std::move(calls));
  co_return answers;
}

Commons::Tell Node::teller(Commons::Group group) {
  return is_in_fleet() ? Commons::Tell([this, group] { return tell_peers(group); }) : nullptr;
}

Task<> Node::tell_peers(Commons::Group group) {
  const Millis patience = group == Commons::Group::assets ? kDrainPatience : 40s;
  const Refresh refresh{.group = group};
  co_await ask_all("refresh", wire::encode(refresh), patience);
}

Task<> Node::announce(std::string news) {
  co_await ask_all("hear", std::move(news), 2s);
}

Task<std::string> Node::ask_around(Subject subject) {
  const Question question{.name = subject.name.value_or(Name()), .id = subject.id};
  for (const auto& [node, answer] : co_await ask_all("has", wire::encode(question), 2s)) {
    if (!answer.empty()) co_return node;
  }
  co_return "";
}

// By the link too, so that it holds while the bucket is away.
Task<> Node::revoke(std::string key, bool purges) {
  const SessionPtr held = session();
  const std::string operation = purges ? "purge" : "revoke";
  co_await ask_all(operation, key, 1min);
  if (!purges) co_return;
  // Other holders are to know of the revocation when they find these gone, or they would keep what was not
  // uploaded.
  co_await settle(Commons::Group::credentials, 1min);
  const std::string owner = engine::owner_of(key);
  if (!stopping_) co_await bury_removed(held->remote, owner);
  for (const bucket::Version& version : co_await heads(owner)) {
    const Name name = Summary::of(version).name;
    const bool is_ours = version.head.holder == id_ && held->remote.is_here(name);
    if (!is_ours) co_await held->remote.remove(name, version);
  }
}

Task<std::string> Node::serve_call(std::string operation, std::string body) {
  if (operation == "ping") co_return id_;
  if (operation == "claims") co_return quotas_.claims_of(body);
  if (operation == "hear") {
    listener_(body);
    co_return "";
  }
  const SessionPtr held = session();
  Remote& remote = held->remote;
  if (operation == "refresh") {
    co_await held->commons(wire::decode<Refresh>(body).group).refresh();
    co_return "";
  }
  if (operation == "revoke" || operation == "purge") {
    co_await engine::revoke_key_here(engine_, body, operation == "purge");
    if (!stopping_) co_await bury_removed(remote, engine::owner_of(body));
    co_return "";
  }
  if (operation == "has") {
    const auto question = wire::decode<Question>(body);
    const std::optional<Name> by_id = remote.name_with_id(question.id);
    const bool has_id = by_id && remote.is_here(*by_id) &&
                        (question.name.owner.empty() || by_id->owner == question.name.owner);
    co_return has_id || remote.is_here(question.name) ? "yes" : "";
  }
  const auto name = wire::decode<Name>(body);
  if (operation == "list") co_return own_sightings(name.owner, name.kind);
  if (operation == "release") {
    co_await remote.leave(name, /*only_if_idle=*/true);
  } else if (operation == "settle") {
    // Unless it is still being made.
    const HoldingPtr holding = remote.find(name);
    const Remote::Push asking{.confirms = true};
    if (holding && holding->uses == 0 && !remote.is_here(name)) co_await remote.push(name, asking);
  } else if (operation == "wake") {
    const Errand errand{.subjects = {{.name = name}}, .hops = 1};
    const Route found = co_await route(errand);
    if (const Member* member = found.line && members_ ? members_->find(found.node) : nullptr)
      co_return co_await link().call(*member, operation, body, kDrainPatience);
    for (const SandboxPtr& sandbox : sandboxes_of(engine_, name)) {
      if (!sandbox->settings().is_paused) co_await sandbox->start();
    }
  } else {
    fail(Errc::unsupported, "node {} does not know the call {}", id_, in_quotes(operation));
  }
  co_return "";
}

Task<> Node::answer(http::Exchange& exchange) {
  const std::string operation = exchange.head().target.substr(Link::kCalls.size());
  std::string body = co_await exchange.read_all(1_MiB);
  if (operation == "visit")
    co_return co_await admit_visitor(engine_.ingress(), exchange, wire::decode<Question>(body).from);
  unsigned status = 200;
  try {
    body = co_await serve_call(operation, std::move(body));
  } catch (const Error& error) {
    status = 500;
    body = fmt::format("{} {}", to_string(error.code()), error.what());
  }
  co_await exchange.respond(status, "application/octet-stream", std::move(body));
}

engine::Roaming::Use Node::count_request() {
  ++requests_;
  return {this, [](Node* node) {
            if (--node->requests_ == 0 && node->is_draining_) node->changed_.notify();
          }};
}

// Its processes go on without waiting for a request.
Task<> Node::offer(Name name) {
  const Errand errand{.subjects = {{.name = name}}};
  try {
    if (peers().empty()) co_return;
    const Route found = co_await route(errand);
    if (const Member* member = found.line && members_ ? members_->find(found.node) : nullptr)
      co_await link().call(*member, "wake", wire::encode(name), kDrainPatience);
  } catch (const Error& error) {
    log::info("{} wakes when it is next used: {}", name.text(), error.what());
  }
}

// NOLINTNEXTLINE(misc-no-recursion): a volume or a space needs nothing
Task<> Node::hand_over(SessionPtr session, Name name, Clock::time_point deadline) {
  const HoldingPtr holding = session->remote.find(name);
  while (holding && holding->uses > 0 && Clock::now() < deadline && !stopping_)
    co_await holding->settled.wait_until(deadline);
  const auto has_work = [](const SandboxPtr& sandbox) {
    return (sandbox->is_running() && !sandbox->is_frozen() && !sandbox->recorder().is_alone()) ||
           wakes_by_itself(*sandbox);
  };
  const bool was_at_work = std::ranges::any_of(sandboxes_of(engine_, name), has_work);
  const std::vector<Name> needs = summarize(engine_, name).needs;
  co_await session->remote.leave(name, /*only_if_idle=*/false);
  // It is of no use to another node until they have gone too.
  bool is_free = true;
  for (const Name& need : needs) {
    if (users_of(engine_, need).empty()) co_await attempt(hand_over(session, need, deadline));
    is_free = is_free && !session->remote.is_here(need);
  }
  if (was_at_work && !is_free) unwoken_.push_back(name);
  if (was_at_work && is_free) offers_.spawn("handing a sandbox over", offer(name));
}

Task<> Node::drain(Millis patience) {
  if (!members_)
    fail(Errc::conflict,
         "this daemon is in no fleet; `cubby daemon stop` hibernates its sandboxes and uploads them");
  const SessionPtr held = session();
  const auto turn = co_await draining_.enter();
  is_draining_ = true;
  co_await attempt(members_->refresh());
  const auto began = Clock::now();
  for (std::exception_ptr failure;;) {
    // What a sandbox needs goes after it, and those that are in use go last.
    std::multimap<std::pair<bool, bool>, Name> left;
    held->remote.sweep();
    for (const auto& [name, holding] : held->remote.holdings()) {
      const std::vector<SandboxPtr> sandboxes = sandboxes_of(engine_, name);
      if (held->remote.is_here(name) &&
          std::ranges::all_of(sandboxes, [](const SandboxPtr& one) { return travels(*one); }))
        left.emplace(std::pair(name.kind >= Kind::volume, holding->uses > 0), name);
    }
    if (left.empty() && (requests_ == 0 || Clock::now() > began + patience)) break;
    if (failure && (stopping_ || Clock::now() > began + kDrainPatience)) std::rethrow_exception(failure);
    const bool are_needs = !left.empty() && left.begin()->first.first;
    const auto take_a_lane = [&]() -> Task<> {
      while (!left.empty() && left.begin()->first.first == are_needs)
        co_await hand_over(held, left.extract(left.begin()).mapped(), began + patience);
    };
    const bool was_empty = left.empty();
    std::vector<Task<>> lanes;
    while (lanes.size() < kLanes) lanes.push_back(take_a_lane());
    failure = co_await attempt(together(std::move(lanes)));
    if (failure || was_empty) co_await changed_.wait_until(Clock::now() + 200ms);
    if (!was_empty && !are_needs) continue;
    for (const Name& name : std::exchange(unwoken_, {})) offers_.spawn("handing a sandbox over", offer(name));
  }
  co_await held->remote.flush();
  co_await settle();
  co_await offers_.join();
  is_drained_ = true;
  co_await pause_until(began + kLinger);
}

}  // namespace cubby::fleet
