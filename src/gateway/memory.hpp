// What a gate keeps of its sandbox's past: the addresses that it has made up, and a log. Both are bounded.
#pragma once

#include <list>
#include <map>
#include <memory>

#include "async/tcp.hpp"
#include "gateway/rule.hpp"

namespace cubby::gateway {

// A stored format: fields are only added at the end.
struct Record {
  enum class Verdict : std::uint8_t { allowed = 0, denied = 1, failed = 2 };

  std::uint64_t time_ms = 0;
  Destination destination;  // with no port for a lookup
  Verdict verdict = Verdict::allowed;
  std::string rule;
  std::string reason;
  Traffic traffic;
  std::uint64_t count = 1;  // of equal refusals in a row
  bool is_open = false;

  static auto fields(auto& m) {
    return std::tie(m.time_ms, m.destination.host, m.destination.port, m.verdict, m.rule, m.reason,
                    m.traffic.sent, m.traffic.received, m.count);
  }
};

class Memory {
 public:
  // Of connections, and as many of refusals, so that neither crowds the other out.
  static constexpr std::size_t kMaxRecords = 1000;
  static constexpr std::size_t kMaxNames = 4096;

  // From 198.18.0.0/15, and the same for a name in every sandbox unless two of its names collide.
  Address address_for(const std::string& name);
  static bool could_be_made_up(const Address& address);
  std::optional<std::string> name_at(const Address& address) const;

  std::shared_ptr<Record> add_connection(Destination destination, std::string rule);
  void add_refusal(Destination destination, std::string reason);
  // A connection has turned out to be a refusal.
  void withdraw(const std::shared_ptr<Record>& record);
  // Oldest first.
  std::vector<Record> log() const;

  std::string save(bool with_log = true) const;
  void load(std::string_view saved);

 private:
  using Records = std::list<std::shared_ptr<Record>>;
  static void add(Records& records, Record record);
  void add_name(const Address& address, std::string name);

  std::map<Address, std::string> names_;
  std::list<Address> by_age_;
  Records connections_;
  Records refusals_;
};

}  // namespace cubby::gateway
