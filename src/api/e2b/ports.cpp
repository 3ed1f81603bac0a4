#include "api/e2b/ports.hpp"

#include "api/e2b/tokens.hpp"
#include "http/forward.hpp"

namespace cubby::api::e2b {
namespace {

constexpr const char* kTrafficHeader = "e2b-traffic-access-token";
constexpr const char* kAccessHeader = "x-access-token";

bool has_token(engine::Engine& engine, const http::Head& request, const Target& target,
               const Tenant& tenant) {
  const auto shows = [&](const char* header, Token kind) {
    return is_same_token(request.get(header), token_for(engine, tenant.key, kind, target.sandbox));
  };
  return shows(kTrafficHeader, Token::traffic) || shows(kAccessHeader, Token::access);
}

// The interpreter runs whatever it is sent. And a page that is reached by headers has the API's origin.
bool takes_visitors(const Loan& loan, const Target& target) {
  return loan.is_public && target.is_in_host && target.port != kInterpreterPort;
}

http::Head as_forwarded(http::Head request, const Site& site, const Target& target, std::string mask) {
  for (const char* name : {kTrafficHeader, kAccessHeader, "forwarded"}) request.remove(name);
  request.set("X-Forwarded-Host", request.get("host"));
  if (site.is_secure || request.count("x-forwarded-proto") == 0)
    request.set("X-Forwarded-Proto", site.is_secure ? "https" : "http");
  if (mask.empty()) return request;
  constexpr std::string_view kPort = "${PORT}";
  if (const std::size_t at = mask.find(kPort); at != std::string::npos)
    mask.replace(at, kPort.size(), std::to_string(target.port));
  request.set("Host", std::move(mask));
  return request;
}

bool is_signed_for(engine::Engine& engine, const RoutedCall& call, const std::string& id,
                   const Tenant& tenant) {
  std::string text =
      fmt::format("{}:{}:{}:{}", call.query("path").value_or(""),
                  call.exchange.head().method == "POST" ? "write" : "read",
                  call.query("username").value_or(""), token_for(engine, tenant.key, Token::access, id));
  if (const auto expiry = call.query("signature_expiration")) text += ":" + *expiry;
  const std::string encoded = base64_encode(store::Hash::of(text).bytes());
  return is_same_token(call.query("signature").value_or(""), "v1_" + encoded.substr(0, encoded.find('=')));
}

std::string signed_among(engine::Engine& engine, const RoutedCall& call, const Tenant& tenant,
                         const std::vector<engine::SandboxPtr>& sandboxes) {
  for (const engine::SandboxPtr& sandbox : sandboxes) {
    if (sandbox->settings().lease && is_signed_for(engine, call, sandbox->record().id, tenant))
      return sandbox->record().id;
  }
  return "";
}

std::string signed_here(engine::Engine& engine, const RoutedCall& call) {
  for (const store::KeyRecord& key : engine.keys().all()) {
    const Tenant tenant(key);
    if (std::string id = signed_among(engine, call, tenant, engine.list(tenant.owner)); !id.empty())
      return id;
  }
  return "";
}

std::pair<Lent, Tenant> find_signer(engine::Engine& engine, const RoutedCall& call,
                                    const std::optional<Target>& target) {
  if (target) {
    auto found = find_lent(engine, target->sandbox);
    if (is_signed_for(engine, call, target->sandbox, found.second)) return found;
  }
  if (const std::string id = target ? "" : signed_here(engine, call); !id.empty())
    return find_lent(engine, id);
  fail(Errc::unauthenticated, "invalid signature");
}

}  // namespace

std::optional<Target> Target::of(const http::Head& request, std::string_view domain) {
  const std::string host = normal_host(split_port(request.get("host")).first).value_or("");
  const auto [label, rest] = cut(host, '.');
  const auto [digits, id] = cut(label, '-');
  if (const auto port = parse_number<std::uint16_t>(digits);
      port && !id.empty() && rest == split_port(domain).first)
    return Target{.sandbox = std::string(id), .port = *port, .is_in_host = true};
  if (request.count("e2b-sandbox-id") == 0) return std::nullopt;
  return Target{.sandbox = request.get("e2b-sandbox-id"),
                .port = parse_number<std::uint16_t>(request.get("e2b-sandbox-port")).value_or(kEnvdPort)};
}

bool would_admit(engine::Engine& engine, http::Exchange& exchange, const Target& target,
                 const sandbox::Settings& settings) {
  if (!settings.lease) return false;
  const Loan loan = Loan::parse(settings.lease->note);
  const store::KeyRecord* key = engine.keys().named(loan.key);
  if (key == nullptr || key->is_revoked()) return false;
  const Tenant tenant(*key);
  if (has_token(engine, exchange.head(), target, tenant)) return true;
  if (target.port != kEnvdPort) return takes_visitors(loan, target);
  const http::Request request(exchange.head());
  return is_signed_for(engine, {.exchange = exchange, .request = request}, target.sandbox, tenant);
}

Task<std::string> signed_sandbox(engine::Engine& engine, const RoutedCall& call, Turnstile& turns) {
  std::string id = signed_here(engine, call);
  if (!id.empty()) co_return id;
  const auto turn = co_await turns.enter();
  for (const store::KeyRecord& key : engine.keys().all()) {
    if (!id.empty()) break;
    const Tenant tenant(key);
    const engine::Absent absent = co_await engine.roaming().absent(tenant.owner, engine::Name::Kind::sandbox);
    id = signed_among(engine, call, tenant, absent.sandboxes);
  }
  co_return id;
}

Task<> serve_port(const Site& site, Callers& callers, http::Exchange& exchange, Target target) {
  const auto [lent, tenant] = find_lent(site.engine, target.sandbox);
  const bool is_visitor = !has_token(site.engine, exchange.head(), target, tenant);
  if (is_visitor && !takes_visitors(lent.loan, target)) {
    fail(Errc::permission_denied, "this port needs the sandbox's traffic access token, in the header {}",
         kTrafficHeader);
  }
  // Visitors have an allowance of their own, so that they cannot lock the key's holder out.
  const auto place = callers.admit(tenant.key, exchange, is_visitor);
  co_await reach(site, lent);
  http::Head request = as_forwarded(exchange.head(), site, target, lent.loan.host_mask);
  std::unique_ptr<Stream> server;
  try {
    server = co_await lent.sandbox->dial(target.port);
  } catch (const Error&) {
    throw Unreachable("The sandbox is running but port is not open", target.sandbox);
  }
  const std::exception_ptr failure = co_await attempt(http::forward(exchange, std::move(request), *server));
  if (failure) throw Unreachable("The sandbox's server gave no valid answer", target.sandbox);
}

std::pair<Lent, Tenant> authenticate_inside(engine::Engine& engine, const RoutedCall& call,
                                            const std::optional<Target>& target) {
  if (call.query("signature") && call.request.path[0] == "files") {
    auto found = find_signer(engine, call, target);
    const auto expiry = call.query("signature_expiration");
    if (expiry && parse_number<std::uint64_t>(*expiry).value_or(0) < to_epoch_ms(wall_now()) / 1000)
      fail(Errc::unauthenticated, "signature is already expired");
    return found;
  }
  if (!target) fail(Errc::invalid_argument, "the request names no sandbox, by its Host or by E2b-Sandbox-Id");
  auto found = find_lent(engine, target->sandbox);
  const std::string right = token_for(engine, found.second.key, Token::access, target->sandbox);
  if (!is_same_token(call.exchange.head().get(kAccessHeader), right))
    fail(Errc::unauthenticated, "the sandbox's access token is missing or wrong");
  return found;
}

}  // namespace cubby::api::e2b
