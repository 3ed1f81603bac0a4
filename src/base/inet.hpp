// Internet addresses, and TCP sockets. Nothing here looks a name up.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/fd.hpp"

namespace cubby {

struct Address {
  bool is_v6 = false;
  std::array<std::uint8_t, 16> bytes{};  // IPv4 has the first four

  static constexpr Address v4(std::uint32_t number) {
    const auto byte = [&](unsigned shift) { return static_cast<std::uint8_t>(number >> shift); };
    return {.bytes = {byte(24), byte(16), byte(8), byte(0)}};
  }
  // Four decimal numbers with no leading zero, or IPv6 with no brackets and no zone.
  static std::optional<Address> parse(std::string_view text);

  // The 32 bits that start at that byte.
  std::uint32_t word(std::size_t at = 0) const;
  bool is_within(const Address& network, unsigned bits) const;
  bool is_loopback() const;
  std::string text() const;
  auto operator<=>(const Address&) const = default;
};

constexpr Address kLoopback = Address::v4(0x7F00'0001);
constexpr Address kLoopback6{.is_v6 = true, .bytes = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};

struct Cidr {
  Address network;
  unsigned bits = 0;

  // ADDRESS or ADDRESS/BITS.
  static Cidr parse(std::string_view text);
  bool has(const Address& address) const { return address.is_within(network, bits); }
  std::string text() const;
};

struct Endpoint {
  Address address;
  std::uint16_t port = 0;

  // ADDRESS:PORT, with brackets around IPv6. `localhost` is 127.0.0.1, and no address is 0.0.0.0.
  static Endpoint parse(std::string_view text);
  static Endpoint from(const sockaddr& raw);
  // Returns its size.
  socklen_t to(sockaddr_storage& raw) const;
  std::string text() const;
  auto operator<=>(const Endpoint&) const = default;
};

// HOST or HOST:PORT. The host loses the brackets of an IPv6 address, and neither part is checked.
std::pair<std::string_view, std::optional<std::string_view>> split_port(std::string_view text);
// From 1 to 65535.
std::uint16_t parse_port(std::string_view text);

// A socket of the family of `address`. A stream sends small writes at once.
Fd make_inet_socket(const Address& address, int type = SOCK_STREAM);
void set_socket_option(int socket, int level, int option, int value);
// A peer that has vanished is then noticed in a few minutes. Accepted sockets inherit it.
void keep_alive(int socket);
void bind_to(int socket, const Endpoint& endpoint);
// Port 0 takes any that is free.
Fd listen_tcp(const Endpoint& endpoint);
Endpoint local_endpoint(int socket);
// Nothing if the peer has gone, or if it is no Internet socket.
std::optional<Endpoint> peer_endpoint(int socket);

}  // namespace cubby
