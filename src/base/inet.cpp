#include "base/inet.hpp"

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cubby {

std::optional<Address> Address::parse(std::string_view text) {
  Address address{.is_v6 = text.find(':') != std::string_view::npos};
  if (text.find('\0') != std::string_view::npos ||
      ::inet_pton(address.is_v6 ? AF_INET6 : AF_INET, std::string(text).c_str(), address.bytes.data()) != 1) {
    return std::nullopt;
  }
  return address;
}

std::uint32_t Address::word(std::size_t at) const {
  std::uint32_t number = 0;
  for (std::size_t index = at; index < at + 4; ++index) number = number << 8U | bytes.at(index);
  return number;
}

bool Address::is_within(const Address& network, unsigned bits) const {
  const std::size_t whole = bits / 8;
  return is_v6 == network.is_v6 && std::memcmp(bytes.data(), network.bytes.data(), whole) == 0 &&
         (bits % 8 == 0 || (bytes.at(whole) ^ network.bytes.at(whole)) >> (8 - bits % 8) == 0);
}

bool Address::is_loopback() const {
  return is_within(kLoopback, 8) || *this == kLoopback6;
}

std::string Address::text() const {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  return ::inet_ntop(is_v6 ? AF_INET6 : AF_INET, bytes.data(), buffer.data(), buffer.size());
}

Cidr Cidr::parse(std::string_view text) {
  const auto [first, second] = cut(text, '/');
  const auto network = Address::parse(first);
  const unsigned most = network && network->is_v6 ? 128 : 32;
  const unsigned bits =
      first.size() == text.size() ? most : parse_number<unsigned>(second).value_or(most + 1);
  if (!network || bits > most)
    fail(Errc::invalid_argument, "{} is neither an address nor a network such as 192.0.2.0/24",
         in_quotes(text));
  return {.network = *network, .bits = bits};
}

std::string Cidr::text() const {
  return fmt::format("{}/{}", network.text(), bits);
}

Endpoint Endpoint::parse(std::string_view text) {
  const auto [host, port] = split_port(text);
  std::optional<Address> address = host.empty() ? Address() : Address::parse(host);
  if (host == "localhost") address = kLoopback;
  const auto number = parse_number<std::uint16_t>(port.value_or(""));
  if (!address || !number) {
    fail(Errc::invalid_argument, "{} is not ADDRESS:PORT, such as 127.0.0.1:8080 or [::]:8080",
         in_quotes(text));
  }
  return {.address = *address, .port = *number};
}

Endpoint Endpoint::from(const sockaddr& raw) {
  Endpoint endpoint{.address = {.is_v6 = raw.sa_family == AF_INET6}};
  if (endpoint.address.is_v6) {
    const auto& v6 = reinterpret_cast<const sockaddr_in6&>(raw);
    std::memcpy(endpoint.address.bytes.data(), &v6.sin6_addr, sizeof v6.sin6_addr);
    endpoint.port = ntohs(v6.sin6_port);
  } else {
    const auto& v4 = reinterpret_cast<const sockaddr_in&>(raw);
    std::memcpy(endpoint.address.bytes.data(), &v4.sin_addr, sizeof v4.sin_addr);
    endpoint.port = ntohs(v4.sin_port);
  }
  return endpoint;
}

socklen_t Endpoint::to(sockaddr_storage& raw) const {
  if (address.is_v6) {
    auto& v6 = reinterpret_cast<sockaddr_in6&>(raw) = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    std::memcpy(&v6.sin6_addr, address.bytes.data(), sizeof v6.sin6_addr);
    return sizeof v6;
  }
  auto& v4 = reinterpret_cast<sockaddr_in&>(raw) = {.sin_family = AF_INET, .sin_port = htons(port)};
  std::memcpy(&v4.sin_addr, address.bytes.data(), sizeof v4.sin_addr);
  return sizeof v4;
}

std::string Endpoint::text() const {
  return address.is_v6 ? fmt::format("[{}]:{}", address.text(), port)
                       : fmt::format("{}:{}", address.text(), port);
}

std::pair<std::string_view, std::optional<std::string_view>> split_port(std::string_view text) {
  if (const std::size_t end = text.find(']'); text.starts_with('[') && end != std::string_view::npos) {
    const std::string_view inner = text.substr(1, end - 1);
    const bool is_v6 = inner.find(':') != std::string_view::npos;
    if (is_v6 && end + 1 == text.size()) return {inner, std::nullopt};
    if (is_v6 && text[end + 1] == ':') return {inner, text.substr(end + 2)};
  }
  if (std::ranges::count(text, ':') != 1) return {text, std::nullopt};
  return cut(text, ':');
}

std::uint16_t parse_port(std::string_view text) {
  const std::uint16_t port = parse_number<std::uint16_t>(text).value_or(0);
  if (port == 0) fail(Errc::invalid_argument, "{} is not a port from 1 to 65535", in_quotes(text));
  return port;
}

Fd make_inet_socket(const Address& address, int type) {
  Fd socket(check(::socket(address.is_v6 ? AF_INET6 : AF_INET, type | SOCK_CLOEXEC, 0), "create a socket"));
  if (type == SOCK_STREAM) set_socket_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

void set_socket_option(int socket, int level, int option, int value) {
  check(::setsockopt(socket, level, option, &value, sizeof value), "set a socket's option");
}

void keep_alive(int socket) {
  set_socket_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_socket_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 120);
  set_socket_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 15);
}

void bind_to(int socket, const Endpoint& endpoint) {
  sockaddr_storage raw;
  const socklen_t size = endpoint.to(raw);
  if (::bind(socket, reinterpret_cast<const sockaddr*>(&raw), size) == 0) return;
  const int os_error = errno;
  throw_os_error(os_error, "listen on " + endpoint.text());
}

Fd listen_tcp(const Endpoint& endpoint) {
  Fd socket = make_inet_socket(endpoint.address);
  set_socket_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  keep_alive(socket.get());
  bind_to(socket.get(), endpoint);
  check(::listen(socket.get(), SOMAXCONN), "listen on port {}", endpoint.port);
  return socket;
}

Endpoint local_endpoint(int socket) {
  sockaddr_storage raw{};
  socklen_t size = sizeof raw;
  check(::getsockname(socket, reinterpret_cast<sockaddr*>(&raw), &size), "read a socket's address");
  return Endpoint::from(reinterpret_cast<const sockaddr&>(raw));
}

std::optional<Endpoint> peer_endpoint(int socket) {
  sockaddr_storage raw{};
  socklen_t size = sizeof raw;
  if (::getpeername(socket, reinterpret_cast<sockaddr*>(&raw), &size) < 0 || raw.ss_family == AF_UNIX) {
    return std::nullopt;
  }
  return Endpoint::from(reinterpret_cast<const sockaddr&>(raw));
}

}  // namespace cubby
