#include "api/remote.hpp"

#include <algorithm>

#include "base/rollback.hpp"
#include "base/text.hpp"

namespace cubby::api {
namespace {

bool is_for_mcp(const http::Head& request) {
  return cut(request.target, '?').first == "/mcp";
}

}  // namespace

Task<> RemoteApi::greet(Stream& stream) {
  if (settings_.tls) co_await settings_.tls->accept(stream);
}

// A web page can have a browser call any port, and by DNS rebinding under the page's own name.
void RemoteApi::check_host(const http::Head& request) const {
  const std::string authority = request.get("host");
  const std::string host = normal_host(split_port(authority).first).value_or("");
  const std::string_view domain = split_port(settings_.domain).first;
  if (host == "localhost" || Address::parse(host) || std::ranges::count(settings_.names, host) > 0 ||
      host == domain || is_beneath(host, domain) ||
      (settings_.tls && !host.empty() && settings_.tls->is_valid_for(host))) {
    return;
  }
  fail(Errc::permission_denied, "this daemon is not called {}; list that under api.names in its config.yaml",
       in_quotes(authority));
}

bool RemoteApi::is_for_e2b(const http::Head& request) const {
  return e2b::Api::serves(request, settings_.domain);
}

Task<> RemoteApi::handle(http::Exchange& exchange) {
  // A stranger gets one short answer, and so cannot hold a connection by never reading.
  Rollback turn_away{[&] { exchange.end_connection(); }};
  const http::Head& request = exchange.head();
  check_host(request);
  if (is_for_e2b(request)) {
    turn_away.dismiss();
    const Origin origin{
        .api = Origin::Api::e2b, .domain = settings_.domain, .is_secure = settings_.tls.has_value()};
    co_return co_await apis_.dispatcher.serve(exchange, origin);
  }
  // No page has this origin, but some of MCP's clients name it.
  const bool is_own = is_for_mcp(request) && request.get("origin").ends_with("://" + request.get("host"));
  if (request.count("origin") > 0 && !is_own)
    fail(Errc::permission_denied, "the API does not serve web pages");

  const std::string authorization = request.get("authorization");
  const auto [scheme, token] = cut(authorization, ' ');
  const store::KeyRecord* key = to_lower(scheme) == "bearer" ? apis_.keys.authenticate(trim(token)) : nullptr;
  if (key == nullptr) {
    exchange.add_header("WWW-Authenticate", "Bearer");
    fail(Errc::unauthenticated, "the API key is {}; set CUBBY_API_KEY to one from `cubby key create`",
         authorization.empty() ? "missing" : "wrong or revoked");
  }
  if (key->is_local)
    fail(Errc::permission_denied, "that key is only for E2B's clients; `cubby key create` makes another");
  const auto place = apis_.callers.admit(*key, exchange);
  turn_away.dismiss();
  const Origin origin{.api = is_for_mcp(request) ? Origin::Api::mcp : Origin::Api::native,
                      .owner = engine::owner_of(key->name)};
  co_await apis_.dispatcher.serve(exchange, origin);
}

Task<> RemoteApi::refuse(http::Exchange& exchange, std::exception_ptr error) {
  return apis_.dispatcher.refuse(exchange, error, is_for_e2b(exchange.head()));
}

}  // namespace cubby::api
