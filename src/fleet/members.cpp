#include "fleet/members.hpp"

#include "base/log.hpp"
#include "bucket/xml.hpp"

namespace cubby::fleet {

constexpr int kRenewalsPerLease = 8;
constexpr std::chrono::minutes kMaxSkew(1);

Task<> Members::start(std::string node, Hooks hooks) {
  node_ = std::move(node);
  hooks_ = std::move(hooks);
  co_await refresh();
  tasks_.spawn("renewing the Lease", keep_renewing());
}

Task<> Members::shut_down(bool resigns) {
  stopping_ = true;
  stopped_.notify();
  co_await tasks_.join();
  const auto turn = co_await turns_.enter();
  const auto resign = [&] { kubernetes_.resign(); };
  if (resigns) co_await attempt(thread_.run(resign));
}

bool Members::may_have_lapsed(Clock::time_point since) const {
  return since < lapsed_ || Clock::now() - std::max(refreshed_, since) > settings_.lease / 2;
}

void Members::take(std::map<std::string, Pod> pods, Clock::time_point now) {
  std::map<std::string, Member> found;
  for (auto& [name, pod] : pods) {
    if (pod.node.empty() || pod.node == node_) continue;
    auto& [renewed, seen] = renewals_[pod.node];
    if (std::exchange(renewed, pod.renewed) != renewed) seen = now;
    const bool is_long_gone =
        bucket::parse_time(renewed).value_or(wall_now()) + pod.lease + kMaxSkew < wall_now();
    const bool was_seen_renewing = others_.contains(pod.node) && others_[pod.node].is_alive;
    Member& member =
        found[pod.node] = {.node = pod.node,
                           .link = others_[pod.node].link,
                           .is_ready = pod.is_ready,
                           .is_alive = now - seen < pod.lease && (was_seen_renewing || !is_long_gone),
                           .load = std::move(pod.load)};
    if (pod.address) member.link = {.address = *pod.address, .port = settings_.link.port};
  }
  std::erase_if(renewals_, [&](const auto& entry) { return !found.contains(entry.first); });
  for (const auto& [node, member] : std::exchange(others_, std::move(found))) {
    if (member.is_alive && (!others_.contains(node) || !others_[node].is_alive)) hooks_.on_death(node);
  }
}

Task<> Members::refresh(Clock::time_point since) {
  const auto turn = co_await turns_.enter();
  if (refreshed_ > since || stopping_) co_return;
  const auto began = Clock::now();
  const auto ask = [&, load = hooks_.load()] {
    kubernetes_.renew(node_, load);
    return kubernetes_.pods();
  };
  std::map<std::string, Pod> pods = co_await thread_.run(ask);
  if (began - std::exchange(refreshed_, began) > settings_.lease / 2) {
    // If it was Kubernetes that was away, the others could not renew theirs either.
    for (auto& [node, renewal] : renewals_) {
      if (others_[node].is_alive) renewal.second = began;
    }
    lapsed_ = Clock::now();
    hooks_.on_lapse();
  }
  take(std::move(pods), began);
}

Task<> Members::keep_renewing() {
  for (std::string problem; !stopping_;) {
    co_await stopped_.wait_until(Clock::now() + settings_.lease / kRenewalsPerLease);
    try {
      co_await refresh();
      problem.clear();
    } catch (const Error& error) {
      if (std::exchange(problem, error.what()) != problem) log::info("the Lease is not renewed: {}", problem);
    }
  }
}

}  // namespace cubby::fleet
