#include "gateway/rule.hpp"

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/text.hpp"
#include "gateway/reach.hpp"

namespace cubby::gateway {
namespace {

constexpr unsigned kAddressBits = 32;

[[noreturn]] void refuse(std::string_view why) {
  throw Error(Errc::invalid_argument, std::string(why));
}

void refuse_if_forbidden(const Address& address) {
  if (reach_of(address) == Reach::forbidden) {
    refuse("link-local, metadata, multicast and unspecified addresses are refused under every rule");
  }
}

}  // namespace

std::string Destination::text() const {
  return port == 0 ? host : host_and_port(host, port);
}

bool is_loopback(std::string_view host) {
  const auto address = Address::parse(host);
  return address ? address->is_loopback() : host == "localhost" || is_beneath(host, "localhost");
}

Rule Rule::parse(std::string_view text, Kind kind) {
  return in_context("the rule " + in_quotes(text), [&] {
    if (text.find("://") != std::string_view::npos)
      refuse("give only the host, and perhaps :PORT, not a URL");
    if (text.starts_with('@')) refuse("the presets are @pip, @npm and @apt, and the client expands them");
    const auto [from, target] = cut(text, '=');
    if ((from.size() < text.size()) != (kind == Kind::route)) {
      refuse(kind == Kind::route ? "a route is HOST:PORT=ADDRESS:PORT"
                                 : "that is a route; give it to --route");
    }
    Rule rule;
    rule.kind_ = kind;
    const auto [hosts, port] = split_port(from);
    rule.parse_hosts(hosts);
    if (port) rule.port_ = *port == "*" ? kAllPorts : parse_port(*port);
    if (kind == Kind::route) rule.parse_route(target);
    rule.check_use();
    return rule;
  });
}

Rule Rule::parse_for_secret(std::string_view text) {
  // Whether a private host is reached is for the sandbox's own rules to say.
  Rule rule = parse(text, Kind::internal);
  rule.kind_ = Kind::world;
  if (rule.port_ == kWebPorts) rule.port_ = 443;
  const bool is_wide = rule.scope_ == Scope::all || rule.port_ == kAllPorts ||
                       (rule.scope_ == Scope::network && rule.bits_ < kAddressBits) ||
                       (rule.scope_ == Scope::domain && rule.name_.find('.') == std::string::npos);
  if (is_wide) fail(Errc::invalid_argument, "{} is too wide for a secret: name a host", in_quotes(text));
  return rule;
}

void Rule::parse_hosts(std::string_view text) {
  if (text == "*") return;
  const bool is_domain = text.starts_with("*.");
  const auto [host, bits] = cut(text.substr(is_domain ? 2 : 0), '/');
  const bool has_bits = text.find('/') != std::string_view::npos;
  if (host.find('*') != std::string_view::npos) refuse("a star stands alone, or first, as in *.example.com");
  name_ = parse_host(host);
  const auto address = Address::parse(name_);
  if (!address) {
    if (has_bits) refuse("a rule has no path");
    scope_ = is_domain ? Scope::domain : Scope::name;
    return;
  }
  if (address->is_v6) refuse("a sandbox reaches IPv6 hosts by their names, or through a route");
  bits_ = has_bits ? parse_number<unsigned>(bits).value_or(kAddressBits + 1) : kAddressBits;
  if (is_domain || bits_ > kAddressBits) refuse("a network is written as in 192.0.2.0/24");
  scope_ = Scope::network;
  network_ =
      Address::v4(bits_ == 0 ? 0 : address->word() >> (kAddressBits - bits_) << (kAddressBits - bits_));
  name_ = network_.text();
}

void Rule::parse_route(std::string_view target) {
  const auto [host, port] = split_port(target);
  if (!port || port_ == kWebPorts || port_ == kAllPorts) refuse("a route is HOST:PORT=ADDRESS:PORT");
  target_ = {.host = parse_host(host), .port = parse_port(*port)};
  if (const auto address = Address::parse(target_.host)) refuse_if_forbidden(*address);
}

void Rule::check_use() const {
  if (is_loopback(name_) && (kind_ != Kind::route || !loopback_port())) {
    refuse("that is the sandbox itself; --route localhost:PORT=127.0.0.1:PORT leads to this machine");
  }
  if (scope_ != Scope::network) return;
  // A wide network may have such addresses in it. They are refused when they are dialled.
  const Address last = Address::v4(network_.word() | (bits_ == kAddressBits ? 0 : ~0U >> bits_));
  if (bits_ < 8 || reach_of(network_) != reach_of(last)) return;
  refuse_if_forbidden(network_);
  if (kind_ == Kind::world && reach_of(network_) == Reach::internal) {
    refuse("that is a private address, which takes --allow-private, or `net allow --private`");
  }
}

std::optional<std::uint16_t> Rule::loopback_port() const {
  const bool is_own = (scope_ == Scope::name && name_ == "localhost") ||
                      (scope_ == Scope::network && network_ == kLoopback && bits_ == kAddressBits);
  return is_own ? std::optional(static_cast<std::uint16_t>(port_)) : std::nullopt;
}

std::string Rule::text() const {
  std::string text = name_;
  if (scope_ == Scope::all) text = "*";
  if (scope_ == Scope::domain) text = "*." + name_;
  if (scope_ == Scope::network && bits_ < kAddressBits) text += fmt::format("/{}", bits_);
  if (port_ != kWebPorts) text += port_ == kAllPorts ? ":*" : fmt::format(":{}", port_);
  return kind_ == Kind::route ? fmt::format("{}={}", text, target_.text()) : text;
}

bool Rule::matches(std::string_view host) const {
  if (loopback_port()) return host == "localhost" || host == kLoopback.text();
  if (is_loopback(host)) return false;
  if (scope_ == Scope::name) return host == name_;
  if (scope_ == Scope::domain) return is_beneath(host, name_);
  if (scope_ == Scope::all) return true;
  const auto address = Address::parse(host);
  return address && address->is_within(network_, bits_);
}

bool Rule::has_port(std::uint32_t port) const {
  return port_ == kAllPorts || port_ == port || (port_ == kWebPorts && (port == 80 || port == 443));
}

bool Rule::matches(const Destination& destination) const {
  return has_port(destination.port) && matches(destination.host);
}

bool Rule::covers(const Rule& other) const {
  if (!has_port(other.port_)) return false;
  if (scope_ == Scope::all) return true;
  if (other.scope_ == Scope::domain) {
    return scope_ == Scope::domain && (name_ == other.name_ || matches(other.name_));
  }
  return other.scope_ != Scope::all && bits_ <= other.bits_ && matches(other.name_);
}

std::optional<Rule> Rule::intersect(const Rule& other) const {
  if (!has_port(other.port_) && !other.has_port(port_)) return std::nullopt;
  Rule ours = *this;
  Rule theirs = other;
  ours.port_ = theirs.port_ = has_port(other.port_) ? other.port_ : port_;
  theirs.kind_ = kind_;
  if (theirs.covers(ours)) return ours;
  return ours.covers(theirs) ? std::optional(theirs) : std::nullopt;
}

}  // namespace cubby::gateway
