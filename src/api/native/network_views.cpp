#include "api/native/network_views.hpp"

#include <algorithm>
#include <array>

#include "api/json_output.hpp"

namespace cubby::api {
namespace {

using gateway::Rule;

Json rules_of(const std::vector<Rule>& rules, std::optional<Rule::Kind> kind = std::nullopt) {
  Json texts = Json::array();
  for (const Rule& rule : rules) {
    if (rule.kind() == kind.value_or(rule.kind())) texts.push_back(rule.text());
  }
  return texts;
}

Json network_json(const sandbox::NetworkSettings& network) {
  Json presets = Json::object();
  for (const auto& [name, preset] : network.presets) presets[name] = {{"allow", rules_of(preset.rules)}};
  return {{"allow", rules_of(network.rules, Rule::Kind::world)},
          {"allow_private", rules_of(network.rules, Rule::Kind::internal)},
          {"routes", rules_of(network.rules, Rule::Kind::route)},
          {"secrets", network.secrets},
          {"presets", presets}};
}

Json share_json(const store::ShareRecord& share, const std::string& url) {
  return {{"port", share.port},
          {"url", url},
          {"public", share.is_public()},
          {"expires", share.expiry ? Json(format_time(*share.expiry)) : Json()}};
}

}  // namespace

std::string network_view(const sandbox::NetworkSettings& network) {
  return line(network_json(network));
}

std::string record_view(const gateway::Record& record) {
  constexpr std::array kVerdicts{"allowed", "denied", "failed"};
  return line({{"time", format_time(WallTime(Millis(record.time_ms)))},
               {"host", record.destination.host},
               {"port", port_or_null(record.destination.port)},
               {"verdict", kVerdicts.at(static_cast<std::size_t>(record.verdict))},
               {"rule", text_or_null(record.rule)},
               {"reason", text_or_null(record.reason)},
               {"bytes_sent", record.traffic.sent},
               {"bytes_received", record.traffic.received},
               {"count", record.count},
               {"open", record.is_open}});
}

std::string secret_view(const store::SecretRecord& secret) {
  return line({{"name", secret.name}, {"hosts", secret.hosts}, {"updated", format_time(secret.updated)}});
}

std::string share_view(const engine::Shared& shared) {
  return line(share_json(shared.share, shared.url));
}

std::string key_view(const store::KeyRecord& key, const std::string& token) {
  Json view{{"name", key.name},
            {"admin", key.is_admin},
            {"max_sandboxes", or_null(key.max_sandboxes)},
            {"max_memory", or_null(key.max_memory)},
            {"allow", key.ceiling},
            {"created", format_time(key.created)}};
  if (!token.empty()) view["key"] = token;
  return line(view);
}

std::string service_view(const engine::Sandbox& sandbox, const sandbox::Service& service, bool answers) {
  const sandbox::Services::Status* found = sandbox.services().status(service.name);
  const sandbox::Services::Status status = found != nullptr ? *found : sandbox::Services::Status();
  const char* state = status.problem.empty() ? "starting" : "restarting";
  if (status.is_running()) state = service.port == 0 || answers ? "ready" : "starting";
  if (service.every.count() != 0) state = status.is_running() ? "running" : "scheduled";
  if (!sandbox.is_running()) state = "stopped";
  if (sandbox.is_frozen() || sandbox.is_hibernated() || sandbox.record().files.is_asleep) state = "asleep";
  return line({{"name", service.name},
               {"state", state},
               {"every_ms", service.every.count() == 0 ? Json() : Json(service.every.count())},
               {"keep_awake", service.keeps_awake},
               {"port", port_or_null(service.port)},
               {"command", service.command.argv},
               {"directory", service.command.directory},
               {"user", service.command.user},
               {"job", status.job ? Json(status.job->record().id) : Json()},
               {"restarts", status.restarts},
               {"problem", text_or_null(status.problem)}});
}

void put_network(Json& view, const engine::Engine& engine, const engine::Sandbox& sandbox) {
  view["network"] = network_json(sandbox.settings().network);
  Json& services = view["services"] = Json::array();
  for (const sandbox::Service& service : sandbox.settings().services) services.push_back(service.name);
  Json& shares = view["shares"] = Json::array();
  for (const store::ShareRecord& share : engine.ingress().shares_of(sandbox.record().id)) {
    shares.push_back(share_json(share, engine.ingress().url_of(share, "")));
  }
}

void put_denials(Json& view, const std::vector<store::Denial>& denials) {
  Json targets = Json::array();
  Json details = Json::array();
  Json failures = Json::array();
  for (const store::Denial& denial : denials) {
    if (denial.was_allowed) {
      failures.push_back({{"target", denial.target}, {"reason", denial.reason}});
      continue;
    }
    targets.push_back(denial.target);
    details.push_back(
        {{"target", denial.target}, {"reason", denial.reason}, {"remedy", text_or_null(denial.remedy)}});
  }
  view["denied"] = std::move(targets);
  view["denials"] = std::move(details);
  view["unreachable"] = std::move(failures);
}

}  // namespace cubby::api
