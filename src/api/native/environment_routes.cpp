#include "api/native/api.hpp"
#include "api/native/environment_views.hpp"
#include "api/native/history_views.hpp"
#include "api/native/network_views.hpp"
#include "api/native/requests.hpp"
#include "engine/environments/diagnosis.hpp"

namespace cubby::api {
namespace {

using engine::EnvironmentCheckpoint;
using engine::EnvironmentPtr;

constexpr const char* kLines = "application/x-ndjson";
constexpr auto kFollowGap = std::chrono::milliseconds(200);

EnvironmentPtr environment_of(const Call& call) {
  return call.engine.environments().get(call.owner, call.parameters.at("environment"));
}

std::string list_view(const std::vector<EnvironmentPtr>& environments) {
  Json views = Json::array();
  for (const EnvironmentPtr& environment : environments) views.push_back(environment_view(*environment));
  return line(views);
}

Task<> list(Call& call) {
  Json views = Json::array();
  for (const EnvironmentPtr& environment : co_await call.engine.environments().list_everywhere(call.owner)) {
    Json& services = views.emplace_back(environment_view(*environment))["services"];
    for (std::size_t at = 0; at < services.size(); ++at) {
      const engine::SandboxPtr& sandbox = environment->members[at].sandbox;
      const auto standing = sandbox ? call.engine.roaming().standing(*sandbox) : std::nullopt;
      if (standing && standing->is_away) services[at]["state"] = standing->state;
    }
  }
  warn_of_gaps(call);
  co_await call.reply(200, line(views));
}

Task<> get(Call& call) {
  co_await call.reply(200, line(environment_view(*environment_of(call))));
}

Task<> remove(Call& call) {
  co_await call.engine.environments().remove(environment_of(call));
  co_await call.reply_done();
}

Task<> get_logs(Call& call) {
  const EnvironmentPtr environment = environment_of(call);
  const bool follows = call.query_flag("follow");
  const std::uint64_t tail = call.query_number("tail", kMaxSize, kMaxSize);
  std::vector<std::string> services;
  const std::string named = call.query("services").value_or("");
  for (const std::string_view name : split(named, ',')) {
    if (!name.empty()) services.emplace_back(name);
  }
  engine::LogReader reader(call.engine.context(), environment, services, follows);
  for (bool is_first = true;; is_first = false) {
    const std::vector<engine::LogLine> lines = co_await reader.next();
    std::string text;
    for (const engine::LogLine& one :
         std::span(lines).last(is_first ? std::min<std::size_t>(tail, lines.size()) : lines.size())) {
      Json view{{"time", format_time(one.time)}, {"service", one.service}};
      put_bytes(view, "text", one.text);
      text += line(view);
    }
    if (is_first) call.exchange.begin(200, kLines);
    const bool is_wanted = co_await call.exchange.write(std::move(text));
    if (follows) co_await environment->changed.wait_until(Clock::now() + kFollowGap);
    if (!follows || !is_wanted || call.exchange.is_abandoned() || !environment->interruption.empty()) break;
  }
  co_await call.exchange.finish();
}

Task<> diagnose(Call& call) {
  const std::vector<engine::Finding> findings = co_await engine::diagnose(environment_of(call));
  co_await call.reply(200, line(findings_view(findings)));
}

Task<> share(Call& call) {
  JsonInput json = co_await call.read_json();
  const bool is_public = json.flag("public");
  const std::optional<Millis> ttl = read_duration(json, "ttl_ms");
  json.expect_no_more();
  const auto urls = co_await call.engine.environments().share(environment_of(call), is_public, ttl);
  Json views = Json::array();
  for (const auto& [service, shared] : urls) {
    views.push_back({{"service", service}});
    views.back().update(Json::parse(share_view(shared)));
  }
  co_await call.reply(201, line(views));
}

Task<> unshare(Call& call) {
  co_await call.engine.environments().unshare(environment_of(call));
  co_await call.reply_done();
}

Task<> list_checkpoints(Call& call) {
  const EnvironmentPtr environment = environment_of(call);
  const std::vector<EnvironmentCheckpoint> history =
      co_await engine::history_of(call.engine.environments(), environment);
  Json views = Json::array();
  for (const EnvironmentCheckpoint& checkpoint : history)
    views.push_back(environment_checkpoint_view(*environment, checkpoint));
  co_await call.reply(200, line(views));
}

Task<> make_checkpoint(Call& call) {
  JsonInput json = co_await call.read_json();
  const std::string label = read_label(json);
  const bool with_memory = json.flag("memory");
  const bool syncs = json.flag("sync");
  json.expect_no_more();
  const EnvironmentPtr environment = environment_of(call);
  if (syncs) check_can_sync(call);
  const EnvironmentCheckpoint checkpoint =
      co_await engine::make_checkpoint(call.engine.environments(), environment, label, with_memory);
  const engine::Name name{
      .kind = engine::Name::Kind::environment, .owner = call.owner, .name = environment->record.name};
  if (syncs) co_await sync_checkpoint(call, name, checkpoint.id);
  co_await call.reply(201, line(environment_checkpoint_view(*environment, checkpoint)));
}

Task<> restore(Call& call) {
  JsonInput json = co_await call.read_json();
  const std::string reference = json.require("checkpoint").string();
  json.expect_no_more();
  const EnvironmentPtr environment = environment_of(call);
  const engine::Restored restored =
      co_await engine::restore(call.engine.environments(), environment, reference);
  call.warn(join(restored.warnings, "; "));
  const Json view{{"from", environment_checkpoint_view(*environment, restored.left)},
                  {"to", environment_checkpoint_view(*environment, restored.target)}};
  co_await call.reply(200, line(view));
}

Task<> fork(Call& call) {
  JsonInput json = co_await call.read_json();
  engine::ForkRequest request{.names = read_fork_names(json),
                              .with_memory = json.flag("memory"),
                              .ttl = read_duration(json, "ttl_ms")};
  if (const auto given = json.find("checkpoint")) request.reference = given->string();
  json.expect_no_more();
  const build::Order order = call.engine.order(call.owner, /*has_reader=*/false);
  const auto watch = call.exchange.on_hang_up([&] { order.feed->cancel(); });
  const std::vector<EnvironmentPtr> forks = co_await engine::fork_environment(
      call.engine.environments(), order, environment_of(call), std::move(request));
  co_await call.reply(201, list_view(forks));
}

Task<> get_diff(Call& call) {
  engine::EnvironmentDiff request{.from = call.query("from").value_or(engine::kFirstLabel),
                                  .to = call.query("to")};
  request.format = [](const std::string& service, snapshot::Change change, const std::string& path) {
    Json view{{"service", service}};
    view.update(Json::parse(change_view(change, path)));
    return line(view);
  };
  co_await engine::write_diff(call.engine.environments(), environment_of(call), std::move(request),
                              call.download(kLines));
  co_await call.end_download(kLines);
}

}  // namespace

std::vector<Route> environment_routes() {
  return {{"GET", "/v1/environments", list},
          {"GET", "/v1/environments/{environment}", get},
          {"DELETE", "/v1/environments/{environment}", remove},
          {"GET", "/v1/environments/{environment}/logs", get_logs, {"services", "tail", "follow"}},
          {"GET", "/v1/environments/{environment}/diagnosis", diagnose},
          {"POST", "/v1/environments/{environment}/shares", share},
          {"DELETE", "/v1/environments/{environment}/shares", unshare},
          {"GET", "/v1/environments/{environment}/checkpoints", list_checkpoints},
          {"POST", "/v1/environments/{environment}/checkpoints", make_checkpoint},
          {"POST", "/v1/environments/{environment}/restore", restore},
          {"POST", "/v1/environments/{environment}/fork", fork},
          {"GET", "/v1/environments/{environment}/diff", get_diff, {"from", "to"}}};
}

}  // namespace cubby::api
