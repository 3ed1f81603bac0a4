// One way out of a sandbox.
#pragma once

#include <string>
#include <string_view>

#include "base/inet.hpp"

namespace cubby::gateway {

struct Destination {
  std::string host;  // normal
  std::uint16_t port = 0;

  std::string text() const;
  bool operator==(const Destination&) const = default;
};

// Whether the sandbox takes that normal host for itself.
bool is_loopback(std::string_view host);

class Rule {
 public:
  // In the order in which they take precedence, from the least. The numbers are stored.
  enum class Kind : std::uint8_t { world = 0, internal = 1, route = 2, peer = 3 };

  // HOST, *.DOMAIN, ADDRESS, CIDR or *, perhaps with :PORT or :*. A route is HOST:PORT=HOST:PORT.
  static Rule parse(std::string_view text, Kind kind);
  // A host or *.DOMAIN, with one port, which is 443 by default.
  static Rule parse_for_secret(std::string_view text);

  Kind kind() const { return kind_; }
  // Where a route leads.
  const Destination& target() const { return target_; }
  // The port on which a route must listen inside the sandbox, if it starts from there.
  std::optional<std::uint16_t> loopback_port() const;
  // The same for every way to write it.
  std::string text() const;

  bool matches(std::string_view host) const;
  bool matches(const Destination& destination) const;
  // Whether it matches all that `other` does.
  bool covers(const Rule& other) const;

  // What both match, with this one's kind.
  std::optional<Rule> intersect(const Rule& other) const;

  bool operator==(const Rule&) const = default;

 private:
  enum class Scope : std::uint8_t { all, domain, name, network };
  static constexpr std::uint32_t kWebPorts = 0;
  static constexpr std::uint32_t kAllPorts = 1U << 16U;

  void parse_hosts(std::string_view text);
  void parse_route(std::string_view target);
  void check_use() const;
  bool has_port(std::uint32_t port) const;

  Kind kind_ = Kind::world;
  Scope scope_ = Scope::all;
  std::string name_;
  Address network_;
  unsigned bits_ = 0;
  std::uint32_t port_ = kWebPorts;
  Destination target_;
};

}  // namespace cubby::gateway
