#include "gateway/ingress.hpp"

#include <algorithm>

#include "async/alarm.hpp"
#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/host.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "crypto/sealer.hpp"
#include "gateway/loopback.hpp"

namespace cubby::gateway {
namespace {

using namespace std::chrono_literals;
using store::ShareRecord;

constexpr const char* kPortFile = "ingress-port";
constexpr auto kFirstRequestPatience = 15s;

bool is_current(const ShareRecord& share) {
  return !share.expiry || *share.expiry > wall_now();
}

bool opens_a_page(const http::Head& request) {
  return request.method == "GET" && request.get("sec-fetch-dest") == "document";
}

}  // namespace

struct Ingress::Visit {
  explicit Visit(Fd socket) : client(std::move(socket)) {}
  void cut() {
    client.abort();
    if (server) server->abort();
  }

  void take_ticket_of(http::Head& request, std::string_view domain) {
    ticketed = request;
    ticket = take_ticket(request, domain);
  }

  Stream client;
  std::unique_ptr<Stream> server;
  std::optional<ShareRecord> share;
  std::optional<Alarm> alarm;
  Ticket ticket;        // of the request that is waiting
  http::Head ticketed;  // that request, as it came
  std::string from;
};

void Ingress::listen() {
  if (!listeners_.empty() || stopping_) return;
  if (settings_.listen) {
    Fd socket = in_context("ingress.listen in config.yaml", [&] { return listen_tcp(*settings_.listen); });
    listeners_.push_back(std::make_unique<Stream>(std::move(socket)));
  } else {
    for (Fd& socket : listen_on_loopback(join_path(home_, kPortFile), "shared URLs"))
      listeners_.push_back(std::make_unique<Stream>(std::move(socket)));
  }
  port_ = local_endpoint(listeners_[0]->fd()).port;
  for (const auto& listener : listeners_) tasks_.spawn("accepting visitors", accept_all(*listener));
}

Task<> Ingress::shut_down() {
  stopping_ = true;
  for (const auto& listener : listeners_) listener->close();
  for (Visit* visit : visits_) visit->cut();
  co_await tasks_.join();
}

std::string Ingress::url_of(const ShareRecord& share, const std::string& token) const {
  return Url{.is_secure = settings_.tls.has_value(),
             .host = fmt::format("{}-{}.{}", share.port, share.sandbox, settings_.domain),
             .port = port_,
             .path = token.empty() ? "/" : fmt::format("/?{}={}", kTokenName, token)}
      .text();
}

std::vector<ShareRecord> Ingress::shares_of(const std::string& sandbox) const {
  std::vector<ShareRecord> shares;
  if (const auto found = shares_.find(sandbox); found != shares_.end()) {
    std::ranges::copy_if(found->second, std::back_inserter(shares), is_current);
  }
  return shares;
}

void Ingress::set_shares(const std::string& sandbox, std::vector<ShareRecord> shares) {
  if (shares_.erase(sandbox) > 0) {
    for (Visit* visit : visits_) {
      const auto& share = visit->share;
      if (share && share->sandbox == sandbox && std::ranges::count(shares, *share) == 0) visit->cut();
    }
  }
  if (!shares.empty()) shares_[sandbox] = std::move(shares);
}

std::optional<Ingress::Admission> Ingress::admit(const Ticket& ticket) const {
  const auto found = shares_.find(ticket.sandbox);
  if (found == shares_.end()) return std::nullopt;
  std::vector<std::string> tokens{ticket.in_url, ticket.in_header};
  if (!ticket.is_cross_origin)
    tokens.insert(tokens.end(), ticket.in_cookies.begin(), ticket.in_cookies.end());
  for (const std::string& token : tokens) {
    const std::string digest = token.empty() ? "" : crypto::digest(token);
    for (const ShareRecord& share : found->second) {
      if (share.port != ticket.port || !is_current(share)) continue;
      if (share.is_public()) return Admission{.share = share};
      if (share.digest == digest)
        return Admission{.share = share, .token = &token == tokens.data() ? token : ""};
    }
  }
  return std::nullopt;
}

std::string Ingress::cookie_for(const Admission& admission) const {
  return fmt::format("{}={}; Path=/; HttpOnly; SameSite=Lax{}", kTokenName, admission.token,
                     settings_.tls ? "; Secure" : "");
}

// A visitor who has shown no token gives way, or else one of the sandbox that has the most.
void Ingress::make_room() const {
  std::map<std::string, std::vector<Visit*>> by_sandbox;
  for (Visit* visit : visits_) {
    if (visit->client.fd() < 0) continue;
    if (!visit->share) return visit->cut();
    by_sandbox[visit->share->sandbox].push_back(visit);
  }
  const auto most =
      std::ranges::max_element(by_sandbox, {}, [](const auto& entry) { return entry.second.size(); });
  if (most != by_sandbox.end()) most->second.front()->cut();
}

Task<> Ingress::accept_all(Stream& listener) {
  for (Fd socket = co_await accept(listener); socket; socket = co_await accept(listener)) {
    if (visits_.size() >= settings_.max_connections) make_room();
    // One that was cut may still be waiting for a service.
    if (visits_.size() < 2 * settings_.max_connections)
      tasks_.spawn("a visitor", serve(std::move(socket), ""));
  }
}

void Ingress::adopt(Fd socket, std::string from) {
  if (visits_.size() >= settings_.max_connections) make_room();
  tasks_.spawn("a visitor", serve(std::move(socket), std::move(from)));
}

// Only a visitor who was referred comes with `from`, and has left TLS at the first node.
Task<> Ingress::serve(Fd socket, std::string from) {
  if (stopping_) co_return;
  Visit visit(std::move(socket));
  visits_.insert(&visit);
  const Rollback leave{[&] { visits_.erase(&visit); }};
  visit.alarm.emplace(Clock::now() + kFirstRequestPatience, [&] { visit.cut(); });
  const std::optional<Endpoint> peer = peer_endpoint(visit.client.fd());
  visit.from = peer ? peer->address.text() : from;
  if (settings_.tls && from.empty() && co_await attempt(settings_.tls->accept(visit.client))) co_return;
  std::string response;
  try {
    response = co_await serve_requests(visit);
  } catch (const Error& error) {
    const bool is_malformed = error.code() == Errc::invalid_argument || error.code() == Errc::too_large;
    response = http::last_response(is_malformed ? 400 : 502, error.what());
  }
  if (!response.empty()) co_await http::see_off(visit.client, std::move(response));
}

Task<std::string> Ingress::serve_requests(Visit& visit) {
  http::Reader reader(visit.client);
  bool has_request = co_await reader.next(http::Kind::request);
  if (has_request) visit.take_ticket_of(reader.head(), settings_.domain);
  while (has_request) {
    if (const std::optional<bool> has_next = co_await refer(visit, reader)) {
      has_request = *has_next;
      continue;
    }
    const std::optional<Admission> admission = admit(visit.ticket);
    if (!admission) {
      co_return http::last_response(
          403,
          "this URL is not shared, or its token is missing, expired or revoked; `cubby share` makes one");
    }
    if (!admission->token.empty() && opens_a_page(reader.head())) {
      // The page's own scripts could read the token from its address. Two slashes would start another host.
      const std::string& target = reader.head().target;
      const std::string path = "/" + target.substr(std::min(target.find_first_not_of("/\\"), target.size()));
      co_return http::last_response(303, "welcome",
                                    {{"Location", path}, {"Set-Cookie", cookie_for(*admission)}});
    }
    has_request = co_await pass_on(visit, reader, *admission);
  }
  co_return "";
}

// Nothing if the request is ours to answer. Otherwise it goes on until one comes for another sandbox.
Task<std::optional<bool>> Ingress::refer(Visit& visit, http::Reader& reader) {
  const std::string sandbox = visit.ticket.sandbox;
  if (!refer_ || sandbox.empty() || shares_.contains(sandbox)) co_return std::nullopt;
  visit.alarm.reset();
  visit.server = co_await refer_(sandbox, visit.from);
  if (!visit.server) co_return std::nullopt;
  // Its token is for the other node to check.
  visit.share = ShareRecord{.sandbox = sandbox};
  bool is_first = true;
  const auto on_request = [&](http::Head& request) {
    if (!std::exchange(is_first, false)) visit.take_ticket_of(request, settings_.domain);
    if (visit.ticket.sandbox == sandbox) request = visit.ticketed;
    return visit.ticket.sandbox == sandbox;
  };
  const http::Editor editor{.on_request = on_request,
                            .on_response = [](http::Head& /*response*/) { return http::Reader::Filter(); }};
  Traffic traffic;
  co_return co_await http::relay(reader, *visit.server, editor, traffic);
}

// Until a request comes that is not let in by the same share.
Task<bool> Ingress::pass_on(Visit& visit, http::Reader& reader, Admission admission) {
  const ShareRecord& share = visit.share.emplace(admission.share);
  visit.alarm.reset();
  if (share.expiry) visit.alarm.emplace(Clock::now() + (*share.expiry - wall_now()), [&] { visit.cut(); });
  visit.server = co_await dial_(share.sandbox, share.port);
  if (visit.client.fd() < 0) co_return false;

  bool is_first = true;
  const auto on_request = [&](http::Head& request) {
    if (!std::exchange(is_first, false)) {
      visit.take_ticket_of(request, settings_.domain);
      const std::optional<Admission> again = admit(visit.ticket);
      if (!again || again->share != share || !again->token.empty()) return false;
    }
    request.remove("forwarded");
    request.set("X-Forwarded-Proto", settings_.tls ? "https" : "http");
    request.set("X-Forwarded-Host", request.get("host"));
    request.set("X-Forwarded-For", visit.from.empty() ? "unknown" : visit.from);
    return true;
  };
  const auto on_response = [&](http::Head& response) {
    std::erase_if(response.headers, [](const auto& header) {
      return http::is_named(header, "set-cookie") && trim(cut(header.second, '=').first) == kTokenName;
    });
    if (!admission.token.empty() && response.status >= 200) {
      response.headers.emplace_back("Set-Cookie", cookie_for(admission));
      admission.token.clear();
    }
    return http::Reader::Filter();
  };
  const http::Editor editor{.on_request = on_request, .on_response = on_response};
  Traffic traffic;
  co_return co_await http::relay(reader, *visit.server, editor, traffic);
}

}  // namespace cubby::gateway
