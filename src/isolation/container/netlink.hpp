// Setting up a machine's network from outside.
#pragma once

#include <libmnl/libmnl.h>
#include <sched.h>
#include <sys/socket.h>

#include <array>
#include <future>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/units.hpp"
#include "wire/trap.hpp"

namespace cubby::isolation {

constexpr int kLoopbackDevice = 1;

// Messages for one send.
class Batch {
 public:
  char* next() { return &buffer_.at(size_); }
  void add(const nlmsghdr* message) { size_ += MNL_ALIGN(message->nlmsg_len); }

  std::string_view bytes() const { return {buffer_.data(), size_}; }
  void send(int protocol, std::string_view what) const { wire::send_netlink(protocol, bytes(), what); }

 private:
  alignas(nlmsghdr) std::array<char, 4_KiB> buffer_{};
  std::size_t size_ = 0;
};

template <typename Header>
nlmsghdr* begin(Batch& batch, std::uint16_t type, std::uint16_t flags, const Header& header) {
  nlmsghdr* message = mnl_nlmsg_put_header(batch.next());
  message->nlmsg_type = type;
  message->nlmsg_flags = NLM_F_REQUEST | flags;
  *static_cast<Header*>(mnl_nlmsg_put_extra_header(message, sizeof header)) = header;
  return message;
}

// Without root, a thread that has entered a container's network cannot come back to the host's.
auto in_network_of(const Process& inside, const auto& work) {
  return std::async(std::launch::async,
                    [&] {
                      check(::setns(inside.pidfd(), CLONE_NEWNET), "enter a sandbox's network");
                      return work();
                    })
      .get();
}

}  // namespace cubby::isolation
