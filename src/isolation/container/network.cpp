#include "isolation/container/network.hpp"

#include <libmnl/libmnl.h>
#include <libnftnl/chain.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <libnftnl/table.h>
#include <linux/if.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <sched.h>

#include <array>

#include "base/units.hpp"
#include "isolation/container/netlink.hpp"
#include "wire/guest_protocol.hpp"
#include "wire/trap.hpp"

namespace cubby::isolation {
namespace {

constexpr const char* kTable = "cubby";
constexpr const char* kArriving = "arriving";
constexpr const char* kLeaving = "leaving";
constexpr std::uint32_t kDestinationOffset = 16;  // in an IPv4 header

void add_loopback(Batch& batch) {
  batch.add(begin(batch, RTM_NEWLINK, 0,
                  ifinfomsg{.ifi_index = kLoopbackDevice, .ifi_flags = IFF_UP, .ifi_change = IFF_UP}));
}

// With no address but 127.0.0.1, getaddrinfo takes a machine to have no IPv4.
void add_default_route(Batch& batch) {
  nlmsghdr* address =
      begin(batch, RTM_NEWADDR, NLM_F_CREATE,
            ifaddrmsg{.ifa_family = AF_INET, .ifa_prefixlen = 32, .ifa_index = kLoopbackDevice});
  mnl_attr_put(address, IFA_LOCAL, 4, wire::kOwnAddress.bytes.data());
  batch.add(address);
  nlmsghdr* route = begin(batch, RTM_NEWROUTE, NLM_F_CREATE,
                          rtmsg{.rtm_family = AF_INET,
                                .rtm_table = RT_TABLE_MAIN,
                                .rtm_protocol = RTPROT_STATIC,
                                .rtm_scope = RT_SCOPE_LINK,
                                .rtm_type = RTN_UNICAST});
  mnl_attr_put_u32(route, RTA_OIF, kLoopbackDevice);
  mnl_attr_put(route, RTA_PREFSRC, 4, wire::kOwnAddress.bytes.data());
  batch.add(route);
}

// For packets that are not for the sandbox itself, and are TCP or are not.
class TrapRule {
 public:
  TrapRule(const char* chain, bool is_tcp) {
    constexpr std::uint8_t kTcp = IPPROTO_TCP;
    nftnl_rule_set_str(rule_.get(), NFTNL_RULE_TABLE, kTable);
    nftnl_rule_set_str(rule_.get(), NFTNL_RULE_CHAIN, chain);
    add("meta", {{NFTNL_EXPR_META_KEY, NFT_META_L4PROTO}, {NFTNL_EXPR_META_DREG, NFT_REG_1}});
    compare(is_tcp ? NFT_CMP_EQ : NFT_CMP_NEQ, &kTcp, 1);
    add("payload", {{NFTNL_EXPR_PAYLOAD_BASE, NFT_PAYLOAD_NETWORK_HEADER},
                    {NFTNL_EXPR_PAYLOAD_OFFSET, kDestinationOffset},
                    {NFTNL_EXPR_PAYLOAD_LEN, 4},
                    {NFTNL_EXPR_PAYLOAD_DREG, NFT_REG_1}});
    compare(NFT_CMP_NEQ, wire::kOwnAddress.bytes.data(), 4);
    compare(NFT_CMP_NEQ, kLoopback.bytes.data(), 1);
  }

  // The rule goes no further if nothing listens there.
  TrapRule& hand_to(const Endpoint& listener) {
    const std::uint16_t port = htons(listener.port);
    nftnl_expr_set(add("immediate", {{NFTNL_EXPR_IMM_DREG, NFT_REG_1}}), NFTNL_EXPR_IMM_DATA,
                   listener.address.bytes.data(), 4);
    nftnl_expr_set(add("immediate", {{NFTNL_EXPR_IMM_DREG, NFT_REG_2}}), NFTNL_EXPR_IMM_DATA, &port, 2);
    add("tproxy", {{NFTNL_EXPR_TPROXY_FAMILY, NFPROTO_IPV4},
                   {NFTNL_EXPR_TPROXY_REG_ADDR, NFT_REG_1},
                   {NFTNL_EXPR_TPROXY_REG_PORT, NFT_REG_2}});
    return *this;
  }
  TrapRule& decide(std::uint32_t verdict) {
    add("immediate", {{NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT}, {NFTNL_EXPR_IMM_VERDICT, verdict}});
    return *this;
  }
  TrapRule& reset() {
    add("reject", {{NFTNL_EXPR_REJECT_TYPE, NFT_REJECT_TCP_RST}});
    return *this;
  }
  void add_to(Batch& batch) const {
    nlmsghdr* message =
        nftnl_nlmsg_build_hdr(batch.next(), NFT_MSG_NEWRULE, NFPROTO_IPV4, NLM_F_CREATE | NLM_F_APPEND, 0);
    nftnl_rule_nlmsg_build_payload(message, rule_.get());
    batch.add(message);
  }

