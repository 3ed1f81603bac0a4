// Taking up sandboxes that have a past: those that the last daemon left, and those that come from another
// home.
#include <set>

#include "base/fs.hpp"
#include "base/log.hpp"
#include "base/rollback.hpp"
#include "base/walk.hpp"
#include "engine/engine.hpp"
#include "engine/environments/environments.hpp"
#include "engine/tier_floor.hpp"

namespace cubby::engine {

using namespace std::chrono_literals;

namespace {

store::Checkpoint head_of(store::Catalog& catalog, const store::SandboxRecord& record) {
  const auto head = catalog.checkpoints().find(record.head);
  if (!head) fail(Errc::damaged, "the catalog lacks the last checkpoint of sandbox {}", record.name);
  return *head;
}

void serve_shares(gateway::Ingress& ingress) {
  try {
    if (ingress.has_shares()) ingress.listen();
  } catch (const Error& error) {
    log::failure("serving shared ports", error);  // the next `share` tries again
  }
}

}  // namespace

// If its tier is too weak here, its files move to a stronger one, and its processes cannot.
SandboxPtr Engine::revive(store::SandboxRecord record, bool& is_too_weak) {
  sandbox::Settings settings = sandbox::from_stored(record.settings);
  const isolation::Kind enough = at_least(context_.tiers, settings.tier(), isolation_.least);
  is_too_weak = enough != settings.tier();
  settings.isolation = enough;
  return std::make_shared<Sandbox>(context_, std::move(record), std::move(settings));
}

Task<> Engine::put_in_service(SandboxPtr sandbox) {
  publish(sandbox);
  if (sandbox->settings().throwaway) discard_when_done(sandbox);
  if (const auto end = expiry(*sandbox); end && *end <= wall_now()) discard(sandbox);
  if (keys_.is_revoked(sandbox->record().owner)) {
    co_await sandbox->stop();
  } else if (!sandbox->settings().throwaway) {
    sandbox->bring_back(0ms);
  }
}

Task<> Engine::recover() {
  std::vector<SandboxPtr> sandboxes;
  std::map<std::string, store::Checkpoint> heads;
  for (const store::KeyRecord& key : catalog_.access().keys()) keys_.put(key);
  for (store::SecretRecord& secret : catalog_.access().secrets()) keyring_.put(std::move(secret));
  library_.load();
  templates_.load();
  spaces_.load();
  volumes_.load();
  catalog_.environments().drop_stray_changes();
  std::vector<store::EnvironmentRecord> environments = catalog_.environments().all();
  std::set<std::string> too_weak;
  for (store::SandboxRecord& record : catalog_.sandboxes()) {
    heads[record.id] = head_of(catalog_, record);
    // The last daemon may have died while it was revoking a key.
    if (keys_.is_revoked(record.owner)) catalog_.access().set_shares(record.id, {});
    ingress_.set_shares(record.id, catalog_.access().shares(record.id));
    bool is_too_weak = false;
    sandboxes.push_back(revive(std::move(record), is_too_weak));
    if (is_too_weak) too_weak.insert(sandboxes.back()->record().id);
  }
  auto survivors = context_.tiers.take_survivors();
  if (survivors.empty()) host_image_.remove_old_generations();
  vault_.open(/*has_survivors=*/!survivors.empty());
  pools_.load();
  for (const SandboxPtr& sandbox : sandboxes) {
    const auto found = survivors.find(sandbox->record().files.directory);
    if (found == survivors.end() || !too_weak.contains(sandbox->record().id)) continue;
    co_await found->second->destroy();
    survivors.erase(found);
  }

  // Only now, or a crash could leave a machine that is weaker than its sandbox says.
  for (const SandboxPtr& sandbox : sandboxes) {
    if (too_weak.contains(sandbox->record().id))
      catalog_.set_settings(sandbox->record().id, sandbox::to_stored(sandbox->settings()));
  }

  std::map<int, std::set<std::string>> known;
  TaskGroup recoveries;
  for (const SandboxPtr& sandbox : sandboxes) {
    const store::SandboxRecord& record = sandbox->record();
    known[directory_.get()].insert(record.files.directory);
    known[output_logs_.get()].insert(record.id);
    entries_[{record.owner, record.name}] = {.sandbox = sandbox};
    // One that outlived a restore has files that are no longer the sandbox's.
    recoveries.spawn("recovering a sandbox",
                     sandbox->recover(std::move(survivors[record.files.directory]), heads[record.id]));
  }
  co_await recoveries.join();

  for (const auto& [id, machine] : survivors) {
    if (machine) co_await machine->destroy();
  }
  for (const int dir : {directory_.get(), output_logs_.get()}) {
    for (const std::string& id : list_dir(dir)) {
      if (!known[dir].contains(id))
        cleaners_.post("clearing a directory", [dir, id] { remove_tree(dir, id); });
    }
  }
  for (const SandboxPtr& sandbox : sandboxes) {
    if (!sandbox->settings().pool.empty()) {
      discard(sandbox);
      continue;
    }
    co_await put_in_service(sandbox);
  }
  environments_->recover(std::move(environments));
  serve_shares(ingress_);
  tasks_.spawn("removing expired sandboxes", remove_expired());
  pools_.start();
}

Task<std::vector<SandboxPtr>> Engine::adopt(std::vector<store::SandboxRecord> records,
                                            std::function<void(store::Catalog&)> enroll) {
  std::vector<SandboxPtr> sandboxes;
  Rollback undo{[&] {
    for (const SandboxPtr& sandbox : sandboxes)
      entries_.erase({sandbox->record().owner, sandbox->record().name});
  }};
  for (store::SandboxRecord& record : records) {
    check_free(record.owner, record.name, /*is_member=*/true);
    bool is_too_weak = false;
    const SandboxPtr sandbox = revive(std::move(record), is_too_weak);
    entries_[{sandbox->record().owner, sandbox->record().name}].sandbox = sandboxes.emplace_back(sandbox);
  }
  std::map<std::string, store::Checkpoint> heads;
  std::map<std::string, std::vector<store::ShareRecord>> shares;
  const auto write = [&] {
    catalog_.together([&] {
      enroll(catalog_);
      for (const SandboxPtr& sandbox : sandboxes) {
        const std::string& id = sandbox->record().id;
        catalog_.set_settings(id, sandbox::to_stored(sandbox->settings()));
        heads[id] = head_of(catalog_, sandbox->record());
        shares[id] = catalog_.access().shares(id);
      }
    });
  };
  co_await catalog_thread_.run(write);
  undo.dismiss();
  for (const SandboxPtr& sandbox : sandboxes)
    co_await sandbox->recover(nullptr, heads[sandbox->record().id], /*has_arrived=*/true);
  for (const SandboxPtr& sandbox : sandboxes) {
    const store::SandboxRecord& record = sandbox->record();
    if (!keys_.is_revoked(record.owner)) ingress_.set_shares(record.id, shares[record.id]);
    co_await put_in_service(sandbox);
  }
  serve_shares(ingress_);
  co_return sandboxes;
}

}  // namespace cubby::engine
