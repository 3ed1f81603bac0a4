// Templates that exist, their tags, and snapshots, which are templates too.
#include <algorithm>

#include "api/e2b/loan.hpp"
#include "base/random.hpp"
#include "engine/template_making.hpp"

namespace cubby::api::e2b {
namespace {

using engine::Template;
using engine::TemplateName;

std::vector<Template> tags_of(const Call& call, const std::string& reference) {
  std::vector<Template> all =
      call.engine.templates().list(call.tenant.owner, TemplateName::parse(reference).name);
  if (all.empty()) fail(Errc::not_found, "there is no template {}", in_quotes(reference));
  return all;
}

Json template_view(const Call& call, const Template& one) {
  const isolation::Limits limits = one.mould.settings.limits.over(call.engine.default_limits());
  const std::string created = format_time(one.record.created);
  return {{"templateID", one.id()},
          {"buildID", one.record.build},
          {"aliases", {one.record.name}},
          {"names", {one.record.name}},
          {"cpuCount", cpu_count(limits)},
          {"memoryMB", limits.memory.value_or(0) >> 20U},
          {"diskSizeMB", limits.disk.value_or(0) >> 20U},
          {"public", false},
          {"createdAt", created},
          {"updatedAt", created},
          {"createdBy", nullptr},
          {"lastSpawnedAt", nullptr},
          {"spawnCount", 0},
          {"buildCount", 1},
          {"envdVersion", kEnvdVersion},
          {"buildStatus", "ready"}};
}

Task<> list_templates(Call& call) {
  std::map<std::string, Template> newest;
  for (Template& one : call.engine.templates().list(call.tenant.owner)) {
    if (!one.record.source.empty()) continue;
    if (Template& kept = newest[one.record.name]; kept.record.created < one.record.created)
      kept = std::move(one);
  }
  Json views = Json::array();
  for (const auto& [name, one] : newest) views.push_back(template_view(call, one));
  return call.reply(200, line(views));
}

Task<> get_alias(Call& call) {
  const std::string& alias = call.parameters.at("alias");
  if (!call.engine.templates().exists(call.tenant.owner, alias))
    fail(Errc::not_found, "there is no template {}", in_quotes(alias));
  return call.reply(
      200, line({{"templateID", Template::id_of(call.tenant.owner, std::string(cut(alias, ':').first))},
                 {"public", false}}));
}

Task<> remove_template(Call& call) {
  const std::string& reference = call.parameters.at("template");
  std::vector<Template> all = tags_of(call, reference);
  if (const std::string tag = TemplateName::parse(reference).tag; !tag.empty())
    std::erase_if(all, [&](const Template& one) { return one.record.tag != tag; });
  if (all.empty()) fail(Errc::not_found, "there is no template {}", in_quotes(reference));
  co_await call.engine.templates().remove(std::move(all));
  co_await call.reply_done();
}

Task<> publish(Call& call) {
  JsonInput json = co_await call.read_json();
  const std::string name = tags_of(call, call.parameters.at("template"))[0].record.name;
  if (json.flag("public"))
    fail(Errc::unsupported, "in Cubby a template is only its key's, and cannot be published");
  const std::string view = line({{"names", {name}}});
  co_await call.reply(200, view);
}

Task<> list_tags(Call& call) {
  Json views = Json::array();
  for (const Template& one : tags_of(call, call.parameters.at("template")))
    views.push_back({{"tag", one.record.tag},
                     {"buildID", one.record.build},
                     {"createdAt", format_time(one.record.created)}});
  return call.reply(200, line(views));
}

Task<> assign_tags(Call& call) {
  JsonInput json = co_await call.read_json();
  const std::string target = json.require("target").string();
  const auto found = call.engine.templates().find(call.tenant.owner, TemplateName::parse(target));
  if (!found) fail(Errc::not_found, "there is no template {}", in_quotes(target));
  const std::vector<std::string> tags = read_tags(json);
  const build::Order order = call.order(/*has_reader=*/false);
  co_await call.engine.templates().put(order, *found, tags);
  const std::string view = line({{"tags", tags}, {"buildID", found->record.build}});
  co_await call.reply(201, view);
}

Task<> remove_tags(Call& call) {
  JsonInput json = co_await call.read_json();
  const std::vector<std::string> tags = read_tags(json);
  std::vector<Template> all = tags_of(call, json.require("name").string());
  std::erase_if(all, [&](const Template& one) { return std::ranges::count(tags, one.record.tag) == 0; });
  co_await call.engine.templates().remove(std::move(all));
  co_await call.reply_done();
}

std::string snapshot_view(const std::string& name, const std::string& tag) {
  const std::string id = fmt::format("{}:{}", name, tag);
  return line({{"snapshotID", id}, {"names", {id}}});
}

Task<> create_snapshot(Call& call) {
  JsonInput json = co_await call.read_json();
  const Lent lent = find_lent(call.engine, call.sandbox()->record().id).first;
  const TemplateName name = own_name(json.text("name", "snapshot-" + random_id()));
  const std::string tag = name.tag.empty() ? engine::kDefaultTag : name.tag;
  Template made{.record = {.name = name.name, .start = lent.loan.start, .ready = lent.loan.ready}};
  co_await engine::snapshot_as_template(call.engine, lent.sandbox, std::move(made), tag, read_memory(json));
  co_await call.reply(201, snapshot_view(name.name, tag));
}

Task<> list_snapshots(Call& call) {
  const std::string given = call.query("name").value_or("");
  const TemplateName name = given.empty() ? TemplateName() : TemplateName::parse(given);
  std::vector<std::pair<std::string, std::string>> all;
  for (const Template& one : call.engine.templates().list(call.tenant.owner, name.name)) {
    const store::TemplateRecord& record = one.record;
    if (record.source.empty() || record.source != call.query("sandboxID").value_or(record.source) ||
        (!name.tag.empty() && name.tag != record.tag)) {
      continue;
    }
    all.emplace_back(fmt::format("{:015}-{}-{}", to_epoch_ms(record.created), record.build, record.tag),
                     snapshot_view(record.name, record.tag));
  }
  return reply_with_page(call, std::move(all), /*descends=*/true);
}

}  // namespace

TemplateName own_name(const std::string& text) {
  TemplateName name = TemplateName::parse(text);
  if (name.name == engine::kBaseTemplate)
    fail(Errc::invalid_argument, "the name base is taken; e2b.base in config.yaml chooses its image");
  return name;
}

std::vector<std::string> read_tags(JsonInput& json) {
  constexpr std::size_t kMaxTags = 100;
  std::vector<std::string> tags = json.strings("tags");
  if (tags.size() > kMaxTags) fail(Errc::too_large, "a request can have {} tags", kMaxTags);
  for (std::string& tag : tags) TemplateName::check_tag(tag = to_lower(tag));
  return tags;
}

std::vector<Route> template_routes() {
  return {{"GET", "/templates", list_templates},
          {"GET", "/v2/templates", list_templates},
          {"GET", "/templates/aliases/{alias}", get_alias},
          {"POST", "/templates/tags", assign_tags},
          {"DELETE", "/templates/tags", remove_tags},
          {"GET", "/templates/{template}/tags", list_tags},
          {"DELETE", "/templates/{template}", remove_template},
          {"PATCH", "/templates/{template}", publish},
          {"PATCH", "/v2/templates/{template}", publish},
          {"POST", "/sandboxes/{sandbox}/snapshots", create_snapshot},
          {"GET", "/snapshots", list_snapshots}};
}

}  // namespace cubby::api::e2b
