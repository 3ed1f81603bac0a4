#include "fleet/quotas.hpp"

#include "async/pause.hpp"
#include "base/random.hpp"
#include "wire/codec.hpp"

namespace cubby::fleet {
namespace {

using namespace std::chrono_literals;
using Use = engine::Roaming::Use;

constexpr auto kPatience = 30s;
constexpr std::uint64_t kFirstPauseMs = 20;
constexpr std::uint64_t kMaxPauseMs = 2000;

}  // namespace

std::string Quotas::claims_of(const std::string& owner) const {
  Claims claims;
  for (auto [at, end] = claims_.equal_range(owner); at != end; ++at) claims.all.push_back(at->second);
  return wire::encode(claims);
}

Task<Use> Quotas::try_to_admit(std::string owner, std::string id, isolation::Limits limits) {
  std::vector<isolation::Limits> others;
  const auto check_room = [&] {
    engine_.keys().rights_of(owner).check_quota(limits, others, engine_.default_limits());
  };
  check_room();  // which gives it the memory limit that it will have
  const auto own = claims_.emplace(owner, Claim{.id = id, .memory = limits.memory.value_or(0)});
  const Use claimed(this, [own](Quotas* quotas) { quotas->claims_.erase(own); });

  // Claims are read first: whatever gives up its claim meanwhile is then among the sandboxes.
  std::map<std::string, std::string> answers = co_await ask_(owner);
  answers[""] = claims_of(owner);
  const std::vector<engine::SandboxPtr> sandboxes = co_await engine_.list_everywhere(owner);
  std::set<std::string> counted{id};
  for (const engine::SandboxPtr& sandbox : sandboxes) {
    counted.insert(sandbox->record().id);
    others.push_back(sandbox->limits());
  }
  check_room();
  for (const auto& [node, answer] : answers) {
    for (const Claim& claim : wire::decode<Claims>(answer).all) {
      if (!counted.contains(claim.id))
        others.push_back({.memory = claim.memory == 0 ? std::nullopt : std::optional(claim.memory)});
    }
  }
  try {
    check_room();
  } catch (const Error&) {
    co_return nullptr;
  }
  co_return claimed;
}

Task<Use> Quotas::admit(std::string owner, std::string id, isolation::Limits limits) {
  Use claimed = co_await try_to_admit(owner, id, limits);
  if (claimed) co_return claimed;
  // One at a time from each node, and at different times, so that one soon has the count to itself.
  const auto deadline = Clock::now() + kPatience;
  const auto turn = co_await second_tries_[owner].enter();
  for (std::uint64_t pause = kFirstPauseMs;; pause = std::min(2 * pause, kMaxPauseMs)) {
    claimed = co_await try_to_admit(owner, id, limits);
    if (claimed) co_return claimed;
    if (Clock::now() > deadline)
      fail(Errc::unavailable,
           "sandboxes that are still being made may take the rest of this key's allowance; try again");
    co_await pause_until(Clock::now() + Millis(store::Hash::of(random_bytes(8)).number() % pause));
  }
}

}  // namespace cubby::fleet
