#include "fleet/contents.hpp"

#include "base/random.hpp"
#include "base/text.hpp"
#include "engine/environments/environments.hpp"
#include "engine/transfer.hpp"
#include "wire/codec.hpp"

namespace cubby::fleet {

using store::Checkpoint;
using store::Hash;

bool Contents::read_sandbox(store::Catalog& catalog, const std::string& id) {
  const std::optional<store::SandboxRecord> record = catalog.sandbox(id);
  if (!record) return false;
  sandboxes.push_back({.record = *record,
                       .history = catalog.checkpoints().history(id),
                       .journal = catalog.jobs(id, 0, kMaxSize),
                       .shares = catalog.access().shares(id),
                       .gate = catalog.access().gate_memory(id)});
  return true;
}

bool Contents::read_environment(store::Catalog& catalog, const std::string& id) {
  environment = catalog.environments().find(id);
  if (!environment) return false;
  environment_history = catalog.environments().history(id);
  const engine::EnvironmentPtr decoded = engine::Environments::decode(*environment);
  for (const engine::Member& member : decoded->members) {
    for (const auto& [key, text] : catalog.environments().mock_changes(id, member.plan.name))
      mock_changes.push_back(
          {.service = member.plan.name, .key = key, .is_removed = !text, .text = text ? *text : ""});
  }
  return true;
}

void Contents::enroll(store::Catalog& catalog) const {
  for (const Sandbox& sandbox : sandboxes) {
    const std::string& id = sandbox.record.id;
    // Some may be left from when it was last here, and of those, some may never have reached the bucket.
    if (!catalog.checkpoints().own(id).empty()) catalog.checkpoints().remove_orphans();
    catalog.add_sandbox(sandbox.record, {}, sandbox.journal, /*durable=*/true);
    for (const Checkpoint& checkpoint : sandbox.history) catalog.checkpoints().adopt(checkpoint);
    catalog.access().set_shares(id, sandbox.shares);
    if (!sandbox.gate.empty()) catalog.access().set_gate_memory(id, sandbox.gate);
  }
  if (!environment) return;
  catalog.environments().put(*environment, environment_history);
  for (const MockChange& change : mock_changes) {
    const auto text = change.is_removed ? nullptr : std::make_shared<const std::string>(change.text);
    catalog.environments().add_mock_changes(environment->id, change.service, {{change.key, text}});
  }
}

std::vector<std::pair<Hash, Hash>> Contents::trees() const {
  std::vector<std::pair<Hash, Hash>> found;
  for (const Sandbox& sandbox : sandboxes) {
    std::array<Hash, 5> last;
    for (const Checkpoint& checkpoint : sandbox.history) {
      const std::array<Hash, 5> own = checkpoint.trees();
      for (std::size_t role = 0; role < own.size(); ++role) {
        if (!own.at(role) || own.at(role) == last.at(role)) continue;
        found.emplace_back(std::exchange(last.at(role), own.at(role)), own.at(role));
      }
    }
    found.emplace_back(Hash(), sandbox.record.files.memory);
  }
  if (environment) found.insert(found.end(), {{{}, environment->documents}, {{}, environment->mocks}});
  for (const store::EnvironmentCheckpoint& checkpoint : environment_history)
    found.emplace_back(Hash(), checkpoint.mocks);
  std::erase_if(found, [](const auto& pair) { return !pair.second; });
  return found;
}

Hash Contents::latest() const {
  std::string all = environment ? environment->mocks.hex() : "";
  for (const Sandbox& sandbox : sandboxes) all += sandbox.history.empty() ? "" : sandbox.history.back().id;
  for (const MockChange& change : mock_changes) all += wire::encode(change);
  return Hash::of(all);
}

void Contents::unshare() {
  for (Sandbox& sandbox : sandboxes) sandbox.shares.clear();
  if (!environment) return;
  const engine::EnvironmentPtr copy = engine::Environments::decode(*environment);
  for (engine::Member& member : copy->members) member.plan.shares.clear();
  environment = engine::Environments::encode(*copy);
}

void Contents::set_apart(const std::string& name) {
  unshare();
  std::map<std::string, std::string> renamed;
  const std::string environment_id = environment ? random_id() : "";
  for (Sandbox& sandbox : sandboxes) {
    store::SandboxRecord& record = sandbox.record;
    sandbox::Settings settings = sandbox::from_stored(record.settings);
    settings.labels = {{"fork_of", record.name}};
    settings.ttl.reset();
    settings.lease.reset();
    settings.is_paused = settings.is_serving = false;
    settings.space.clear();
    settings.volumes.clear();
    settings.network.peers.environment = environment_id;
    record.settings = sandbox::to_stored(settings);
    record.name = environment ? fmt::format("{}/{}", name, cut(record.name, '/').second) : name;
    record.files = {};
    sandbox.first_id = std::exchange(record.id, random_id());

    for (Checkpoint& checkpoint : sandbox.history) {
      renamed[checkpoint.id] = random_id();
      checkpoint.sandbox = record.id;
    }
    engine::rename_checkpoints(renamed, sandbox.history, sandbox.journal, record.head);
  }
  if (!environment) return;
  const engine::EnvironmentPtr copy = engine::Environments::decode(*environment);
  copy->plan.parent = std::exchange(copy->record.name, name);
  copy->record.id = environment_id;
  copy->plan.ttl_ms = 0;
  for (engine::Member& member : copy->members) {
    if (member.plan.is_mock()) member.plan.mock_id = random_id();
  }
  environment = engine::Environments::encode(*copy);
  for (store::EnvironmentCheckpoint& checkpoint : environment_history) {
    for (store::EnvironmentCheckpoint::Part& part : checkpoint.parts) {
      if (renamed.contains(part.checkpoint)) part.checkpoint = renamed[part.checkpoint];
    }
  }
}

}  // namespace cubby::fleet
