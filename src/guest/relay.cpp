#include "guest/relay.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/error.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::guest {
namespace {

constexpr std::size_t kMaxConnections = 8192;

// The peer must not take a broken stream for a whole one.
void reset_on_close(const Fd& socket) {
  const linger at_once{.l_onoff = 1};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

}  // namespace

void Relay::listen() {
  set_nonblocking((listeners_[0] = listen_tcp(wire::kRelay)).get());
}

void Relay::forward(const std::vector<std::uint16_t>& ports) {
  std::erase_if(listeners_, [&](const auto& entry) {
    return entry.first != 0 && std::ranges::count(ports, entry.first) == 0;
  });
  for (const std::uint16_t port : ports) {
    if (listeners_.contains(port)) continue;
    try {
      Fd listener = listen_tcp({.address = kLoopback, .port = port});
      set_nonblocking(listener.get());
      listeners_[port] = std::move(listener);
    } catch (const Error&) {
      continue;  // a program of the sandbox has it
    }
  }
}

short Relay::events(const Connection& connection, std::size_t side) {
  if (!connection.is_joined) {
    if (connection.sides[1].socket) return side == 1 ? POLLOUT : 0;
    return side == 0 ? POLLIN : 0;
  }
  const Side& own = connection.sides.at(side);
  return static_cast<short>((own.pending.empty() && !own.has_ended ? POLLIN : 0) |
                            (connection.sides.at(1 - side).pending.empty() ? 0 : POLLOUT));
}

void Relay::add_waits(std::vector<pollfd>& waits) const {
  for (const Connection& connection : connections_) {
    for (const std::size_t side : {0U, 1U}) {
      const short wanted = events(connection, side);
      waits.push_back({.fd = wanted == 0 ? -1 : connection.sides.at(side).socket.get(), .events = wanted});
    }
  }
  for (const auto& [port, listener] : listeners_)
    waits.push_back({.fd = connections_.size() < kMaxConnections ? listener.get() : -1, .events = POLLIN});
}

void Relay::on_ready(const pollfd* waits) {
  for (auto at = connections_.begin(); at != connections_.end(); waits += 2) {
    if ((waits[0].revents | waits[1].revents) == 0 || advance(*at)) {
      ++at;
      continue;
    }
    if (!std::ranges::all_of(at->sides, &Side::has_passed_end)) {
      for (const Side& side : at->sides) reset_on_close(side.socket);
    }
    at = connections_.erase(at);
  }
  for (const auto& [port, listener] : listeners_) {
    if ((waits++)->revents != 0) accept(listener.get(), port);
  }
}

void Relay::accept(int listener, std::uint16_t forwarded_port) {
  Connection connection{.is_visitor = forwarded_port == 0};
  Fd& socket = connection.sides[0].socket;
  socket.reset(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  const int on = 1;
  if (::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0) return;
  if (!connection.is_visitor) connection.candidates = {{.address = wire::kForwarded, .port = forwarded_port}};
  if (connection.is_visitor || dial_next(connection)) connections_.push_back(std::move(connection));
}

bool Relay::read_port(Connection& connection) {
  std::array<std::uint8_t, 2> bytes{};
  if (::recv(connection.sides[0].socket.get(), bytes.data(), bytes.size(), 0) != 2) return false;
  const auto port = static_cast<std::uint16_t>(bytes[0] << 8U | bytes[1]);
  for (const Address& address : {wire::kOwnAddress, kLoopback6, kLoopback}) {
    if (port != wire::kRelay.port) connection.candidates.push_back({.address = address, .port = port});
  }
  return dial_next(connection);
}

bool Relay::dial_next(Connection& connection) {
  for (Fd& socket = connection.sides[1].socket; !connection.candidates.empty();) {
    const Endpoint endpoint = connection.candidates.back();
    connection.candidates.pop_back();
    try {
      socket = make_inet_socket(endpoint.address);
      set_nonblocking(socket.get());
    } catch (const Error&) {
      return false;
    }
    sockaddr_storage raw{};
    const socklen_t size = endpoint.to(raw);
    if (::connect(socket.get(), reinterpret_cast<sockaddr*>(&raw), size) == 0 || errno == EINPROGRESS)
      return true;
  }
  return false;
}

bool Relay::advance(Connection& connection) {
  auto& [accepted, dialled] = connection.sides;
  if (!dialled.socket) return read_port(connection);
  if (!connection.is_joined) {
    int error = 0;
    socklen_t size = sizeof error;
    ::getsockopt(dialled.socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    if (error != 0) return dial_next(connection);
    connection.is_joined = true;
    if (connection.is_visitor) dialled.pending = "+";
  }
  return pour(accepted, dialled) && pour(dialled, accepted) &&
         !(accepted.has_passed_end && dialled.has_passed_end);
}

bool Relay::pour(Side& from, const Side& to) {
  static std::array<char, 256_KiB> buffer;
  if (from.pending.empty() && !from.has_ended) {
    const ssize_t count = ::recv(from.socket.get(), buffer.data(), buffer.size(), 0);
    if (count < 0) return errno == EAGAIN;
    from.has_ended = count == 0;
    from.pending.assign(buffer.data(), static_cast<std::size_t>(count));
  }
  if (!from.pending.empty()) {
    const ssize_t count = ::send(to.socket.get(), from.pending.data(), from.pending.size(), MSG_NOSIGNAL);
    if (count < 0) return errno == EAGAIN;
    from.pending = from.pending.substr(static_cast<std::size_t>(count));
  }
  if (from.has_ended && !std::exchange(from.has_passed_end, true)) ::shutdown(to.socket.get(), SHUT_WR);
  return true;
}

}  // namespace cubby::guest
