#include "guest/vm/tunnel.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/inet.hpp"

namespace cubby::guest {
namespace {

constexpr std::size_t kMaxConnections = 8192;
constexpr std::size_t kMaxAskers = 1024;
constexpr std::size_t kCongested = 256_KiB;
// Only a peer that asks and never reads gets there.
constexpr std::size_t kMaxOutbox = 16_MiB;

std::span<char> scratch() {
  static std::array<char, wire::kMaxTunnelData> buffer;
  return buffer;
}

// A connection that is dropped before both sides have ended must not look whole.
void set_abrupt(const Fd& socket, bool is_abrupt) {
  const linger setting{.l_onoff = is_abrupt ? 1 : 0};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &setting, sizeof setting);
}

}  // namespace

Tunnel::Tunnel(End end, Sockets sockets, const std::string& nonce)
    : end_(end), sockets_(sockets), has_met_peer_(end == End::machine), next_id_(has_met_peer_ ? 1 : 2) {
  for (const int fd : {sockets.line, sockets.listener, sockets.lookups}) set_nonblocking(fd);
  if (end == End::warden) {
    inbox_.skip_past(nonce);
    return;
  }
  // What an earlier warden sent. This one is silent until it has had a message.
  while (::read(sockets.line, scratch().data(), scratch().size()) > 0) {
  }
  outbox_ = nonce;
  wire::append_message(outbox_, wire::TunnelData{});
}

bool Tunnel::is_congested() const {
  return !has_met_peer_ || outbox_.size() >= kCongested;
}

void Tunnel::add_waits(std::vector<pollfd>& waits) const {
  const bool has_room = !is_congested();
  const auto add = [&](int fd, bool reads, bool writes) {
    waits.push_back({.fd = reads || writes ? fd : -1,
                     .events = static_cast<short>((reads ? POLLIN : 0) | (writes ? POLLOUT : 0))});
  };
  add(sockets_.line, true, !outbox_.empty());
  add(sockets_.listener, has_room && connections_.size() < kMaxConnections, false);
  add(sockets_.lookups, has_room, false);
  for (const auto& [id, connection] : connections_) {
    add(connection.socket.get(), has_room && connection.credit > 0 && !connection.has_read_end,
        !connection.pending.empty() || connection.has_peer_ended != connection.has_passed_end);
  }
}

void Tunnel::on_ready(const pollfd* waits) {
  const pollfd* wait = waits + 3;
  for (auto at = connections_.begin(); at != connections_.end(); ++wait) {
    auto& [id, connection] = *at;
    const auto is_ready = [&](int event) {
      return (wait->events & event) != 0 && (wait->revents & (event | POLLERR | POLLHUP)) != 0;
    };
    const bool goes_on =
        (!is_ready(POLLIN) || read(id, connection)) && (!is_ready(POLLOUT) || write(id, connection));
    at = goes_on ? std::next(at) : connections_.erase(at);
  }
  if ((waits[0].revents & ~POLLOUT) != 0) receive();
  if (waits[1].revents != 0) accept();
  if (waits[2].revents != 0) pass_lookup();

  std::size_t sent = 0;
  for (ssize_t count = 1; count > 0 && sent < outbox_.size();) {
    count = ::write(sockets_.line, outbox_.data() + sent, outbox_.size() - sent);
    sent += static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  }
  outbox_.erase(0, sent);
  if (outbox_.size() > kMaxOutbox) fail(Errc::too_large, "the other end of the tunnel does not read");
}

void Tunnel::receive() {
  // A serial port gives a page at a time.
  for (int reads = 0; reads < 32; ++reads) {
    const ssize_t count = ::read(sockets_.line, scratch().data(), scratch().size());
    if (count < 0 && errno == EAGAIN) break;
    if (count <= 0) fail(Errc::unavailable, "the tunnel has closed");
    inbox_.feed({scratch().data(), static_cast<std::size_t>(count)});
  }
  while (const auto message = inbox_.next()) {
    has_met_peer_ = true;
    if (message->type == wire::TunnelOpen::kType) dial(wire::decode<wire::TunnelOpen>(message->payload));
    if (message->type == wire::TunnelData::kType) take(wire::decode<wire::TunnelData>(message->payload));
    if (message->type == wire::TunnelLookup::kType)
      take_lookup(wire::decode<wire::TunnelLookup>(message->payload).datagram);
  }
}

