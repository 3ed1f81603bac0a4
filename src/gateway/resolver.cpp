#include "gateway/resolver.hpp"

#include <ifaddrs.h>
#include <netdb.h>

#include <thread>

#include "base/error.hpp"

namespace cubby::gateway {
namespace {

constexpr std::size_t kMaxRunning = 8;
constexpr std::size_t kMaxAddresses = 16;
// Long enough to serve a burst of connections. getaddrinfo does not say how long an answer holds.
constexpr std::chrono::seconds kFreshness(1);

std::vector<Address> own_addresses() {
  ifaddrs* first = nullptr;
  check(::getifaddrs(&first), "list this machine's addresses");
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
  std::vector<Address> addresses;
  for (const ifaddrs* at = first; at != nullptr; at = at->ifa_next) {
    if (at->ifa_addr != nullptr &&
        (at->ifa_addr->sa_family == AF_INET || at->ifa_addr->sa_family == AF_INET6)) {
      addresses.push_back(Endpoint::from(*at->ifa_addr).address);
    }
  }
  return addresses;
}

}  // namespace

Resolver::Answer Resolver::look_up(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int result = ::getaddrinfo(host.c_str(), nullptr, &hints, &first); result != 0) {
    return {.problem = fmt::format("cannot find {}: {}", host, ::gai_strerror(result))};
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(first, ::freeaddrinfo);
  Resolver::Answer answer;
  try {
    const std::vector<Address> own = own_addresses();
    for (const addrinfo* at = first; at != nullptr && answer.addresses.size() < kMaxAddresses;
         at = at->ai_next) {
      const Address address = Endpoint::from(*at->ai_addr).address;
      answer.addresses.emplace_back(address, reach_of(address, own));
    }
  } catch (const Error& error) {
    answer.problem = error.what();
  }
  return answer;
}

struct Resolver::State {
  struct Lookup {
    Answer answer;
    Clock::time_point stale_at = Clock::time_point::max();
    bool is_done = false;
    std::jthread thread;  // getaddrinfo blocks, and cannot be cancelled
  };
  std::map<std::string, Lookup> lookups;
  std::size_t running = 0;
  Condition changed;
};

void Resolver::start(const std::string& host) const {
  std::erase_if(state_->lookups, [](const auto& entry) { return entry.second.stale_at < Clock::now(); });
  std::jthread thread([state = state_, host]() mutable {
    post_to_loop([state = std::move(state), host, answer = look_up(host)] {
      State::Lookup& lookup = state->lookups.at(host);
      lookup.thread.join();
      lookup = {.answer = answer, .stale_at = Clock::now() + kFreshness, .is_done = true};
      --state->running;
      state->changed.notify();
    });
  });
  state_->lookups[host].thread = std::move(thread);
  ++state_->running;
}

Task<Resolver::Answer> Resolver::resolve(std::string host, const bool& is_cancelled) {
  if (!state_) state_ = std::make_shared<State>();
  while (!is_cancelled) {
    const auto found = state_->lookups.find(host);
    const bool is_current = found != state_->lookups.end() && found->second.stale_at >= Clock::now();
    if (is_current && found->second.is_done) co_return found->second.answer;
    if (!is_current && state_->running < kMaxRunning) start(host);
    co_await state_->changed.wait();
  }
  fail(Errc::unavailable, "the connection was closed");
}

void Resolver::wake() const {
  if (state_) state_->changed.notify();
}

}  // namespace cubby::gateway
