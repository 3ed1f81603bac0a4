// The tools for environments. A project sees only those that it has made.
#include "api/mcp/project_blueprint.hpp"
#include "api/native/environment_views.hpp"
#include "base/rollback.hpp"
#include "engine/environments/diagnosis.hpp"
#include "engine/replay/replay.hpp"

namespace cubby::api::mcp {
namespace {

using engine::EnvironmentCheckpoint;
using engine::EnvironmentPtr;

constexpr std::size_t kMaxText = 48_KiB;
// A mock is no sandbox, so the limit on those does not bound these.
constexpr std::size_t kMaxOfProject = 20;

Result as_result(const Json& view) {
  return {.text = line(view)};
}

std::vector<EnvironmentPtr> visible_among(const Caller& caller, std::vector<EnvironmentPtr> all) {
  std::erase_if(all, [&](const EnvironmentPtr& one) {
    return caller.project && one->plan.project != caller.project->id;
  });
  return all;
}

std::vector<EnvironmentPtr> visible_to(const Caller& caller) {
  return visible_among(caller, caller.engine.environments().list(caller.owner));
}

EnvironmentPtr environment_of(Use& use) {
  const std::string given = use.arguments.require("environment").string();
  for (const EnvironmentPtr& one : visible_to(use.caller)) {
    if (one->record.name == given || one->record.name == use.full_name(given)) return one;
  }
  fail(Errc::not_found, "there is no environment {}; `env_list` shows those that there are",
       in_quotes(given));
}

std::size_t sandboxes_in(const engine::Environment& environment) {
  return static_cast<std::size_t>(std::ranges::count_if(
      environment.members, [](const engine::Member& member) { return member.sandbox != nullptr; }));
}

// One that has failed is replaced, so it leaves its room.
std::string name_for_new(Use& use, const std::string& given, std::size_t sandboxes) {
  std::string name = use.full_name(given);
  std::size_t others = 0;
  for (const EnvironmentPtr& one : visible_to(use.caller)) {
    others += one->record.name == name ? 0 : 1;
    if (one->record.name == name) sandboxes -= std::min(sandboxes, sandboxes_in(*one));
  }
  if (use.caller.project && others >= kMaxOfProject)
    fail(Errc::no_space, "a project can have {} environments; `env_rm` one first", kMaxOfProject);
  use.check_room(sandboxes);
  return name;
}

std::optional<Millis> ttl_of(Use& use) {
  const auto seconds = use.arguments.count("ttl_seconds", std::uint64_t{365} * 86400);
  return seconds ? std::optional<Millis>(std::chrono::seconds(*seconds)) : std::nullopt;
}

// For whatever may start its services. It may have been made under other flags of `cubby mcp`.
Task<EnvironmentPtr> environment_to_run(Use& use) {
  const EnvironmentPtr environment = environment_of(use);
  for (const engine::Member& member : environment->members) {
    if (member.sandbox) co_await use.hold_to_flags(member.sandbox);
  }
  co_return environment;
}

Task<Result> validate(Use& use) {
  ProjectBlueprint source = co_await read_project_blueprint(use);
  if (!source.reading.errors.empty())
    throw Error(Errc::invalid_argument, problems_text(source.file, source.reading.errors));
  co_return as_result(reading_view(use.caller.engine.library(), use.caller.owner, std::move(source.reading)));
}

Task<Result> create(Use& use) {
  Caller& caller = use.caller;
  const ProjectBlueprint source = co_await read_project_blueprint(use);
  if (!source.reading.errors.empty())
    throw Error(Errc::invalid_argument, problems_text(source.file, source.reading.errors));
  if (!source.reading.warnings.empty())
    use.notes.push_back(problems_text(source.file, source.reading.warnings));
  const std::vector<blueprint::Service>& services = source.reading.blueprint.services;
  engine::NewEnvironment request{.blueprint = source.reading.blueprint,
                                 .ttl = ttl_of(use),
                                 .project = caller.project ? caller.project->id : "",
                                 .may_pull = false};
  const build::Order order = caller.engine.order(caller.owner, /*has_reader=*/false);
  const auto tied = tie(caller, order);
  for (const blueprint::Service& service : services) {
    if (service.mock) continue;
    engine::Materials materials = co_await bring_materials(use, order, source, service);
    request.materials[service.name] = std::move(materials);
  }
  if (const auto& recording = source.sandbox->settings().recording)
    request.recording =
        std::make_shared<const sandbox::Recording>(sandbox::Recording{.seed = recording->seed});
  request.name =
      name_for_new(use, use.arguments.text("name", request.blueprint.name), request.materials.size());
  const EnvironmentPtr made =
      co_await engine::create_environment(caller.engine.environments(), order, std::move(request));
  co_return as_result(environment_view(*made));
}

Task<Result> list(Use& use) {
  std::string text;
  const std::vector<EnvironmentPtr> all =
      co_await use.caller.engine.environments().list_everywhere(use.caller.owner);
  for (const EnvironmentPtr& one : visible_among(use.caller, all))
    text +=
        fmt::format("{}: {}, from the blueprint {}\n", one->record.name, one->state(), one->plan.blueprint);
  co_return Result{.text = text.empty() ? "There is no environment yet. `env_create` makes one." : text};
}

Task<Result> inspect(Use& use) {
  co_return as_result(environment_view(*environment_of(use)));
}

Task<Result> remove(Use& use) {
  const EnvironmentPtr environment = environment_of(use);
  co_await use.caller.engine.environments().remove(environment);
  co_return Result{.text = fmt::format("Removed {}.", environment->record.name)};
}

Task<Result> exec(Use& use) {
  const EnvironmentPtr environment = environment_of(use);
  const engine::Member& member = environment->get(use.arguments.require("service").string());
  if (!member.sandbox)
    fail(Errc::conflict, "{} {}, so it runs no command", member.plan.name,
         member.mock ? "is a mock" : "has not been started");
  nlohmann::json arguments = use.arguments.raw();
  arguments["sandbox"] = member.sandbox->record().name;
  use.arguments = JsonInput::parse(arguments.dump());
  co_return co_await job_tools().at("run")(use);
}

Task<Result> logs(Use& use) {
  const std::uint64_t limit = use.arguments.count("limit", 2000).value_or(100);
  engine::LogReader reader(use.caller.engine.context(), environment_of(use),
                           use.arguments.strings("services"), /*follows=*/false);
  const std::vector<engine::LogLine> lines = co_await reader.next();
  std::string text;
  for (const engine::LogLine& one : std::span(lines).last(std::min<std::size_t>(limit, lines.size())))
    text +=
        fmt::format("{} {} | {}\n", format_time(one.time), one.service, printable(one.text.substr(0, 2000)));
  if (text.size() > kMaxText)
    text = "[earlier lines are left out]" + text.substr(text.find('\n', text.size() - kMaxText));
  co_return Result{.text = text.empty() ? "Nothing has been logged." : text};
}

Task<Result> diagnose(Use& use) {
  const EnvironmentPtr environment = co_await environment_to_run(use);
  const std::vector<engine::Finding> findings = co_await engine::diagnose(environment);
  co_return findings.empty() ? Result{.text = "No problem was found."} : as_result(findings_view(findings));
}

Task<Result> share(Use& use) {
  const Millis ttl = std::chrono::seconds(use.arguments.count("ttl_seconds", 86400).value_or(3600));
  const EnvironmentPtr environment = co_await environment_to_run(use);
  const auto urls = co_await use.caller.engine.environments().share(environment, /*is_public=*/false, ttl);
  std::string text;
  for (const auto& [service, shared] : urls) text += fmt::format("{}: {}\n", service, shared.url);
  co_return Result{.text = fmt::format("{}They work for {}.", text, format_duration(ttl))};
}

std::string describe(const EnvironmentCheckpoint& checkpoint) {
  return fmt::format("{}{} {}", checkpoint.id, checkpoint.label.empty() ? "" : " (" + checkpoint.label + ")",
                     to_string(checkpoint.kind));
}

Task<Result> checkpoint(Use& use) {
  const std::string label = use.arguments.text("label");
  if (!label.empty()) sandbox::check_label(label);
  const EnvironmentPtr environment = environment_of(use);
  for (const engine::Member& member : environment->members) {
    if (const engine::SandboxPtr sandbox = member.sandbox) co_await sandbox->check_allowance();
  }
  const EnvironmentCheckpoint made = co_await engine::make_checkpoint(
      use.caller.engine.environments(), environment, label, /*with_memory=*/false);
  co_return Result{.text = "Saved " + describe(made)};
}

Task<Result> history(Use& use) {
  const EnvironmentPtr environment = environment_of(use);
  const std::vector<EnvironmentCheckpoint> all =
      co_await engine::history_of(use.caller.engine.environments(), environment);
  std::string text;
  for (const EnvironmentCheckpoint& one : std::span(all).last(std::min<std::size_t>(all.size(), 200)))
    text += describe(one) + (one.id == environment->plan.head ? " <- now\n" : "\n");
  co_return Result{.text = text};
}

Task<bool> append_within(std::string& text, std::string part) {
  text += part;
  co_return text.size() <= kMaxText;
}

Task<Result> diff(Use& use) {
  engine::EnvironmentDiff request{.from = use.arguments.text("from", engine::kFirstLabel)};
  if (const auto to = use.arguments.find("to")) request.to = to->string();
  request.format = [](const std::string& service, snapshot::Change change, const std::string& path) {
    return fmt::format("{}: {} {}\n", service, to_string(change), printable(path));
  };
  std::string text;
  const Download keep = [&](std::string part) { return append_within(text, std::move(part)); };
  const std::exception_ptr failure = co_await attempt(
      engine::write_diff(use.caller.engine.environments(), environment_of(use), request, keep));
  if (text.size() > kMaxText)
    co_return Result{.text = text.substr(0, text.rfind('\n', kMaxText)).substr(0, kMaxText) +
                             "\n[more is left out]"};
  if (failure) std::rethrow_exception(failure);
  co_return Result{.text = text.empty() ? "Nothing differs." : text};
}

Task<Result> restore(Use& use) {
  const std::string reference = use.arguments.require("checkpoint").string();
  const EnvironmentPtr environment = co_await environment_to_run(use);
  const engine::Restored restored =
      co_await engine::restore(use.caller.engine.environments(), environment, reference);
  use.notes.insert(use.notes.end(), restored.warnings.begin(), restored.warnings.end());
  co_return Result{.text = fmt::format(
                       "Every service and mock is as at {}\n`env_restore` with {} returns to what they were.",
                       describe(restored.target), restored.left.id)};
}

Task<Result> fork(Use& use) {
  const EnvironmentPtr parent = co_await environment_to_run(use);
  engine::ForkRequest request{
      .names = {name_for_new(use, use.arguments.require("name").string(), sandboxes_in(*parent))},
      .ttl = ttl_of(use)};
  if (const auto reference = use.arguments.find("checkpoint")) request.reference = reference->string();
  const build::Order order = use.caller.engine.order(use.caller.owner, /*has_reader=*/false);
  const auto tied = tie(use.caller, order);
  const std::vector<EnvironmentPtr> forks =
      co_await engine::fork_environment(use.caller.engine.environments(), order, parent, std::move(request));
  co_return as_result(environment_view(*forks.at(0)));
}

Task<Result> replay(Use& use) {
  const engine::ReplayRequest request = replay_request(use);
  const EnvironmentPtr environment = co_await environment_to_run(use);
  use.check_room(sandboxes_in(*environment));
  const build::Order order = use.caller.engine.order(use.caller.owner, /*has_reader=*/false);
  const auto tied = tie(use.caller, order);
  const engine::ReplayReport report =
      co_await engine::replay_environment(use.caller.engine, order, environment, request);
  co_return replay_result(report);
}

}  // namespace

Tools environment_tools() {
  return {{"env_validate", validate}, {"env_create", create},
          {"env_list", list},         {"env_inspect", inspect},
          {"env_rm", remove},         {"env_exec", exec},
          {"env_logs", logs},         {"env_diagnose", diagnose},
          {"env_share", share},       {"env_checkpoint", checkpoint},
          {"env_history", history},   {"env_diff", diff},
          {"env_restore", restore},   {"env_fork", fork},
          {"env_replay", replay}};
}

}  // namespace cubby::api::mcp
