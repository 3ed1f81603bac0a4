#include "gateway/passage.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "gateway/credentials.hpp"
#include "gateway/tap.hpp"
#include "http/relay.hpp"
#include "replay/playback.hpp"

namespace cubby::gateway {
namespace {

using Kind = Opening::Kind;

// Mail, directories, DNS, message queues and databases, which begin with TLS and often name no protocol.
constexpr auto kOtherTlsPorts =
    std::to_array<std::uint16_t>({465, 636, 853, 993, 995, 5671, 6380, 6697, 8883, 9093, 9440, 27017});

bool has_input(const Stream& stream) {
  char byte = 0;
  return ::recv(stream.fd(), &byte, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

std::string cut_scheme(std::string_view authorization) {
  return std::string(cut(authorization, ' ').second);
}

Task<> interrupt_when_readable(Stream& watched, Stream& other, bool& is_readable) {
  is_readable = co_await watched.readable();
  if (is_readable) other.interrupt();
}

}  // namespace

Passage::Passage(Surroundings surroundings, Fd socket, Destination destination, Rule rule)
    : around_(std::move(surroundings)),
      client_(std::move(socket)),
      destination_(std::move(destination)),
      rule_(std::move(rule)),
      dialer_(around_.resolver, around_.commons.proxies) {
  dialer_.avoid([this](const std::optional<Address>& address) { return is_denied(address); });
}

bool Passage::is_denied(const std::optional<Address>& address) const {
  const Policy::Permit* permit = policy().find(destination_);
  if (permit == nullptr || permit->except.empty()) return false;
  if (!address) return true;
  return permit->excepts(*address) &&
         policy().find({.host = address->text(), .port = destination_.port}) == nullptr;
}

bool Passage::is_allowed() const {
  const Policy::Permit* now = policy().find(destination_);
  return now != nullptr && now->rule.kind() >= rule_.kind() && now->rule.target() == rule_.target() &&
         std::ranges::none_of(dialer_.addresses(),
                              [this](const Address& address) { return is_denied(address); });
}

void Passage::cut() {
  is_cut_ = true;
  client_.abort();
  dialer_.cut();
}

Task<> Passage::run() {
  std::string response;
  try {
    co_await carry();
    co_return;
  } catch (const Error& error) {
    if (!is_cut_) around_.on_failure(error);
    unsigned status = 502;
    if (error.code() == Errc::permission_denied) status = 403;
    if (error.code() == Errc::invalid_argument || error.code() == Errc::too_large) status = 400;
    response = http::last_response(status, fmt::format("{}: {}", destination_.text(), error.what()));
  }
  if (!speaks_http_) co_return cut();
  dialer_.cut();
  co_await http::see_off(client_, std::move(response));
}

// It shares its server with no other site, and gets no credential, so nothing on it is checked.
Task<> Passage::carry_to_peer() {
  const auto call = std::make_shared<PeerCall>();
  call->environment = policy().peers.environment;
  call->caller = policy().peers.own_name;
  call->destination = destination_;
  around_.commons.call_peer(call);
  co_await dialer_.await(call);
  co_await tunnel(client_, dialer_.stream(), around_.traffic);
}

void Passage::record_lack(bool is_secure, const Error* error) const {
  if (!policy().tape || is_cut_) return;
  replay::ExchangeTake take(policy().tape, destination_.text(), is_secure);
  if (error != nullptr) take.end_unreachable(*error);
  take.end(replay::Exchange::Ending::opaque);
}

bool Passage::can_record(const Opening& opening) const {
  return !opening.refuses_http1 && std::ranges::count(kOtherTlsPorts, destination_.port) == 0;
}

Task<> Passage::reach_server() {
  const Reach reach = rule_.kind() == Rule::Kind::world ? Reach::world : Reach::internal;
  try {
    Task<> dialling = rule_.kind() == Rule::Kind::route ? dialer_.dial_directly(rule_.target(), reach)
                                                        : dialer_.dial(destination_, reach);
    co_await std::move(dialling);
  } catch (const Error& error) {
    record_lack(/*is_secure=*/false, &error);
    throw;
  }
}

// It is unfinished, and `seen` is empty, if the client ends first.
Task<Opening> Passage::await_opening(std::string& seen) {
  Opening opening{.kind = Kind::unfinished};
  while (opening.kind == Kind::unfinished) {
    if (!co_await client_.receive(seen)) break;
    opening = read_opening(seen, /*expects_tls=*/destination_.port == 443);
  }
  if (opening.kind == Kind::unfinished) seen.clear();
  co_return opening;
}

Task<> Passage::play_back() {
  const std::shared_ptr<replay::Playback> playback = policy().playback;
  if (!playback) throw Refusal("the sandbox was made for a replay, and has no network");
  playback->connect(destination_.text(), /*is_secure=*/false);
  std::string seen;
  const Opening opening = co_await await_opening(seen);
  if (opening.kind == Kind::unfinished) co_return;
  const bool is_secure = opening.kind == Kind::tls && can_record(opening);
  if (!is_secure && opening.kind != Kind::http) playback->refuse_opaque(destination_.text());
  if (!opening.server_name.empty()) check_site(opening.server_name, "TLS hello");
  if (is_secure) {
    if (is_loopback(opening.server_name)) destination_.host = opening.server_name;
    const crypto::TlsServer impostor = around_.commons.impersonate(destination_.host);
    co_await impostor.accept(client_, std::exchange(seen, {}));
  }
  speaks_http_ = true;
  playback->connect(destination_.text(), is_secure);
  http::Reader reader(client_, std::move(seen));
  for (bool goes_on = co_await reader.next(http::Kind::request); goes_on;) {
    check_request(reader.head());
    goes_on = co_await playback->answer(reader, destination_.text(), is_secure, around_.traffic);
    if (goes_on) goes_on = co_await reader.next(http::Kind::request);
  }
  co_await http::see_off(client_);
}

Task<> Passage::carry() {
  if (rule_.kind() == Rule::Kind::peer) co_return co_await carry_to_peer();
  if (policy().is_offline) co_return co_await play_back();
  co_await reach_server();
  std::string seen = dialer_.take_input();
  // A rule for an address is one for every site that is there.
  const bool is_any_site = (Address::parse(destination_.host) || is_loopback(destination_.host)) &&
                           !policy().intercepts(destination_) && !policy().has_login(destination_) &&
                           !policy().tape;
  if (!dialer_.is_http_only() && (is_any_site || !seen.empty() || !co_await client_speaks_first())) {
    around_.traffic.received += seen.size();
    co_await client_.write_all(seen);
    record_lack(/*is_secure=*/false);
    co_return co_await tunnel(client_, dialer_.stream(), around_.traffic);
  }

  Opening opening = co_await await_opening(seen);
  if (opening.kind == Kind::http || dialer_.is_http_only()) {
    co_return co_await carry_http(std::move(seen), /*is_verified=*/false);
  }
  if (opening.kind == Kind::malformed) throw Refusal("its TLS hello is malformed");
  if (opening.kind == Kind::http2 && destination_.port == 80)
    throw Refusal("HTTP/2 on port 80 would hide the site");
  if (!opening.server_name.empty()) check_site(opening.server_name, "TLS hello");
  if (opening.kind == Kind::tls &&
      (policy().intercepts(destination_) || (policy().tape && can_record(opening)))) {
    if (is_loopback(opening.server_name)) destination_.host = opening.server_name;
    co_return co_await intercept(std::move(seen));
  }
  if (!seen.empty()) record_lack(opening.kind == Kind::tls);
  co_await carry_opaque(std::move(seen), std::move(opening));
}

// A server that speaks first, as for SSH, SMTP or MySQL, is no web server.
Task<bool> Passage::client_speaks_first() {
  if (has_input(client_)) co_return true;
  // Only the server can have the checks skipped.
  bool server_was_first = false;
  TaskGroup watcher;
  watcher.spawn("waiting for a server", interrupt_when_readable(dialer_.stream(), client_, server_was_first));
  co_await client_.readable();
  dialer_.stream().interrupt();
  co_await watcher.join();
  co_return !server_was_first;
}

Task<> Passage::carry_opaque(std::string seen, Opening opening) {
  TaskGroup other_way;
  other_way.spawn("a tunnel", pour(dialer_.stream(), client_, around_.traffic.received));
  try {
    co_await pass_first_line(std::move(seen), std::move(opening));
    co_await pour(client_, dialer_.stream(), around_.traffic.sent);
  } catch (const Refusal& refusal) {
    around_.on_failure(refusal);
    cut();
  }
  co_await other_way.join();
}

// Waiting for the end of the line would stall a protocol that has no lines. But a request that comes a few
// bytes at a time must not get past as something else.
Task<> Passage::pass_first_line(std::string seen, Opening opening) {
  for (std::size_t passed = 0; passed < seen.size(); opening = read_opening(seen)) {
    if (opening.kind == Kind::http || (passed > 0 && opening.kind == Kind::http2)) {
      throw Refusal("its request began in pieces too small to check");
    }
    const std::string_view fresh = std::string_view(seen).substr(std::exchange(passed, seen.size()));
    around_.traffic.sent += fresh.size();
    co_await dialer_.stream().write_all(fresh);
    if (opening.kind != Kind::undecided && opening.kind != Kind::unfinished) break;
    co_await client_.receive(seen);
  }
}

Task<> Passage::intercept(std::string hello) {
  const crypto::TlsServer impostor = around_.commons.impersonate(destination_.host);
  co_await impostor.accept(client_, std::move(hello));
  speaks_http_ = true;
  try {
    co_await around_.commons.verifier().connect(dialer_.stream(), destination_.host);
  } catch (const Error& error) {
    record_lack(/*is_secure=*/true, &error);
    if (error.code() == Errc::permission_denied) throw Refusal(error.what());
    throw;
  }
  co_await carry_http("", /*is_verified=*/true);
}

Task<> Passage::carry_http(std::string input, bool is_verified) {
  speaks_http_ = true;
  Credentials credentials(destination_, is_verified);
  std::optional<Tap> tap;
  if (policy().tape) tap.emplace(policy().tape, destination_.text(), is_verified);
  const auto on_request = [&](http::Head& request) {
    check_request(request);
    if (tap) tap->on_request(request);
    credentials.add_to(request, policy());
    dialer_.address_to_proxy(request, destination_);
    if (dialer_.is_http_only()) credentials.remember(cut_scheme(request.get("proxy-authorization")));
    return true;
  };
  const auto on_response = [&](http::Head& response) {
    http::Reader::Filter mask = credentials.mask(response);
    return tap ? tap->on_response(response, std::move(mask)) : mask;
  };
  const http::Editor editor{.on_request = on_request,
                            .on_response = on_response,
                            .on_request_body = tap ? tap->request_filter() : nullptr};
  http::Reader reader(client_, std::move(input));
  const bool has_request = co_await reader.next(http::Kind::request);
  if (has_request) co_await http::relay(reader, dialer_.stream(), editor, around_.traffic);
}

void Passage::check_site(std::string_view site, std::string_view where) const {
  const auto host = normal_host(site);
  if (host == destination_.host || (host && is_loopback(*host) && is_loopback(destination_.host))) return;
  throw Refusal(fmt::format("its {} names another site, {}", where, in_quotes(site)));
}

// A URL becomes a path, since the next reader might find another host in it.
void Passage::check_request(http::Head& request) const {
  if (request.count("host") > 0 || !request.is_http_1_0) {
    const std::string value = request.get("host");
    const auto [host, port] = split_port(value);
    check_site(!port || parse_number<std::uint16_t>(*port) ? host : value, "Host header");
  }
  if (to_lower(request.method) == "connect") throw Refusal("CONNECT would lead to another site");
  if (dialer_.is_http_only() && to_lower(request.method) == "trace")
    throw Refusal("TRACE would show the proxy's password");
  if (request.target.starts_with('/') || request.target == "*") return;
  const Url url = Url::parse(request.target);
  // A proxy would dial that port.
  if (!url.credentials.empty() || url.port != destination_.port)
    throw Refusal("its request names another site");
  check_site(url.host, "request");
  request.target = url.path;
}

}  // namespace cubby::gateway
