#include "isolation/gvisor/network.hpp"

#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <netinet/in.h>

#include "isolation/container/netlink.hpp"
#include "isolation/container/network.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::isolation {
namespace {

struct End {
  const char* name;
  int index;
  std::array<std::uint8_t, 6> hardware;
};
constexpr End kInner{.name = "eth0", .index = 100, .hardware = {2, 0, 0, 0, 0, 1}};
constexpr End kOuter{.name = "gateway", .index = 101, .hardware = {2, 0, 0, 0, 0, 2}};
constexpr std::uint32_t kMtu = 65000;

void describe(nlmsghdr* message, const End& end) {
  mnl_attr_put_strz(message, IFLA_IFNAME, end.name);
  mnl_attr_put(message, IFLA_ADDRESS, end.hardware.size(), end.hardware.data());
  mnl_attr_put_u32(message, IFLA_MTU, kMtu);
  mnl_attr_put_u32(message, IFLA_NUM_TX_QUEUES, 1);
  mnl_attr_put_u32(message, IFLA_NUM_RX_QUEUES, 1);
}

void add_pair(Batch& batch) {
  nlmsghdr* message = begin(batch, RTM_NEWLINK, NLM_F_CREATE, ifinfomsg{.ifi_index = kInner.index});
  describe(message, kInner);
  nlattr* info = mnl_attr_nest_start(message, IFLA_LINKINFO);
  mnl_attr_put_strz(message, IFLA_INFO_KIND, "veth");
  nlattr* data = mnl_attr_nest_start(message, IFLA_INFO_DATA);
  nlattr* peer = mnl_attr_nest_start(message, VETH_INFO_PEER);
  static_cast<ifinfomsg*>(mnl_nlmsg_put_extra_header(message, sizeof(ifinfomsg)))->ifi_index = kOuter.index;
  describe(message, kOuter);
  for (nlattr* nest : {peer, data, info}) mnl_attr_nest_end(message, nest);
  batch.add(message);
  for (const int index : {kLoopbackDevice, kInner.index, kOuter.index})
    batch.add(begin(batch, RTM_NEWLINK, 0,
                    ifinfomsg{.ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP}));
}

void add_neighbour(Batch& batch, const End& from, const Address& address, const End& to) {
  nlmsghdr* message =
      begin(batch, RTM_NEWNEIGH, NLM_F_CREATE,
            ndmsg{.ndm_family = AF_INET, .ndm_ifindex = from.index, .ndm_state = NUD_PERMANENT});
  mnl_attr_put(message, NDA_DST, 4, address.bytes.data());
  mnl_attr_put(message, NDA_LLADDR, to.hardware.size(), to.hardware.data());
  batch.add(message);
}

nlmsghdr* begin_route(Batch& batch, int device, unsigned char type, unsigned char scope, unsigned char bits) {
  nlmsghdr* route = begin(batch, RTM_NEWROUTE, NLM_F_CREATE,
                          rtmsg{.rtm_family = AF_INET,
                                .rtm_dst_len = bits,
                                .rtm_table = RT_TABLE_MAIN,
                                .rtm_protocol = RTPROT_STATIC,
                                .rtm_scope = scope,
                                .rtm_type = type});
  mnl_attr_put_u32(route, RTA_OIF, static_cast<std::uint32_t>(device));
  return route;
}

// runsc copies the address, routes and neighbours of that end, and then takes them from the host's kernel.
void set_up_inner_end(Batch& batch) {
  nlmsghdr* address = begin(batch, RTM_NEWADDR, NLM_F_CREATE,
                            ifaddrmsg{.ifa_family = AF_INET, .ifa_prefixlen = 30, .ifa_index = kInner.index});
  mnl_attr_put(address, IFA_LOCAL, 4, wire::kOwnAddress.bytes.data());
  batch.add(address);
  nlmsghdr* route = begin_route(batch, kInner.index, RTN_UNICAST, RT_SCOPE_UNIVERSE, 0);
  mnl_attr_put(route, RTA_GATEWAY, 4, kGateway.address.bytes.data());
  mnl_attr_put_u32(route, RTA_PRIORITY, 1);
  batch.add(route);
  add_neighbour(batch, kInner, kGateway.address, kOuter);
}

// It has no address, or runsc would take it too.
void set_up_outer_end(Batch& batch) {
  nlmsghdr* route = begin_route(batch, kOuter.index, RTN_UNICAST, RT_SCOPE_LINK, 32);
  mnl_attr_put(route, RTA_DST, 4, wire::kOwnAddress.bytes.data());
  batch.add(route);
  add_neighbour(batch, kOuter, wire::kOwnAddress, kInner);
  batch.add(begin_route(batch, kLoopbackDevice, RTN_LOCAL, RT_SCOPE_HOST, 0));
}

}  // namespace

Exits lay_out_link(const Process& warden) {
  return in_network_of(warden, [] {
    Batch batch;
    add_pair(batch);
    set_up_inner_end(batch);
    set_up_outer_end(batch);
    batch.send(NETLINK_ROUTE, "set up a gVisor sandbox's network (the kernel needs the module veth)");
    try {
      set_trap(kGateway);
    } catch (const Error& error) {
      return Exits{.problem = error.what()};
    }
    return open_exits(kGateway);
  });
}

Fd make_gateway_socket(const Process& warden) {
  Fd socket = make_socket_inside(warden, kGateway.address);
  set_socket_option(socket.get(), SOL_IP, IP_TRANSPARENT, 1);
  set_socket_option(socket.get(), SOL_IP, IP_BIND_ADDRESS_NO_PORT, 1);
  bind_to(socket.get(), {.address = kGateway.address});
  return socket;
}

}  // namespace cubby::isolation
