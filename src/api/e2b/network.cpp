#include "api/e2b/network.hpp"

#include <algorithm>

namespace cubby::api::e2b {
namespace {

using gateway::Rule;
using Header = sandbox::HeaderRule::Header;

// Stored, as the names of presets.
constexpr const char* kOfKey = "key";
constexpr const char* kOfAllowOut = "allow-out";
constexpr const char* kEverything = "0.0.0.0/0";
constexpr std::string_view kSecretStart = "${e2b.secrets.";

void refuse_if_given(JsonInput& network, const char* member) {
  if (const auto value = network.find(member); value && !value->raw().empty())
    fail(Errc::unsupported, "Cubby has no network.{}", member);
}

std::vector<std::string> parts_of(std::string_view value) {
  if (value.find("${e2b.identity.") != std::string_view::npos)
    fail(Errc::unsupported, "Cubby has no identity tokens");
  std::vector<std::string> parts;
  for (std::size_t at = value.find(kSecretStart); at != std::string_view::npos;
       at = value.find(kSecretStart)) {
    const std::size_t end = value.find('}', at);
    if (end == std::string_view::npos) break;
    parts.emplace_back(value.substr(0, at));
    parts.push_back(to_lower(value.substr(0, end).substr(at + kSecretStart.size())));
    value.remove_prefix(end + 1);
  }
  parts.emplace_back(value);
  return parts;
}

std::vector<Header> read_headers(const JsonInput& rules) {
  std::vector<Header> headers;
  for (JsonInput& rule : rules.elements()) {
    auto transform = rule.find("transform");
    if (!transform) continue;
    for (const auto& [name, value] : transform->strings_by_name("headers"))
      headers.push_back({.name = name, .parts = parts_of(value)});
  }
  return headers;
}

Rule allowed_by(const std::string& text) {
  const std::string hosts = text == kEverything ? "*" : text;
  return Rule::parse(split_port(hosts).second ? hosts : hosts + ":*", Rule::Kind::world);
}

// Gives it what the loan asks for, as far as the key's policy goes.
void grant(const Tenant& tenant, const Loan& loan, sandbox::NetworkSettings& network) {
  std::vector<Cidr> denied;
  denied.reserve(loan.deny_out.size());
  for (const std::string& text : loan.deny_out)
    denied.push_back(in_context("denyOut", [&] { return Cidr::parse(text); }));
  const auto is_everything = [](const Cidr& cidr) { return cidr.text() == kEverything; };
  for (const char* preset : {kOfKey, kOfAllowOut}) network.presets.erase(preset);
  if (loan.has_internet && std::ranges::none_of(denied, is_everything))
    network.presets.merge(network_of_key(tenant, denied).presets);
  for (const std::string& text : loan.allow_out) {
    for (Rule& part : tenant.rights().narrow(allowed_by(text)))
      network.presets[kOfAllowOut].rules.push_back(std::move(part));
  }
}

}  // namespace

sandbox::NetworkSettings network_of_key(const Tenant& tenant, std::vector<Cidr> except) {
  sandbox::NetworkSettings network;
  if (std::vector<Rule> rules = tenant.rights().open_rules(); !rules.empty())
    network.presets[kOfKey] = {.rules = std::move(rules), .except = std::move(except)};
  return network;
}

sandbox::NetworkSettings read_egress(const Call& call, JsonInput& network, bool has_internet, Loan& loan) {
  constexpr std::size_t kMaxEntries = 256;
  for (const char* member : {"dnsServers", "egressProxy"}) refuse_if_given(network, member);
  loan.has_internet = has_internet;
  loan.allow_out = network.strings("allowOut");
  loan.deny_out = network.strings("denyOut");
  const auto rules = network.find("rules");
  if (std::max({loan.allow_out.size(), loan.deny_out.size(), rules ? rules->raw().size() : 0}) > kMaxEntries)
    fail(Errc::too_large, "allowOut, denyOut and rules can each have {} entries", kMaxEntries);

  for (const std::string& text : loan.allow_out) {
    const Rule rule = allowed_by(text);
    if (call.tenant.rights().narrow(rule).empty()) call.tenant.rights().check_rule(rule);
  }
  sandbox::NetworkSettings settings;
  grant(call.tenant, loan, settings);
  if (!rules) return settings;
  for (const auto& [hosts, list] : rules->members()) {
    settings.header_rules.push_back(sandbox::seal_headers(call.engine.keyring(), call.tenant.owner,
                                                          Rule::parse_for_secret(hosts), read_headers(list)));
  }
  return settings;
}

Task<> hold_to_policy(engine::Engine& engine, Tenant tenant) {
  const std::function<void(sandbox::Settings&)> edit = [&](sandbox::Settings& settings) {
    if (settings.lease) grant(tenant, Loan::parse(settings.lease->note), settings.network);
  };
  for (const engine::SandboxPtr& sandbox : engine.list(tenant.owner, /*even_unfinished=*/true)) {
    if (!sandbox->settings().lease) continue;
    const std::exception_ptr failure = co_await attempt(sandbox->change_network(edit));
    if (failure && engine.has(*sandbox)) std::rethrow_exception(failure);
  }
}

void read_ingress(JsonInput& network, Loan& loan) {
  refuse_if_given(network, "httpsPorts");
  loan.is_public = !network.find("allowPublicTraffic") || network.flag("allowPublicTraffic");
  loan.host_mask = network.text("maskRequestHost");
  if (loan.host_mask.size() > 300 || printable(loan.host_mask) != loan.host_mask)
    fail(Errc::invalid_argument, "maskRequestHost must be a host, perhaps with a port or ${{PORT}}");
}

Json network_view(const Call& call, const Lent& lent) {
  const Loan& loan = lent.loan;
  Json view{{"allowPublicTraffic", loan.is_public}, {"allowOut", loan.allow_out}, {"denyOut", loan.deny_out}};
  if (!loan.host_mask.empty()) view["maskRequestHost"] = loan.host_mask;
  for (const sandbox::HeaderRule& rule : lent.sandbox->settings().network.header_rules) {
    Json headers = Json::object();
    for (const auto& [name, parts] : sandbox::open_headers(call.engine.keyring(), call.tenant.owner, rule)) {
      std::string value;
      for (std::size_t at = 0; at < parts.size(); ++at)
        value += at % 2 == 0 ? parts[at] : fmt::format("{}{}}}", kSecretStart, parts[at]);
      headers[name] = value;
    }
    const std::string hosts = rule.hosts.text();
    view["rules"][hosts.ends_with(":443") ? std::string(split_port(hosts).first) : hosts][0]["transform"]
        ["headers"] = headers;
  }
  return view;
}

}  // namespace cubby::api::e2b
