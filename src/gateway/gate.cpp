#include "gateway/gate.hpp"

#include <algorithm>
#include <array>

#include "async/alarm.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "gateway/dns.hpp"

namespace cubby::gateway {
namespace {

using namespace std::chrono_literals;

// Of lookups and refusals. Beyond it a sandbox waits, and takes none of the loop's time.
constexpr std::size_t kMaxInPeriod = 500;
constexpr auto kPeriod = 100ms;
constexpr auto kSweepGap = 1s;
// What a sandbox can still have when the others have taken most.
constexpr std::size_t kAssuredConnections = 64;
constexpr std::size_t kMaxAskers = 16;
constexpr std::size_t kMaxQuery = 1500;

std::shared_ptr<const Policy> nothing_allowed() {
  static const auto policy = std::make_shared<const Policy>();
  return policy;
}

// The HOST of _http._tcp.HOST.
std::string_view without_service(std::string_view name) {
  while (name.starts_with('_')) name = cut(name, '.').second;
  return name;
}

}  // namespace

Gate::Gate(Commons& commons, Hooks hooks)
    : commons_(commons), hooks_(std::move(hooks)), policy_(nothing_allowed()) {}

void Gate::set_policy(std::shared_ptr<const Policy> policy) {
  policy_ = std::move(policy);
  for (Passage* passage : passages_) {
    if (!passage->is_allowed()) passage->cut();
  }
  std::erase_if(listeners_, [&](const auto& entry) {
    const Destination own{.host = "localhost", .port = entry.first};
    const bool is_stale = entry.first != 0 && policy_->find(own) == nullptr;
    if (is_stale) entry.second->close();
    return is_stale;
  });
}

void Gate::open(Fd queries, Fd listener) {
  const Endpoint name_server = local_endpoint(listener.get());
  probe_idle_peers(listener.get());
  queries_ = std::make_shared<Stream>(std::move(queries));
  listeners_[0] = std::make_shared<Stream>(std::move(listener));
  tasks_.spawn("answering lookups", answer_queries(queries_));
  tasks_.spawn("accepting a sandbox's connections", accept_all(listeners_[0], name_server));
}

void Gate::listen_at(std::uint16_t port, Fd listener) {
  probe_idle_peers(listener.get());
  listeners_[port] = std::make_shared<Stream>(std::move(listener));
  tasks_.spawn("accepting a sandbox's connections", accept_all(listeners_[port], std::nullopt));
}

void Gate::cut_connections() const {
  for (Passage* passage : passages_) passage->cut();
}

Task<> Gate::close() {
  if (queries_) std::exchange(queries_, nullptr)->close();
  for (const auto& [port, listener] : std::exchange(listeners_, {})) listener->close();
  cut_connections();
  for (Stream* asker : askers_) asker->close();
  closing_.notify();
  co_await tasks_.join();
}

Task<> Gate::keep_pace() {
  if (Clock::now() >= period_end_) {
    period_end_ = Clock::now() + kPeriod;
    in_period_ = 0;
  }
  if (++in_period_ >= kMaxInPeriod) co_await closing_.wait_until(period_end_);
}

void Gate::refuse(const Destination& destination, const Refusal& refusal) {
  ++commons_.refusals;
  memory_.add_refusal(destination, refusal.what());
  hooks_.on_failure(destination, refusal);
  hooks_.on_change();
}

std::optional<Address> Gate::address_for(const std::string& asked) {
  const std::optional<std::string> name = normal_host(asked);
  if (name && is_loopback(*name)) return kLoopback;
  // Programs ask these about every address that they see.
  if (asked.empty() || (name && is_beneath(*name, "arpa") && !policy_->knows(*name))) return std::nullopt;
  // apt, for one, first asks where a service of the host is, and does without.
  if (name && name->starts_with('_') && policy_->knows(without_service(*name))) return std::nullopt;
  if (!name || Address::parse(*name)) {
    refuse({.host = printable(asked).substr(0, 300)}, Refusal("it is not a valid name"));
  } else if (!policy_->knows(*name)) {
    refuse({.host = *name}, Refusal("no rule allows it", Rule::Kind::world));
  } else {
    const Address address = memory_.address_for(*name);
    hooks_.on_change();
    return address;
  }
  return std::nullopt;
}

Task<> Gate::answer_queries(std::shared_ptr<Stream> socket) {
  for (bool is_open = co_await socket->readable(); is_open; is_open = co_await socket->readable()) {
    static std::array<char, kMaxQuery> query;
    static sockaddr_storage asker;
    socklen_t size = sizeof asker;
    auto* const address = reinterpret_cast<sockaddr*>(&asker);
    const ssize_t count = ::recvfrom(socket->fd(), query.data(), query.size(), MSG_DONTWAIT, address, &size);
    if (count < 0) continue;
    const std::string reply = answer_query({query.data(), static_cast<std::size_t>(count)},
                                           [this](const std::string& name) { return address_for(name); });
    if (!reply.empty()) ::sendto(socket->fd(), reply.data(), reply.size(), MSG_DONTWAIT, address, size);
    co_await keep_pace();
  }
}

// Each message has its length in front, in two bytes.
Task<> Gate::answer_over_tcp(Fd socket) {
  if (askers_.size() >= kMaxAskers || !queries_) co_return;
  Stream stream(std::move(socket));
  askers_.insert(&stream);
  const Rollback leave{[&] { askers_.erase(&stream); }};
  const Alarm alarm(Clock::now() + 10s, [&] { stream.close(); });
  for (std::string input; stream.fd() >= 0;) {
    const auto byte = [&](std::size_t at) -> std::size_t { return static_cast<std::uint8_t>(input[at]); };
    const std::size_t size = input.size() < 2 ? 0 : byte(0) << 8U | byte(1);
    if (input.size() < 2 + size) {
      if (size > kMaxQuery || !co_await stream.receive(input, kMaxQuery)) break;
      continue;
    }
    std::string reply =
        answer_query(input.substr(2, size), [this](const std::string& name) { return address_for(name); });
    input.erase(0, 2 + size);
    reply.insert(reply.begin(), {static_cast<char>(reply.size() >> 8U), static_cast<char>(reply.size())});
    co_await stream.write_all(reply);
    co_await keep_pace();
  }
}

bool Gate::has_room() const {
  const std::size_t all = commons_.max_connections;
  return connections_ < std::min(kMaxConnections, all / 2) &&
         commons_.connections < (connections_ < kAssuredConnections ? all : all / 4 * 3);
}

// Their servers may never close.
void Gate::cut_abandoned() {
  if (Clock::now() < next_sweep_) return;
  next_sweep_ = Clock::now() + kSweepGap;
  for (Passage* passage : passages_) {
    if (passage->is_abandoned()) passage->cut();
  }
}

Task<> Gate::accept_all(std::shared_ptr<Stream> listener, std::optional<Endpoint> name_server) {
  for (Fd socket = co_await accept(*listener); socket; socket = co_await accept(*listener)) {
    cut_abandoned();
    Endpoint wanted = local_endpoint(socket.get());
    if (wanted.address == alias_) wanted.address = kLoopback;
    if (wanted == name_server) {
      tasks_.spawn("answering lookups", answer_over_tcp(std::move(socket)));
      co_await keep_pace();
      continue;
    }
    const Destination destination{.host = memory_.name_at(wanted.address).value_or(wanted.address.text()),
                                  .port = wanted.port};
    const Policy::Permit* permit = policy_->find(destination);
    if (permit != nullptr && has_room()) {
      ++connections_;
      ++commons_.connections;
      tasks_.spawn("a sandbox's connection", carry(std::move(socket), destination, *permit));
      continue;
    }
    const Reach reach = Address::parse(destination.host) ? reach_of(wanted.address) : Reach::world;
    if (permit != nullptr) {
      refuse(destination, Refusal("too many connections are open"));
    } else if (reach != Reach::world && Memory::could_be_made_up(wanted.address)) {
      refuse(destination, Refusal("no name has that address now; look the name up again"));
    } else if (reach == Reach::forbidden) {
      refuse(destination, Refusal("it is a link-local, metadata or multicast address, which no rule allows"));
    } else {
      refuse(destination,
             Refusal("no rule allows it", reach == Reach::world ? Rule::Kind::world : Rule::Kind::internal));
    }
    Stream(std::move(socket)).abort();
    co_await keep_pace();
  }
}

Task<> Gate::carry(Fd socket, Destination destination, Policy::Permit permit) {
  const std::shared_ptr<Record> record = memory_.add_connection(destination, permit.origin);
  const auto on_failure = [&](const Error& error) {
    if (const auto* refusal = dynamic_cast<const Refusal*>(&error)) {
      if (record->traffic.sent == 0) memory_.withdraw(record);
      return refuse(destination, *refusal);
    }
    record->verdict = Record::Verdict::failed;
    record->reason = error.what();
    hooks_.on_failure(destination, error);
  };
  Passage passage({.commons = commons_,
                   .resolver = resolver_,
                   .policy = policy_,
                   .traffic = record->traffic,
                   .on_failure = on_failure},
                  std::move(socket), destination, std::move(permit.rule));
  passages_.insert(&passage);
  const Rollback leave{[&] {
    passages_.erase(&passage);
    --connections_;
    last_use_ = Clock::now();
    --commons_.connections;
    record->is_open = false;
    hooks_.on_change();
  }};
  // The gate may have closed, or the policy changed, before this task began.
  if (!queries_ || !passage.is_allowed()) co_return passage.cut();
  co_await passage.run();
}

}  // namespace cubby::gateway
