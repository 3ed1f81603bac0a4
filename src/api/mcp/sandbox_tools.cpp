// Which sandboxes a caller has, and the tools that make, list, share and destroy them.
#include <algorithm>

#include "api/mcp/tools.hpp"
#include "async/pause.hpp"
#include "engine/access.hpp"

namespace cubby::api::mcp {
namespace {

using namespace std::chrono_literals;
using engine::SandboxPtr;

// Stored, as labels.
constexpr const char* kProject = "mcp.project";
constexpr const char* kSettings = "mcp.settings";
constexpr const char* kRules = "mcp.rules";

constexpr const char* kDefaultOfKey = "mcp";
// A project's limits are each sandbox's, so this bounds their sum.
constexpr std::size_t kMaxOfProject = 20;

std::string label_of(const engine::Sandbox& sandbox, const char* name) {
  const auto found = sandbox.settings().labels.find(name);
  return found == sandbox.settings().labels.end() ? "" : found->second;
}

std::string default_name(const Caller& caller) {
  return caller.project ? caller.project->sandbox : kDefaultOfKey;
}

std::vector<SandboxPtr> visible_among(const Caller& caller, std::vector<SandboxPtr> all) {
  std::erase_if(all, [&](const SandboxPtr& sandbox) {
    if (!caller.project) return sandbox->settings().throwaway;
    const std::string id = label_of(*sandbox, kProject);
    const bool is_lent =
        id.empty() && caller.project->is_named && sandbox->record().name == caller.project->sandbox;
    return id != caller.project->id && !is_lent;
  });
  return all;
}

std::vector<SandboxPtr> visible_to(const Caller& caller, bool even_unfinished = false) {
  return visible_among(caller, caller.engine.list(caller.owner, even_unfinished));
}

std::string full_name(const Caller& caller, const std::string& given) {
  std::string first = default_name(caller);
  if (given.empty() || given == first) return first;
  return !caller.project || given.starts_with(first + "-") ? given : fmt::format("{}-{}", first, given);
}

// Null if there is none. One that is being made is waited for.
Task<SandboxPtr> look_for(const Caller& caller, std::string given) {
  for (;; co_await pause_until(Clock::now() + 5ms)) {
    const std::vector<SandboxPtr> all = visible_to(caller, /*even_unfinished=*/true);
    const auto found = std::ranges::find_if(all, [&](const SandboxPtr& sandbox) {
      return sandbox->record().name == given || sandbox->record().name == full_name(caller, given);
    });
    if (found == all.end()) co_return nullptr;
    if (caller.engine.with_id((*found)->record().id)) co_return *found;
  }
}

[[noreturn]] void no_such_sandbox(const std::string& name) {
  fail(Errc::not_found, "there is no sandbox {}; `list` shows those that there are", in_quotes(name));
}

// Over HTTP it may reach all that the key may allow. An image that is not here is not pulled, since its name
// could carry anything to any registry.
Task<> make(Use& use, std::string name, std::string image) {
  Caller& caller = use.caller;
  if (caller.project) {
    if (caller.done.contains("create")) no_such_sandbox(name);
    throw Need("create", name, use.labels());
  }
  engine::NewSandbox request{.owner = caller.owner, .name = std::move(name)};
  request.settings.network.rules = caller.engine.keys().rights_of(caller.owner).open_rules();
  if (!image.empty() && image != "host") request.image = caller.engine.library().get(caller.owner, image);
  co_await caller.engine.create(std::move(request));
}

void check_settings(const Project& project, const engine::Sandbox& sandbox) {
  if (label_of(sandbox, kProject).empty() || label_of(sandbox, kSettings) == project.settings) return;
  fail(Errc::conflict,
       "sandbox {0} was made with another image, mounts or limits than `cubby mcp` has now. Ask the user to "
       "put those flags back, or to save its work with `cubby apply {0}` and then run `cubby rm {0}`",
       sandbox.record().name);
}

sandbox::NetworkSettings common_part(sandbox::NetworkSettings own, const sandbox::NetworkSettings& ceiling) {
  std::erase_if(own.rules, [&](const gateway::Rule& rule) { return !ceiling.covers(rule); });
  std::erase_if(own.secrets,
                [&](const std::string& name) { return std::ranges::count(ceiling.secrets, name) == 0; });
  std::erase_if(own.presets, [&](const auto& preset) { return !ceiling.presets.contains(preset.first); });
  return own;
}

// The flags are the ceiling, also for the sandboxes that an earlier server made with others.
Task<> hold_to_rules(const Caller& caller, const Project& project) {
  const std::function<void(sandbox::Settings&)> mark = [&](sandbox::Settings& settings) {
    settings.labels[kRules] = project.rules;
  };
  for (const SandboxPtr& sandbox : visible_to(caller)) {
    if (label_of(*sandbox, kProject).empty() || label_of(*sandbox, kRules) == project.rules) continue;
    if (!project.network) throw Need("network", sandbox->record().name);
    // A service has asked for only some of the rules, and must not gain the rest.
    const sandbox::NetworkSettings network = sandbox->settings().is_member()
                                                 ? common_part(sandbox->settings().network, *project.network)
                                                 : *project.network;
    co_await engine::replace_network(caller.engine, sandbox, network, mark);
  }
}

const char* footing_of(const engine::Sandbox& sandbox) {
  if (sandbox.settings().tier() == isolation::Kind::isolate) return "an isolate, which has no shell";
  if (sandbox.capabilities().is_emulated) return "on an emulated machine";
  return sandbox.capabilities().has_own_kernel ? "on a kernel of its own" : "on the host's kernel";
}

std::string describe(const Caller& caller, const engine::Sandbox& sandbox) {
  const sandbox::Settings& settings = sandbox.settings();
  std::vector<std::string> hosts;
  for (const gateway::Rule& rule : settings.network.all_rules()) hosts.push_back(rule.text());
  for (const std::string& secret : settings.network.secrets)
    hosts.push_back("the hosts of the secret $" + secret);
  const auto standing = caller.engine.roaming().standing(sandbox);
  std::string text =
      fmt::format("{}{}: {}, {}, image {}, directory {}, may reach {}\n", sandbox.record().name,
                  sandbox.record().name == default_name(caller) ? " (default)" : "",
                  standing && standing->is_away ? standing->state : sandbox.state(), footing_of(sandbox),
                  settings.image ? settings.image->name : "host", settings.directory,
                  hosts.empty() ? "no host" : join(hosts, ", ").substr(0, 2000));
  for (const store::JobRecord& job : sandbox.journal().running_jobs())
    text +=
        fmt::format("  job {} is running: {}\n", job.id, printable(shell_join(job.command).substr(0, 200)));
  return text;
}

Task<Result> create(Use& use) {
  const std::string given = use.arguments.require("name").string();
  SandboxPtr made = co_await look_for(use.caller, given);
  if (made && !use.caller.done.contains("create"))
    fail(Errc::already_exists, "there is already a sandbox {}; use it, or `destroy` it", made->record().name);
  if (!made) co_await make(use, use.new_name(given), use.arguments.text("image"));
  made = co_await look_for(use.caller, given);
  if (!made) no_such_sandbox(given);
  co_return Result{.text = "Made " + describe(use.caller, *made)};
}

Task<Result> list(Use& use) {
  std::string text;
  const std::vector<SandboxPtr> all = co_await use.caller.engine.list_everywhere(use.caller.owner);
  for (const SandboxPtr& sandbox : visible_among(use.caller, all)) text += describe(use.caller, *sandbox);
  co_return Result{.text = text.empty() ? "There is no sandbox yet. The first `run` makes one." : text};
}

Task<Result> destroy(Use& use) {
  const std::string given = use.arguments.require("sandbox").string();
  const SandboxPtr sandbox = co_await look_for(use.caller, given);
  if (!sandbox || given.empty()) no_such_sandbox(given);
  if (use.caller.project && label_of(*sandbox, kProject).empty())
    fail(Errc::permission_denied, "the user made {}, so only they can remove it", sandbox->record().name);
  co_await use.caller.engine.remove(sandbox);
  co_return Result{.text = fmt::format("Destroyed {}.", sandbox->record().name)};
}

Task<Result> share(Use& use) {
  const std::uint16_t port = parse_port(std::to_string(use.arguments.require("port").integer(kMaxSize)));
  const Millis ttl = std::chrono::seconds(use.arguments.count("ttl_seconds", 86400).value_or(3600));
  const SandboxPtr sandbox = co_await use.sandbox();
  const engine::Shared shared =
      co_await engine::share(use.caller.engine, sandbox, port, /*is_public=*/false, ttl);
  const bool answers = co_await sandbox->answers(port);
  co_return Result{
      .text = fmt::format(
          "{}\nIt works for {}.{}", shared.url, format_duration(ttl),
          answers ? ""
                  : " Nothing listens on that port yet; start a server with `run` and background: true.")};
}

Task<Result> apply(Use& use) {
  const SandboxPtr sandbox = co_await use.sandbox();
  if (!use.caller.done.contains("apply")) throw Need("apply", sandbox->record().name);
  co_return Result{.text = use.caller.done.at("apply")};
}

}  // namespace

void Caller::cancel() {
  is_cancelled = true;
  if (on_cancel) on_cancel();
}

std::map<std::string, std::string> Use::labels(const engine::Sandbox* parent) const {
  if (!caller.project) return {};
  // A fork of the user's own sandbox has that one's rules, until a tool next gives it the project's.
  return {{kProject, caller.project->id},
          {kSettings, caller.project->settings},
          {kRules, parent != nullptr ? label_of(*parent, kRules) : caller.project->rules}};
}

std::string Use::full_name(const std::string& given) const {
  return mcp::full_name(caller, given);
}

void Use::check_room(std::size_t count) const {
  if (caller.project && visible_to(caller, /*even_unfinished=*/true).size() + count > kMaxOfProject)
    fail(Errc::no_space,
         "a project can have {} sandboxes, counting its environments' services; `destroy` one first",
         kMaxOfProject);
}

std::string Use::new_name(const std::string& given) const {
  check_room(1);
  std::string name = full_name(given);
  if (name == given || given.empty()) sandbox::check_name(name);
  in_context("with the project's prefix", [&] { sandbox::check_name(name); });
  if (std::ranges::count(caller.engine.list(caller.owner, /*even_unfinished=*/true), name,
                         [](const SandboxPtr& other) { return other->record().name; }) > 0) {
    fail(Errc::already_exists, "the name {} is taken", name);
  }
  return name;
}

Task<SandboxPtr> Use::sandbox() {
  const std::string given = arguments.text("sandbox");
  SandboxPtr found = co_await look_for(caller, given);
  if (!found && full_name(given) == default_name(caller)) {
    co_await make(*this, new_name(given), "");
    found = co_await look_for(caller, given);
  }
  if (!found) no_such_sandbox(given);
  co_await hold_to_flags(found);
  co_return found;
}

Task<> Use::hold_to_flags(SandboxPtr sandbox) const {
  if (!caller.project) co_return;
  co_await hold_to_rules(caller, *caller.project);
  check_settings(*caller.project, *sandbox);
}

Task<SandboxPtr> Use::synced_sandbox() {
  const SandboxPtr found = co_await sandbox();
  if (!caller.project || !caller.project->has_folder || caller.done.contains("create") ||
      found->settings().is_member())
    co_return found;
  if (!caller.done.contains("sync")) throw Need("sync", found->record().name);
  if (!caller.done.at("sync").empty()) notes.push_back(caller.done.at("sync"));
  co_return found;
}

std::string Use::apply_line(const engine::Sandbox& sandbox) const {
  return caller.project && caller.project->has_folder && !sandbox.settings().is_member()
             ? "cubby apply " + sandbox.record().name
             : "";
}

std::string Use::apply_hint(const engine::Sandbox& sandbox) const {
  if (!caller.project || apply_line(sandbox).empty()) return "";
  return fmt::format("\n[{}`{}` brings the sandbox's changes to the user's folder]",
                     caller.project->may_apply ? "The `apply` tool or " : "", apply_line(sandbox));
}

Tools sandbox_tools() {
  return {{"create", create}, {"list", list}, {"destroy", destroy}, {"share", share}, {"apply", apply}};
}

}  // namespace cubby::api::mcp