 private:
  nftnl_expr* add(const char* name, std::initializer_list<std::pair<std::uint16_t, std::uint32_t>> numbers) {
    nftnl_expr* expression = nftnl_expr_alloc(name);
    if (expression == nullptr) fail(Errc::unsupported, "libnftnl has no expression {}", name);
    nftnl_rule_add_expr(rule_.get(), expression);
    for (const auto& [attribute, number] : numbers) nftnl_expr_set_u32(expression, attribute, number);
    return expression;
  }
  void compare(nft_cmp_ops how, const void* data, std::uint32_t size) {
    nftnl_expr_set(add("cmp", {{NFTNL_EXPR_CMP_SREG, NFT_REG_1}, {NFTNL_EXPR_CMP_OP, how}}),
                   NFTNL_EXPR_CMP_DATA, data, size);
  }

  std::unique_ptr<nftnl_rule, decltype(&nftnl_rule_free)> rule_{nftnl_rule_alloc(), nftnl_rule_free};
};

void add_table(Batch& batch) {
  const std::unique_ptr<nftnl_table, decltype(&nftnl_table_free)> table(nftnl_table_alloc(),
                                                                        nftnl_table_free);
  nftnl_table_set_str(table.get(), NFTNL_TABLE_NAME, kTable);
  nlmsghdr* message = nftnl_nlmsg_build_hdr(batch.next(), NFT_MSG_NEWTABLE, NFPROTO_IPV4, NLM_F_CREATE, 0);
  nftnl_table_nlmsg_build_payload(message, table.get());
  batch.add(message);
}

void add_chain(Batch& batch, const char* name, nf_inet_hooks hook) {
  const std::unique_ptr<nftnl_chain, decltype(&nftnl_chain_free)> chain(nftnl_chain_alloc(),
                                                                        nftnl_chain_free);
  nftnl_chain_set_str(chain.get(), NFTNL_CHAIN_TABLE, kTable);
  nftnl_chain_set_str(chain.get(), NFTNL_CHAIN_NAME, name);
  nftnl_chain_set_u32(chain.get(), NFTNL_CHAIN_HOOKNUM, hook);
  nftnl_chain_set_s32(chain.get(), NFTNL_CHAIN_PRIO, 0);
  nlmsghdr* message = nftnl_nlmsg_build_hdr(batch.next(), NFT_MSG_NEWCHAIN, NFPROTO_IPV4, NLM_F_CREATE, 0);
  nftnl_chain_nlmsg_build_payload(message, chain.get());
  batch.add(message);
}

Batch trap(const Endpoint& listener) {
  Batch batch;
  batch.add(nftnl_batch_begin(batch.next(), 0));
  add_table(batch);
  add_chain(batch, kArriving, NF_INET_PRE_ROUTING);
  TrapRule(kArriving, /*is_tcp=*/true).hand_to(listener).decide(NF_ACCEPT).add_to(batch);
  TrapRule(kArriving, /*is_tcp=*/true).reset().add_to(batch);
  // Dropped here, the send itself fails.
  add_chain(batch, kLeaving, NF_INET_LOCAL_OUT);
  TrapRule(kLeaving, /*is_tcp=*/false).decide(NF_DROP).add_to(batch);
  batch.add(nftnl_batch_end(batch.next(), 0));
  return batch;
}

}  // namespace

void set_trap(const Endpoint& listener) {
  try {
    trap(listener).send(NETLINK_NETFILTER, "set up netfilter in a sandbox");
  } catch (const Error& error) {
    fail(Errc::unsupported, "{}; the kernel needs the modules nf_tables, nft_tproxy and nft_reject_ipv4",
         error.what());
  }
}

Exits open_exits(const Endpoint& name_server) {
  auto [queries, listener] = wire::listen_behind_trap(name_server);
  return {.queries = std::move(queries), .listener = std::move(listener)};
}

Exits lay_out_network(const Process& inside) {
  return in_network_of(inside, [] {
    Batch devices;
    add_loopback(devices);
    std::string problem;
    try {
      set_trap(kNameServer);
      add_default_route(devices);
    } catch (const Error& error) {
      problem = error.what();
    }
    devices.send(NETLINK_ROUTE, "set up a sandbox's loopback device");
    return problem.empty() ? open_exits(kNameServer) : Exits{.problem = problem};
  });
}

std::vector<wire::Netlink> describe_network() {
  Batch devices;
  add_loopback(devices);
  add_default_route(devices);
  return {{.protocol = NETLINK_NETFILTER, .messages = std::string(trap(kNameServer).bytes())},
          {.protocol = NETLINK_ROUTE, .messages = std::string(devices.bytes())}};
}

Exits reopen_exits(const Process& inside, const Endpoint& name_server) {
  try {
    return in_network_of(inside, [&] { return open_exits(name_server); });
  } catch (const Error& error) {
    return {.problem = fmt::format("{}; stop the sandbox, and its next start has a network", error.what())};
  }
}

Fd make_socket_inside(const Process& inside, const Address& family) {
  return in_network_of(inside, [&] { return make_inet_socket(family); });
}

}  // namespace cubby::isolation
