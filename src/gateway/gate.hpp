// One sandbox's only way out.
//
// Its lookups and its connections all arrive here. A name that no rule has is answered as missing, and is
// never looked up. Any other gets an address that is made up, by which its connections are known.
#pragma once

#include <set>

#include "gateway/memory.hpp"
#include "gateway/passage.hpp"

namespace cubby::gateway {

class Gate {
 public:
  static constexpr std::size_t kMaxConnections = 2048;

  struct Hooks {
    // Of a Refusal, or of an allowed host that could not be reached.
    std::function<void(const Destination&, const Error&)> on_failure;
    // Its memory has something new to save.
    std::function<void()> on_change;
  };

  Gate(Commons& commons, Hooks hooks);

  const Policy& policy() const { return *policy_; }
  // Closes the connections that it does not allow.
  void set_policy(std::shared_ptr<const Policy> policy);
  Memory& memory() { return memory_; }
  const Memory& memory() const { return memory_; }

  // Both are at the address of the sandbox's name server. The local address of an accepted connection is the
  // one that it was meant for.
  void open(Fd queries, Fd listener);
  // For a route from a port of the sandbox's own.
  void listen_at(std::uint16_t port, Fd listener);
  bool listens_at(std::uint16_t port) const { return listeners_.contains(port); }
  // That address stands for the sandbox's own loopback.
  void set_alias(const Address& alias) { alias_ = alias; }
  void cut_connections() const;
  // When it last had a connection that a rule allowed.
  Clock::time_point last_use() const { return connections_ > 0 ? Clock::now() : last_use_; }
  // Ends all that is under way. It can be opened again.
  Task<> close();

 private:
  Task<> answer_queries(std::shared_ptr<Stream> socket);
  Task<> answer_over_tcp(Fd socket);
  std::optional<Address> address_for(const std::string& asked);
  Task<> accept_all(std::shared_ptr<Stream> listener, std::optional<Endpoint> name_server);
  Task<> carry(Fd socket, Destination destination, Policy::Permit permit);
  bool has_room() const;
  void cut_abandoned();
  void refuse(const Destination& destination, const Refusal& refusal);
  Task<> keep_pace();

  Commons& commons_;
  Hooks hooks_;
  std::shared_ptr<const Policy> policy_;
  Memory memory_;
  Resolver resolver_;

  std::shared_ptr<Stream> queries_;
  std::map<std::uint16_t, std::shared_ptr<Stream>> listeners_;  // the main one is at 0
  std::set<Passage*> passages_;
  std::set<Stream*> askers_;
  std::size_t connections_ = 0;
  std::optional<Address> alias_;
  Clock::time_point last_use_;
  Clock::time_point next_sweep_;
  Clock::time_point period_end_;
  std::size_t in_period_ = 0;
  Condition closing_;
  TaskGroup tasks_;
};

}  // namespace cubby::gateway
