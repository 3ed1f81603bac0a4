#include "fleet/summary.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "engine/environments/environments.hpp"

namespace cubby::fleet {
namespace {

constexpr std::size_t kMaxUsers = 16;

SandboxPtr sandbox_called(engine::Engine& engine, const Name& name) {
  try {
    SandboxPtr found = engine.find(name.owner, name.name);
    return found->record().name == name.name ? found : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

engine::EnvironmentPtr environment_called(engine::Engine& engine, const Name& name) {
  const engine::EnvironmentPtr found = engine.environments().find(name.owner, name.name);
  return found && found->record.name == name.name ? found : nullptr;
}

Summary::Sandbox summarize(const engine::Engine& engine, const engine::Sandbox& sandbox) {
  const store::SandboxRecord& record = sandbox.record();
  return {.id = record.id,
          .name = record.name,
          .created_ms = to_epoch_ms(record.created),
          .settings = sandbox::to_stored(sandbox.settings()),
          .checkpoint = sandbox.recorder().head().id,
          .state = sandbox.state(),
          .running_jobs = sandbox.journal().running(),
          .memory = record.files.memory,
          .is_shared = !engine.ingress().shares_of(record.id).empty()};
}

void add_once(std::vector<Name>& names, const Name& name) {
  if (const auto place = std::ranges::lower_bound(names, name); place == names.end() || *place != name)
    names.insert(place, name);
}

}  // namespace

Summary Summary::of(const bucket::Version& version) {
  auto summary = wire::decode<Summary>(version.head.details);
  if (summary.name.kind > Kind::space)
    fail(Errc::version_mismatch, "the bucket has something from a newer Cubby; upgrade Cubby");
  return summary;
}

bool Summary::is_vacant() const {
  return name.kind == Kind::space && users.empty() && (documents.empty() || !documents[0].tree);
}

const char* Summary::state() const {
  if (sandboxes.empty()) return is_active ? "in use" : "idle";
  const auto is_at_rest = [](const Sandbox& one) {
    return one.state == "stopped" || one.state == "hibernated";
  };
  if (is_active && !std::ranges::all_of(sandboxes, is_at_rest)) return "running";
  return std::ranges::count(sandboxes, "hibernated", &Sandbox::state) > 0 ? "hibernated" : "stopped";
}

std::string prefix_of(Kind kind, const std::string& owner) {
  return fmt::format("{}{}/{}/", bucket::kHeads, to_string(kind), bucket::escaped(owner));
}

std::string key_of(const Name& name) {
  constexpr std::size_t kMaxPart = 200;
  const std::string part = bucket::escaped(name.name);
  return prefix_of(name.kind, name.owner) +
         (part.empty() || part.size() > kMaxPart ? "__" + store::Hash::of(name.name).hex() : part);
}

Name name_of(const engine::Sandbox& sandbox) {
  const store::SandboxRecord& record = sandbox.record();
  return {.kind = sandbox.settings().is_member() ? Kind::environment : Kind::sandbox,
          .owner = record.owner,
          .name = std::string(cut(record.name, '/').first)};
}

std::string id_of(engine::Engine& engine, const Name& name) {
  if (name.kind == Kind::sandbox) {
    const SandboxPtr sandbox = sandbox_called(engine, name);
    return sandbox ? sandbox->record().id : "";
  }
  if (name.kind == Kind::environment) {
    const engine::EnvironmentPtr environment = environment_called(engine, name);
    return environment ? environment->record.id : "";
  }
  for (const auto& [id, volume] : engine.volumes().all()) {
    if (name.kind == Kind::volume && volume.owner == name.owner && volume.name == name.name) return id;
  }
  return "";
}

std::vector<SandboxPtr> sandboxes_of(engine::Engine& engine, const Name& name) {
  std::vector<SandboxPtr> found;
  if (name.kind == Kind::sandbox) found.push_back(sandbox_called(engine, name));
  if (const auto environment = name.kind == Kind::environment ? environment_called(engine, name) : nullptr) {
    for (const engine::Member& member : environment->members) found.push_back(member.sandbox);
  }
  std::erase(found, nullptr);
  return found;
}

std::vector<Name> needs_of(const engine::Sandbox& sandbox) {
  const std::string& owner = sandbox.record().owner;
  std::vector<Name> needs;
  for (const sandbox::VolumeUse& volume : sandbox.settings().volumes)
    needs.push_back({.kind = Kind::volume, .owner = owner, .name = volume.name});
  if (const std::string& space = sandbox.settings().space; !space.empty())
    needs.push_back({.kind = Kind::space, .owner = owner, .name = space});
  return needs;
}

std::vector<SandboxPtr> users_of(engine::Engine& engine, const Name& need) {
  if (need.kind < Kind::volume) return {};
  std::vector<SandboxPtr> users = engine.list(need.owner, /*even_unfinished=*/true);
  std::erase_if(users,
                [&](const SandboxPtr& sandbox) { return std::ranges::count(needs_of(*sandbox), need) == 0; });
  return users;
}

bool travels(const engine::Sandbox& sandbox) {
  return !sandbox.settings().throwaway && sandbox.settings().pool.empty();
}

bool wakes_by_itself(const engine::Sandbox& sandbox) {
  const auto is_timed = [](const sandbox::Service& service) { return service.every.count() > 0; };
  return sandbox.settings().is_serving && std::ranges::any_of(sandbox.settings().services, is_timed);
}

Summary summarize(engine::Engine& engine, const Name& name) {
  Summary summary{.name = name, .id = id_of(engine, name)};
  for (const SandboxPtr& sandbox : sandboxes_of(engine, name)) {
    summary.sandboxes.push_back(summarize(engine, *sandbox));
    summary.created_ms = summary.sandboxes.back().created_ms;
    summary.is_active = summary.is_active || sandbox->is_running();
    for (const Name& need : needs_of(*sandbox)) add_once(summary.needs, need);
  }
  for (const SandboxPtr& user : users_of(engine, name)) {
    summary.is_active = summary.is_active || user->is_running();
    if (name.kind == Kind::space && travels(*user) && summary.users.size() < kMaxUsers)
      add_once(summary.users, name_of(*user));
  }
  for (const Name& space : name.kind == Kind::space ? std::vector{name} : summary.needs) {
    if (space.kind == Kind::space)
      summary.documents.push_back(
          {.space = space.name, .tree = engine.spaces().tree({space.owner, space.name}).hash()});
  }
  if (summary.id.empty()) return summary;
  if (name.kind == Kind::volume)
    summary.created_ms = to_epoch_ms(engine.volumes().with_id(summary.id)->created);
  if (name.kind == Kind::environment) {
    store::EnvironmentRecord record = engine::Environments::encode(*environment_called(engine, name));
    summary.created_ms = to_epoch_ms(record.created);
    summary.plan = std::move(record.plan);
  }
  return summary;
}

std::vector<std::string> ids_of(const Summary& summary) {
  std::set<std::string> ids{summary.id};
  for (const Summary::Sandbox& sandbox : summary.sandboxes) ids.insert(sandbox.id);
  if (!summary.plan.empty()) {
    const engine::EnvironmentPtr environment = engine::Environments::decode({.plan = summary.plan});
    for (const engine::Member& member : environment->members) ids.insert(member.plan.mock_id);
  }
  ids.erase("");
  return {ids.begin(), ids.end()};
}

}  // namespace cubby::fleet
