#include "api/e2b/api.hpp"

#include <algorithm>

#include "api/e2b/ports.hpp"
#include "api/e2b/rpc.hpp"
#include "api/e2b/tokens.hpp"
#include "base/log.hpp"
#include "base/rollback.hpp"

namespace cubby::api::e2b {
namespace {

const std::vector<Route>& all_routes() {
  static const std::vector<Route> routes = [] {
    std::vector<Route> all;
    for (const auto& group :
         {process_routes(), filesystem_routes(), file_routes(), sandbox_routes(), report_routes(),
          secret_routes(), volume_routes(), template_routes(), build_routes()}) {
      all.insert(all.end(), group.begin(), group.end());
    }
    return all;
  }();
  return routes;
}

std::string_view first_segment(std::string_view target) {
  return cut(cut(cut(target, '?').first, '/').second, '/').first;
}

Tenant authenticate(engine::Engine& engine, const RoutedCall& call, Proof proof) {
  const http::Head& head = call.exchange.head();
  const std::string authorization = head.get("authorization");
  const std::string_view bearer = cut(authorization, ' ').second;
  if (proof == Proof::volume_token)
    return check_named_token(engine, bearer, Token::volume, call.parameters.at("volume"));
  if (proof == Proof::upload_token)
    return check_named_token(engine, call.query("token").value_or(""), Token::upload,
                             call.parameters.at("hash"));
  const store::KeyRecord* key =
      engine.keys().authenticate(head.count("x-api-key") > 0 ? head.get("x-api-key") : bearer);
  if (key == nullptr)
    fail(Errc::unauthenticated, "the API key is missing, wrong or revoked; `cubby e2b env` prints one");
  return Tenant(*key);
}

// A signed URL is meant to be handed to a page. Nothing else is.
void check_origin(const RoutedCall& call) {
  if (call.exchange.head().count("origin") == 0) return;
  if (call.request.path[0] != "files" || !call.query("signature"))
    fail(Errc::permission_denied, "the API does not serve web pages, but for signed URLs");
  call.exchange.add_header("Access-Control-Allow-Origin", "*");
}

std::pair<const Route*, Parameters> find_route(const http::Head& head, const http::Request& request) {
  for (const Route& route : all_routes()) {
    if (route.method != head.method) continue;
    if (auto parameters = match_path(route.path, request.path)) return {&route, std::move(*parameters)};
  }
  fail(Errc::unsupported, "Cubby has no {} {} in E2B's API", head.method,
       in_quotes(cut(head.target, '?').first));
}

}  // namespace

Tenant::Tenant(store::KeyRecord record)
    : key(std::move(record)), owner(key.is_local ? engine::kLocalOwner : engine::owner_of(key.name)) {}

std::optional<Tenant> tenant_of(engine::Engine& engine, const RoutedCall& call) {
  try {
    auto [route, parameters] = find_route(call.exchange.head(), call.request);
    if (route->proof == Proof::sandbox_token) return std::nullopt;
    return authenticate(engine, {call.exchange, call.request, std::move(parameters)}, route->proof);
  } catch (const Error&) {
    return std::nullopt;
  }
}

engine::SandboxPtr Call::sandbox() const {
  const std::string& id = parameters.at("sandbox");
  engine::SandboxPtr found = engine.with_id(id);
  if (!found || found->record().owner != tenant.owner || !found->settings().lease)
    fail(Errc::not_found, "sandbox {} was not found", in_quotes(id));
  return found;
}

build::Order Call::order(bool has_reader) const {
  build::Order made = engine.order(tenant.owner, has_reader);
  made.is_admin = tenant.rights().is_admin();
  return made;
}

Task<> reply_with_page(const Call& call, std::vector<std::pair<std::string, std::string>> all,
                       bool descends) {
  constexpr std::size_t kUsualPage = 100;
  const std::uint64_t asked = call.query_number("limit", kUsualPage, kMaxSize);
  const std::size_t limit = std::clamp<std::uint64_t>(asked, 1, 10 * kUsualPage);
  if (const std::string last = call.query("nextToken").value_or(""); !last.empty())
    std::erase_if(all, [&](const auto& item) { return descends ? item.first >= last : item.first <= last; });
  std::ranges::sort(all);
  if (descends) std::ranges::reverse(all);
  if (all.size() > limit) {
    all.resize(limit);
    call.exchange.add_header("X-Next-Token", all.back().first);
  }
  std::string array = "[";
  for (const auto& [token, view] : all) array.append(array.size() > 1 ? "," : "").append(trim(view));
  return call.reply(200, array + "]");
}

bool Api::serves(const http::Head& request, std::string_view domain) {
  const std::string_view first = first_segment(request.target);
  return Target::of(request, domain) || std::ranges::any_of(all_routes(), [&](const Route& route) {
           return first_segment(route.path) == first;
         });
}

Task<> Api::serve(http::Exchange& exchange, std::string domain, bool is_secure) {
  const Site site{.engine = engine_, .memory = memory_, .domain = std::move(domain), .is_secure = is_secure};
  const std::optional<Target> target = Target::of(exchange.head(), site.domain);
  // A stranger gets one short answer, and so cannot hold a connection by never reading.
  Rollback turn_away{[&] { exchange.end_connection(); }};
  if (target && target->port != kEnvdPort) {
    co_await serve_port(site, callers_, exchange, *target);
    co_return turn_away.dismiss();
  }
  const http::Request request(exchange.head());
  RoutedCall routed{.exchange = exchange, .request = request};
  check_origin(routed);
  if (exchange.head().method == "OPTIONS") {
    exchange.add_header("Access-Control-Allow-Headers", "*");
    co_return co_await routed.reply_done();
  }
  const Route* route = nullptr;
  std::tie(route, routed.parameters) = find_route(exchange.head(), request);

  std::optional<std::pair<Lent, Tenant>> inside;
  if (route->proof == Proof::sandbox_token) inside = authenticate_inside(engine_, routed, target);
  Call call{routed, site, engine_, inside ? inside->second : authenticate(engine_, routed, route->proof),
            nullptr};
  const auto place = callers_.admit(call.tenant.key, exchange);
  turn_away.dismiss();
  if (inside) {
    co_await reach(site, inside->first);
    call.inside = inside->first.sandbox;
  }
  try {
    co_await route->handler(call);
  } catch (const Error&) {
    if (!call.inside || engine_.has(*call.inside)) throw;
    if (!exchange.has_begun()) throw Unreachable::gone(call.inside->record().id);
  }
}

Task<> Api::refuse(http::Exchange& exchange, std::exception_ptr error) {
  try {
    std::rethrow_exception(error);
  } catch (const Unreachable& thrown) {
    return exchange.respond(
        502, kJson, line({{"code", 502}, {"message", thrown.what()}, {"sandboxId", thrown.sandbox()}}));
  } catch (const std::exception& thrown) {
    const Errc code = code_of(thrown);
    if (code == Errc::internal) log::failure("a request of E2B's", thrown);
    if (exchange.head().count("connect-protocol-version") > 0)
      return refuse_call(exchange, code, thrown.what());
    // To a client, 422 means that it cannot know whether a sandbox was made.
    const unsigned status = code == Errc::unsupported ? 400 : status_for(code);
    return exchange.respond(status, kJson, line({{"code", status}, {"message", thrown.what()}}));
  }
}

}  // namespace cubby::api::e2b
