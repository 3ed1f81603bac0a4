#include "gateway/dialer.hpp"

#include "async/alarm.hpp"
#include "base/text.hpp"
#include "http/reader.hpp"

namespace cubby::gateway {
namespace {

using namespace std::chrono_literals;

constexpr auto kPatience = 20s;
constexpr auto kPatienceWithOthersLeft = 3s;
constexpr const char* kDenied = "its address is in a network that the sandbox is denied";

void add_login(http::Head& request, const Url& proxy) {
  if (!proxy.credentials.empty())
    request.set("Proxy-Authorization", "Basic " + base64_encode(proxy.credentials));
}

}  // namespace

std::vector<Address> vetted(const Resolver::Answer& answer, Reach allowed) {
  std::vector<Address> kept;
  bool has_internal = false;
  for (const auto& [address, reach] : answer.addresses) {
    if (reach <= allowed && reach != Reach::forbidden) kept.push_back(address);
    has_internal = has_internal || reach == Reach::internal;
  }
  if (!kept.empty() || answer.addresses.empty()) return kept;
  if (has_internal) throw Refusal("its address is a private one, or this machine's", Rule::Kind::internal);
  throw Refusal("its address is a link-local, metadata or multicast one, which no rule allows");
}

Task<> Dialer::dial(Destination destination, Reach reach) {
  const std::optional<Url> proxy = proxies_.choose(destination);
  if (!proxy) co_return co_await dial_directly(std::move(destination), reach);
  // The proxy resolves the name for itself, and may know names that we do not.
  const Resolver::Answer answer = co_await resolver_.resolve(destination.host, is_cut_);
  for (const auto& one : answer.addresses) vetted({.addresses = {one}}, reach);
  keep_undenied(vetted(answer, reach));
  if (addresses_.size() < answer.addresses.size()) throw Refusal(kDenied);
  if (addresses_.empty() && is_denied_(std::nullopt))
    throw Refusal("only the proxy knows its address, which may be one that the sandbox is denied");
  const Destination at{.host = proxy->host, .port = proxy->port};
  try {
    const Resolver::Answer own = co_await resolver_.resolve(at.host, is_cut_);
    co_await connect_to(vetted(own, Reach::internal), at.port, own.problem);
  } catch (const Error& error) {
    fail(Errc::unavailable, "the proxy {}: {}", at.text(), error.what());
  }
  if (destination.port == 80) {
    http_proxy_ = proxy;
  } else {
    co_await open_tunnel(*proxy, std::move(destination));
  }
}

Task<> Dialer::dial_directly(Destination destination, Reach reach) {
  const Resolver::Answer answer = co_await resolver_.resolve(destination.host, is_cut_);
  keep_undenied(vetted(answer, reach));
  co_await connect_to(addresses_, destination.port, answer.problem);
}

void Dialer::keep_undenied(std::vector<Address> addresses) {
  if (std::erase_if(addresses, is_denied_) > 0 && addresses.empty()) throw Refusal(kDenied);
  addresses_ = std::move(addresses);
}

Task<> Dialer::connect_to(std::vector<Address> addresses, std::uint16_t port, std::string problem) {
  for (const Address& address : addresses) {
    if (is_cut_) break;
    const Endpoint endpoint{.address = address, .port = port};
    const Millis patience = &address == &addresses.back() ? kPatience : kPatienceWithOthersLeft;
    try {
      stream_ = std::make_unique<Stream>(make_inet_socket(address));
      keep_alive(stream_->fd());
      co_await connect(*stream_, endpoint, patience);
      co_return;
    } catch (const Error& error) {
      problem = error.what();
    }
  }
  throw Error(Errc::unavailable, problem);
}

Task<> Dialer::open_tunnel(Url proxy, Destination destination) {
  const Alarm alarm(Clock::now() + kPatience, [this] { cut(); });
  http::Head request{.method = "CONNECT", .target = destination.text()};
  request.set("Host", request.target);
  add_login(request, proxy);
  const std::string text = request.text();
  co_await stream_->write_all(text);
  http::Reader reader(*stream_);
  const bool has_answer = co_await reader.next(http::Kind::response_to_head);
  if (!has_answer) fail(Errc::unavailable, "the proxy {} did not answer", proxy.authority());
  if (reader.head().status / 100 != 2) {
    fail(Errc::unavailable, "the proxy {} answered {}", proxy.authority(), reader.head().status);
  }
  input_ = reader.take_input();
}

void Dialer::address_to_proxy(http::Head& request, const Destination& destination) const {
  if (!http_proxy_) return;
  if (request.target.starts_with('/')) request.target.insert(0, "http://" + destination.text());
  request.remove("proxy-authorization");
  add_login(request, *http_proxy_);
}

Task<> Dialer::await(std::shared_ptr<PeerCall> call) {
  call_ = std::move(call);
  while (!call_->is_over) co_await call_->ended.wait();
  stream_ = std::move(call_->stream);
  if (!stream_ || is_cut_) throw Error(Errc::unavailable, call_->problem);
}

void Dialer::cut() {
  is_cut_ = true;
  if (call_) call_->end();
  if (stream_) {
    stream_->abort();
  } else {
    resolver_.wake();
  }
}

}  // namespace cubby::gateway
