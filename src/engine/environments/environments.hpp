// The owner of all environments.
//
// As with a sandbox, the catalog decides what exists: an environment enters it once its services have started
// or failed, and leaves it before they go. A service whose environment is not there is cleared away.
#pragma once

#include "engine/access.hpp"
#include "engine/environments/environment.hpp"
#include "http/server.hpp"

namespace cubby::mock {
class Spec;
}

namespace cubby::engine {

class Environments {
 public:
  explicit Environments(Engine& engine) : engine_(engine) {}

  // Call it once the sandboxes have been recovered.
  void recover(std::vector<store::EnvironmentRecord> records);
  // With no sandboxes, and known to nobody.
  static EnvironmentPtr decode(store::EnvironmentRecord record);
  static store::EnvironmentRecord encode(const Environment& environment);
  // One that another home had. `enroll` puts it and its services in the catalog, on its thread.
  Task<> adopt(store::EnvironmentRecord record, std::vector<store::SandboxRecord> services,
               std::function<void(store::Catalog&)> enroll);
  // Interrupts all that is under way, and refuses more.
  void stop();
  Task<> shut_down();

  // By name or id.
  EnvironmentPtr get(const std::string& owner, const std::string& name) const;
  // Null if there is none.
  EnvironmentPtr find(const std::string& owner, const std::string& name) const;
  std::vector<EnvironmentPtr> list(const std::string& owner) const;
  // With those that are not on this node.
  Task<std::vector<EnvironmentPtr>> list_everywhere(std::string owner) const;
  // Of every owner, by id.
  const std::map<std::string, EnvironmentPtr>& all() const { return by_id_; }
  bool has(const std::string& id) const { return by_id_.contains(id); }

  void check_free(const std::string& owner, const std::string& name) const;
  // Throws unless that name is free, here and elsewhere.
  Task<Roaming::Use> reserve(std::string owner, std::string name) const;
  // Takes the name for one that is about to start, and gives its mocks their servers.
  void admit(const EnvironmentPtr& environment);
  // Durable, and one change with `also`. It needs the environment's turn.
  Task<> save(EnvironmentPtr environment, std::vector<store::EnvironmentCheckpoint> added = {},
              std::function<void(store::Catalog&)> also = nullptr);
  // The same for several at once.
  using Saving = std::pair<EnvironmentPtr, std::vector<store::EnvironmentCheckpoint>>;
  Task<> save_all(std::vector<Saving> savings, std::function<void(store::Catalog&)> also = nullptr);
  // Do not hold its turn.
  Task<> remove(EnvironmentPtr environment);

  // A URL for each exposed service, by its name.
  Task<std::vector<std::pair<std::string, Shared>>> share(EnvironmentPtr environment, bool is_public,
                                                          std::optional<Millis> ttl);
  Task<> unshare(EnvironmentPtr environment);
  // Its mocks' URLs stop working, and those of its environments that are starting give up. It waits for
  // nothing.
  void revoke(const std::string& owner);

  void take(std::shared_ptr<gateway::PeerCall> call);
  // For a visitor of a shared URL. It throws if no mock has that id.
  std::unique_ptr<Stream> visit_mock(const std::string& id);

  Engine& engine() const { return engine_; }
  // For parsing and answering, which must hold up no checkpoint.
  Workers& workers() { return workers_; }
  // The documents that are in use, by their tree and their mock's name, so that forks parse none again.
  std::map<std::pair<store::Hash, std::string>, std::weak_ptr<const mock::Spec>>& specs() { return specs_; }

 private:
  EnvironmentPtr open(store::EnvironmentRecord record);
  void resume(const EnvironmentPtr& environment);
  void publish_shares(const Member& member);
  Task<> unshare_mocks(EnvironmentPtr environment);
  void start_clock(const EnvironmentPtr& environment);
  Task<> expire(EnvironmentPtr environment, WallTime time);
  Task<> connect(std::shared_ptr<gateway::PeerCall> call);
  Task<std::unique_ptr<Stream>> dial(EnvironmentPtr environment, std::shared_ptr<gateway::PeerCall> call);
  std::unique_ptr<Stream> open_mock(EnvironmentPtr environment, const Member& member, std::string caller,
                                    std::string tls_name);

  Engine& engine_;
  std::map<std::pair<std::string, std::string>, EnvironmentPtr> by_name_;  // owner, name
  std::map<std::string, EnvironmentPtr> by_id_;
  std::map<std::string, EnvironmentPtr> by_mock_id_;
  std::map<std::pair<store::Hash, std::string>, std::weak_ptr<const mock::Spec>> specs_;
  Workers workers_{2};
  http::Server mock_server_;
  bool is_recovered_ = false;
  Condition recovered_;
  bool stopping_ = false;
  TaskGroup tasks_;
};

}  // namespace cubby::engine
