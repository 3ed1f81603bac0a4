// Makes one connection to the outside. It resolves the name once, vets each address, and dials what it
// vetted.
#pragma once

#include "async/tcp.hpp"
#include "base/error.hpp"
#include "gateway/peers.hpp"
#include "gateway/proxies.hpp"
#include "gateway/resolver.hpp"
#include "http/message.hpp"

namespace cubby::gateway {

// The gateway will not carry this.
class Refusal : public Error {
 public:
  // `remedy` is the kind of rule that would allow it, if any would.
  explicit Refusal(const std::string& reason, std::optional<Rule::Kind> remedy = std::nullopt)
      : Error(Errc::permission_denied, reason), remedy_(remedy) {}
  std::optional<Rule::Kind> remedy() const { return remedy_; }

 private:
  std::optional<Rule::Kind> remedy_;
};

// Those addresses that may be dialled. It throws a Refusal if there were some, and none is left.
std::vector<Address> vetted(const Resolver::Answer& answer, Reach allowed);

class Dialer {
 public:
  Dialer(Resolver& resolver, const Proxies& proxies) : resolver_(resolver), proxies_(proxies) {}

  // It is given no address if only a proxy will know that.
  using Denies = std::function<bool(const std::optional<Address>&)>;
  // From now on it refuses an address of which this is true.
  void avoid(Denies is_denied) { is_denied_ = std::move(is_denied); }
  // Those that the host was found at, and that the connection may therefore lead to.
  const std::vector<Address>& addresses() const { return addresses_; }

  // Throws a Refusal if it has no address within `reach`, and another Error if it cannot be reached.
  Task<> dial(Destination destination, Reach reach);
  // The same, never through a proxy.
  Task<> dial_directly(Destination destination, Reach reach);
  // Waits for the connection that the call brings.
  Task<> await(std::shared_ptr<PeerCall> call);
  // Resets the connection, or gives up making it.
  void cut();

  Stream& stream() const { return *stream_; }
  // What the server has said already, which came with a proxy's answer.
  std::string take_input() { return std::exchange(input_, {}); }
  // Whether the stream ends at a proxy that takes only HTTP requests. They must go through address_to_proxy.
  bool is_http_only() const { return http_proxy_.has_value(); }
  void address_to_proxy(http::Head& request, const Destination& destination) const;

 private:
  Task<> open_tunnel(Url proxy, Destination destination);
  Task<> connect_to(std::vector<Address> addresses, std::uint16_t port, std::string problem);
  void keep_undenied(std::vector<Address> addresses);

  Resolver& resolver_;
  const Proxies& proxies_;
  std::unique_ptr<Stream> stream_;
  Denies is_denied_ = [](const std::optional<Address>& /*unused*/) { return false; };
  std::vector<Address> addresses_;
  std::string input_;
  std::optional<Url> http_proxy_;
  std::shared_ptr<PeerCall> call_;
  bool is_cut_ = false;
};

}  // namespace cubby::gateway