void Tunnel::accept() {
  for (int accepted = 0; accepted < 64; ++accepted) {
    Fd socket(::accept4(sockets_.listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    const int on = 1;
    if (::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0) return;
    set_abrupt(socket, true);
    const Endpoint meant = local_endpoint(socket.get());
    wire::append_message(
        outbox_,
        wire::TunnelOpen{.connection = next_id_, .address = meant.address.word(), .port = meant.port});
    connections_[std::exchange(next_id_, next_id_ + 2)].socket = std::move(socket);
  }
}

void Tunnel::dial(const wire::TunnelOpen& open) {
  if (open.connection % 2 == next_id_ % 2 || connections_.contains(open.connection))
    fail(Errc::internal, "the other end of the tunnel opened a connection that it cannot have");
  sockaddr_storage raw{};
  const socklen_t size = Endpoint{.address = Address::v4(open.address), .port = open.port}.to(raw);
  Fd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (socket.get() < 0 || connections_.size() >= kMaxConnections ||
      (::connect(socket.get(), reinterpret_cast<sockaddr*>(&raw), size) < 0 && errno != EINPROGRESS)) {
    reset(open.connection);
    return;
  }
  set_socket_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  set_abrupt(socket, true);
  connections_[open.connection].socket = std::move(socket);
}

void Tunnel::take(const wire::TunnelData& data) {
  const auto found = connections_.find(data.connection);
  if (found == connections_.end()) return;
  Connection& connection = found->second;
  if (data.credit > wire::kTunnelWindow - connection.credit ||
      data.data.size() > wire::kTunnelWindow - connection.pending.size())
    fail(Errc::too_large, "the other end of the tunnel ignores its window");
  connection.credit += data.credit;
  connection.pending += data.data;
  connection.has_peer_ended = connection.has_peer_ended || data.is_last;
  const bool goes_on = connection.pending.empty() || write(data.connection, connection);
  if (!goes_on || data.is_reset) connections_.erase(found);
}

bool Tunnel::read(std::uint64_t id, Connection& connection) {
  if (outbox_.size() >= 4 * kCongested) return true;
  const ssize_t count =
      ::recv(connection.socket.get(), scratch().data(), std::min(scratch().size(), connection.credit), 0);
  if (count < 0 && errno == EAGAIN) return true;
  if (count < 0 || (count == 0 && connection.is_broken)) return reset(id);
  const auto size = static_cast<std::size_t>(count);
  connection.credit -= size;
  connection.has_read_end = size == 0;
  wire::append_message(
      outbox_, wire::TunnelData{.connection = id, .data = {scratch().data(), size}, .is_last = size == 0});
  return size > 0 || !connection.has_passed_end;
}

bool Tunnel::write(std::uint64_t id, Connection& connection) {
  std::string& pending = connection.pending;
  if (!pending.empty()) {
    const ssize_t count = ::send(connection.socket.get(), pending.data(), pending.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == EAGAIN) return true;
    if (count < 0 && connection.has_read_end) return reset(id);
    // What its peer said before it hung up is yet to be read.
    connection.is_broken = connection.is_broken || count < 0;
    const std::size_t size = count < 0 ? pending.size() : static_cast<std::size_t>(count);
    pending = pending.substr(size);
    connection.owed += size;
    if (connection.owed >= wire::kTunnelWindow / 4)
      wire::append_message(outbox_,
                           wire::TunnelData{.connection = id, .credit = std::exchange(connection.owed, 0)});
    return true;
  }
  // Only now that it has been found writable, since this would abort a connection that is still being made.
  ::shutdown(connection.socket.get(), SHUT_WR);
  set_abrupt(connection.socket, false);
  connection.has_passed_end = true;
  return !connection.has_read_end;
}

bool Tunnel::reset(std::uint64_t id) {
  wire::append_message(outbox_, wire::TunnelData{.connection = id, .is_reset = true});
  return false;
}

// All of a machine's queries reach the name server from one socket, so each gets an id that names its asker.
void Tunnel::pass_lookup() {
  Asker asker;
  socklen_t size = sizeof asker.address;
  const ssize_t count = ::recvfrom(sockets_.lookups, scratch().data(), scratch().size(), 0,
                                   reinterpret_cast<sockaddr*>(&asker.address), &size);
  if (count < 2) return;
  if (end_ == End::machine) {
    const std::size_t slot = asked_++ % kMaxAskers;
    asker.id = {std::exchange(scratch()[0], static_cast<char>(slot >> 8U)),
                std::exchange(scratch()[1], static_cast<char>(slot))};
    askers_.resize(std::max(askers_.size(), slot + 1));
    askers_[slot] = asker;
  }
  wire::append_message(outbox_,
                       wire::TunnelLookup{.datagram = {scratch().data(), static_cast<std::size_t>(count)}});
}

void Tunnel::take_lookup(std::string_view datagram) {
  if (datagram.size() < 2) return;
  if (end_ == End::warden) {
    ::send(sockets_.lookups, datagram.data(), datagram.size(), 0);
    return;
  }
  const std::size_t slot =
      static_cast<std::uint8_t>(datagram[0]) * 256U + static_cast<std::uint8_t>(datagram[1]);
  if (slot >= askers_.size()) return;
  const Asker& asker = askers_[slot];
  const std::string answer = std::string(asker.id.data(), 2).append(datagram.substr(2));
  ::sendto(sockets_.lookups, answer.data(), answer.size(), 0,
           reinterpret_cast<const sockaddr*>(&asker.address), sizeof(sockaddr_in));
}

}  // namespace cubby::guest
