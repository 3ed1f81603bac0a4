#include "api/native/environment_views.hpp"

#include "blueprint/inference.hpp"

namespace cubby::api {
namespace {

Json problems_view(const std::set<blueprint::Problem>& problems) {
  Json views = Json::array();
  for (const auto& [place, message] : problems)
    views.push_back({{"line", place.line}, {"column", place.column}, {"message", message}});
  return views;
}

Json image_or_null(const std::string& image, bool has_none) {
  if (has_none) return nullptr;
  return image.empty() ? "host" : image;
}

Json mode_of(const mock::Options& options) {
  return options.is_stateful ? "stateful" : "static";
}

Json service_view(const blueprint::Service& service) {
  Json view{{"name", service.name},
            {"image", image_or_null(service.image, service.mock || service.build)},
            {"mock", service.mock ? mode_of(service.mock->options) : Json()},
            {"port", port_or_null(service.port)},
            {"expose", service.is_exposed},
            {"depends_on", Json::array()},
            {"inferred", service.inferred},
            {"build", nullptr},
            {"copy", text_or_null(service.copy)},
            {"deps", service.wants_dependencies},
            {"user", text_or_null(service.user)},
            {"allow", service.allow},
            {"isolation", service.isolation ? Json(to_string(*service.isolation)) : Json()}};
  for (const auto& dependency : service.depends_on) view["depends_on"].push_back(dependency.first);
  if (const auto& build = service.build) {
    view["build"] = {{"context", build->context},
                     {"dockerfile", text_or_null(build->dockerfile)},
                     {"target", text_or_null(build->target)},
                     {"args", build->arguments}};
  }
  return view;
}

const char* state_of(const engine::Member& member) {
  if (member.mock) return "running";
  if (!member.sandbox) return "not_started";
  if (!member.sandbox->is_running() || member.sandbox->is_frozen()) return member.sandbox->state();
  const sandbox::Services::Status* status = member.sandbox->services().status(member.plan.name);
  if (status != nullptr && !status->is_running() && !status->problem.empty()) return "restarting";
  return member.is_prepared ? "running" : "starting";
}

}  // namespace

Json reading_view(const build::Library& library, const std::string& owner, blueprint::Reading reading) {
  Json view{{"valid", reading.is_complete() && reading.errors.empty()},
            {"wanted_variables", reading.wanted_variables},
            {"wanted_paths", reading.wanted_paths},
            {"errors", Json::array()},
            {"warnings", Json::array()},
            {"name", nullptr},
            {"services", Json::array()}};
  if (!reading.is_complete()) return view;
  view["errors"] = problems_view(reading.errors);
  view["warnings"] = problems_view(reading.warnings);
  if (!reading.errors.empty()) return view;
  view["name"] = reading.blueprint.name;
  for (blueprint::Service& service : reading.blueprint.services) {
    const build::ImagePtr image = service.image.empty() ? nullptr : library.find(owner, service.image);
    if (image) blueprint::infer_from_image(service, image->use.config);
    if (!image && service.port == 0 && (service.build || !service.image.empty()))
      service.inferred.emplace_back("its port is to come from its image's EXPOSE, once that is here");
    view["services"].push_back(service_view(service));
  }
  return view;
}

std::string problems_text(const std::string& file, const std::set<blueprint::Problem>& problems) {
  std::vector<std::string> lines;
  lines.reserve(problems.size());
  for (const auto& [place, message] : problems)
    lines.push_back(fmt::format("{}:{}:{}: {}", printable(file), place.line, place.column, message));
  return join(lines, "\n");
}

Json environment_view(const engine::Environment& environment) {
  Json services = Json::array();
  for (const engine::Member& member : environment.members) {
    const engine::ServicePlan& plan = member.plan;
    const auto* status = member.sandbox ? member.sandbox->services().status(plan.name) : nullptr;
    services.push_back({{"name", plan.name},
                        {"state", state_of(member)},
                        {"sandbox", member.sandbox ? Json(member.sandbox->record().name) : Json()},
                        {"image", image_or_null(plan.image, plan.is_mock())},
                        {"mock", plan.is_mock() ? mode_of(plan.options) : Json()},
                        {"hosts", plan.hosts},
                        {"port", port_or_null(plan.port)},
                        {"expose", plan.is_exposed},
                        {"depends_on", plan.depends_on},
                        {"inferred", plan.inferred},
                        {"init_cached", plan.is_from_cache},
                        {"restarts", status != nullptr ? status->restarts : 0}});
  }
  const std::optional<WallTime> expiry = environment.expiry();
  return {{"name", environment.record.name},
          {"id", environment.record.id},
          {"state", environment.state()},
          {"blueprint", environment.plan.blueprint},
          {"forked_from", text_or_null(environment.plan.parent)},
          {"created", format_time(environment.record.created)},
          {"expires", expiry ? Json(format_time(*expiry)) : Json()},
          {"services", std::move(services)}};
}

Json environment_checkpoint_view(const engine::Environment& environment,
                                 const engine::EnvironmentCheckpoint& checkpoint) {
  Json parts = Json::object();
  for (const auto& [service, id] : checkpoint.parts) parts[service] = id;
  return {{"id", checkpoint.id},
          {"parent", text_or_null(checkpoint.parent)},
          {"kind", to_string(checkpoint.kind)},
          {"label", text_or_null(checkpoint.label)},
          {"created", format_time(WallTime(Millis(checkpoint.created_ms)))},
          {"memory", checkpoint.has_memory},
          {"current", checkpoint.id == environment.plan.head},
          {"services", std::move(parts)}};
}

Json findings_view(const std::vector<engine::Finding>& findings) {
  Json views = Json::array();
  for (const engine::Finding& finding : findings) {
    views.push_back({{"service", finding.service},
                     {"cause", finding.cause},
                     {"message", finding.message},
                     {"evidence", finding.evidence},
                     {"fix", finding.fix}});
  }
  return views;
}

}  // namespace cubby::api
