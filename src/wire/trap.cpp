#include "wire/trap.hpp"

#include <linux/netlink.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "base/error.hpp"

namespace cubby::wire {

// The kernel answers only those that fail, and has done so when the send returns.
void send_netlink(int protocol, std::string_view messages, std::string_view what) {
  const Fd socket(check(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol), "{}", what));
  check(::send(socket.get(), messages.data(), messages.size(), 0), "{}", what);
  struct {
    nlmsghdr header;
    nlmsgerr body;
  } answer{};
  if (::recv(socket.get(), &answer, sizeof answer, MSG_DONTWAIT) > 0)
    throw_os_error(-answer.body.error, what);
}

std::pair<Fd, Fd> listen_behind_trap(const Endpoint& name_server) {
  Fd queries = make_inet_socket(kLoopback, SOCK_DGRAM);
  Fd listener = make_inet_socket(kLoopback);
  set_socket_option(listener.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  for (const int socket : {queries.get(), listener.get()}) {
    set_socket_option(socket, SOL_IP, IP_TRANSPARENT, 1);
    bind_to(socket, name_server);
  }
  check(::listen(listener.get(), SOMAXCONN), "listen for a sandbox's connections");
  return {std::move(queries), std::move(listener)};
}

}  // namespace cubby::wire
