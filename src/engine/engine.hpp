// The operations that every API calls, and the owner of all sandboxes.
//
// The catalog decides what exists. A sandbox enters it only once it is whole, and leaves it before its files
// go, so whatever a crash leaves of a directory or a machine with no entry is rubbish, and the next daemon
// clears it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "build/library.hpp"
#include "engine/keys.hpp"
#include "engine/pools.hpp"
#include "engine/projects.hpp"
#include "engine/roaming.hpp"
#include "engine/templates.hpp"
#include "engine/upkeep.hpp"
#include "engine/volumes.hpp"
#include "gateway/ingress.hpp"
#include "sandbox/sandbox.hpp"

namespace cubby::engine {

using sandbox::Sandbox;
using SandboxPtr = std::shared_ptr<Sandbox>;

class Environments;

struct NewSandbox {
  std::string owner;
  std::optional<std::string> name;  // made up if missing
  sandbox::Settings settings;
  build::ImagePtr image;     // or else the host image
  std::string dependencies;  // the id of an install on that image
  std::optional<Copy> copy;
  std::optional<store::Pin> tree;  // instead of those three
  store::Pin memory;               // that belongs with its first files
  std::string pool;                // whose copy it is to be. Most settings are then the pool's.
  // For one that goes on from earlier files. The caller has their trees pinned.
  std::vector<store::Checkpoint> history;
  std::string head;
  std::vector<store::JobRecord> journal;
  bool is_fork = false;  // its settings have been allowed already
  // Its space is a new one, with its head's documents, and gets the name in the settings if that is free.
  bool has_own_space = false;
};

// Of a sandbox's settings, those that a copy of it has.
sandbox::Settings inherited_settings(sandbox::Settings settings);
// `source` is the name of the sandbox that had that moment.
NewSandbox fork_request(const std::string& owner, const std::string& source, sandbox::Settings settings,
                        const sandbox::Moment& from);

// The names of those that have it mounted.
std::vector<std::string> users_of(const store::VolumeRecord& volume,
                                  const std::vector<SandboxPtr>& sandboxes);

struct IsolationPolicy {
  isolation::Kind by_default = isolation::Kind::container;
  isolation::Kind least = isolation::Kind::container;
  isolation::Kind least_for_keys = isolation::Kind::gvisor;  // that are not admin keys
};

struct EngineSettings {
  isolation::Limits default_limits;
  Millis default_idle{};
  IsolationPolicy isolation;
  sandbox::HistorySettings history;
  build::ImageSettings images;
  gateway::IngressSettings ingress;
  std::optional<std::string> key_file;
  std::string base_image;           // of the template `base`; empty for the host's
  std::size_t max_connections = 0;  // out of all sandboxes
};

class Engine {
 public:
  using InsideServer = std::function<void(const SandboxPtr&, Fd)>;

  Engine(const std::string& home, isolation::Tiers& tiers, const EngineSettings& settings,
         InsideServer serve_inside);
  ~Engine();

  // Picks up what the last daemon left. Await it before anything else.
  Task<> recover();
  // Takes in sandboxes that another home had. `enroll` puts them in the catalog, on its thread.
  Task<std::vector<SandboxPtr>> adopt(std::vector<store::SandboxRecord> records,
                                      std::function<void(store::Catalog&)> enroll);
  // Stops every sandbox, and refuses to start any.
  Task<> stop_all();
  // After stop_all, once no request is left.
  Task<> shut_down();

  // On failure, nothing is left.
  Task<SandboxPtr> create(NewSandbox request);
  // All of them or none. With no reference, they have the files as they are now. With `adjust`, an empty name
  // is made up.
  Task<std::vector<SandboxPtr>> fork(SandboxPtr parent, std::optional<std::string> reference,
                                     std::vector<std::string> names,
                                     std::function<void(sandbox::Settings&)> adjust = nullptr,
                                     sandbox::WithMemory memory = sandbox::WithMemory::no);
  // Throws unless a new sandbox can have that name.
  void check_free(const std::string& owner, const std::string& name, bool is_member = false) const;
  // By name or id.
  SandboxPtr find(const std::string& owner, const std::string& name) const;
  // Of any owner. Null if there is none.
  SandboxPtr with_id(const std::string& id) const;
  std::vector<SandboxPtr> list(const std::string& owner, bool even_unfinished = false) const;
  // With those that are not on this node.
  Task<std::vector<SandboxPtr>> list_everywhere(std::string owner) const;
  // Of every owner, and unfinished too.
  std::vector<SandboxPtr> all() const;
  bool has(const Sandbox& sandbox) { return entry_of(sandbox) != nullptr; }
  // It is gone for good when this returns. If it `waits`, so are its processes and files, unless that is
  // slow.
  Task<> remove(SandboxPtr sandbox, bool waits = true);
  // As remove, but all is left to the background except that the sandbox can no longer be found.
  void discard(const SandboxPtr& sandbox);
  // For a throwaway sandbox that no client waits on: it stops when its job ends, and is kept a while for
  // `attach`.
  void discard_when_done(const SandboxPtr& sandbox);

  // Waits for those that are under way.
  Task<> removals_done();
  // That, and then it frees all that it can.
  Task<Collected> collect();
  build::Library& library() { return library_; }
  // For work on an owner's images.
  build::Order order(const std::string& owner, bool has_reader);
  Templates& templates() { return templates_; }
  Pools& pools() { return pools_; }
  Environments& environments() { return *environments_; }
  const sandbox::Context& context() const { return context_; }
  sandbox::Spaces& spaces() { return spaces_; }
  Volumes& volumes() { return volumes_; }

  Task<store::VolumeRecord> create_volume(std::string owner, std::string name);
  // With those that are not on this node.
  Task<std::vector<store::VolumeRecord>> volumes_everywhere(std::string owner) const;
  // No sandbox may have it mounted.
  Task<> remove_volume(store::VolumeRecord volume);
  Upkeep& upkeep() { return upkeep_; }
  sandbox::Vault& vault() { return vault_; }
  Task<> with_catalog(std::function<void(store::Catalog&)> work);

  Roaming& roaming() const { return *roaming_; }
  // Null for none. It must outlive its use.
  void set_roaming(Roaming* roaming) { roaming_ = roaming != nullptr ? roaming : &staying_; }

  Keys& keys() { return keys_; }
  gateway::Keyring& keyring() { return keyring_; }
  gateway::Ingress& ingress() { return ingress_; }
  const gateway::Ingress& ingress() const { return ingress_; }
  // Throws unless the owner has each secret that is named.
  void check_secrets(const std::string& owner, const sandbox::NetworkSettings& network) const;
  // Throws unless the owner may have one more sandbox. It may fill in a memory limit.
  void check_quota(const std::string& owner, isolation::Limits& limits) const;
  Task<Turnstile::Turn> access_turn() { return access_.enter(); }

  std::optional<WallTime> expiry(const Sandbox& sandbox) const;
  // Those that all tiers have in common.
  const isolation::Capabilities& capabilities() const {
    return context_.tiers[isolation::Kind::container].capabilities();
  }
  isolation::Kind least_tier(const std::string& owner) const;
  // Throws if one is asked for that is too weak for that owner.
  isolation::Kind choose_tier(const std::string& owner,
                              std::optional<isolation::Kind> asked = std::nullopt) const;
  bool watches_files() const { return vault_.settings().watches > 0; }
  const isolation::Limits& default_limits() const { return context_.default_limits; }

 private:
  using Key = std::pair<std::string, std::string>;  // owner, name
  struct Entry {
    SandboxPtr sandbox;
    bool whole = false;
    std::optional<WallTime> expiry;
    WallTime next_pause;  // at the soonest
  };

  Entry* entry_of(const Sandbox& sandbox);
  Task<std::unique_ptr<Stream>> dial(std::string id, std::uint16_t port) const;
  std::string free_space_name(const std::string& owner, const std::string& wanted) const;
  void publish(const SandboxPtr& sandbox);
  SandboxPtr revive(store::SandboxRecord record, bool& is_too_weak);
  Task<> put_in_service(SandboxPtr sandbox);
  Task<std::vector<Roaming::Use>> reserve_elsewhere(NewSandbox& request, std::string id) const;
  Task<SandboxPtr> open_workshop(std::string owner, sandbox::Settings settings, store::Hash tree);
  Task<> start_and_enroll(SandboxPtr sandbox, NewSandbox request);
  Task<SandboxPtr> claim(NewSandbox request);
  bool withdraw(const SandboxPtr& sandbox);
  Task<> forget(SandboxPtr sandbox);
  Task<> demolish(SandboxPtr sandbox);
  Task<> forget_and_demolish(SandboxPtr sandbox);
  Task<> linger(SandboxPtr sandbox);
  static std::optional<WallTime> due(const Entry& entry);
  Task<> pause(SandboxPtr sandbox, bool keeps_processes);
  void expire(const SandboxPtr& sandbox);
  Task<> remove_expired();

  Fd directory_;
  Fd output_logs_;
  Fd volumes_directory_;
  store::Catalog catalog_;
  image::HostImage host_image_;
  Workers catalog_thread_{1, Workers::Urgency::background};
  Workers log_thread_{1};
  sandbox::DiskWatchdog watchdog_;
  sandbox::Vault vault_;
  sandbox::Spaces spaces_;
  Upkeep upkeep_;
  Keys keys_;
  gateway::Keyring keyring_;
  gateway::Commons commons_;
  gateway::Ingress ingress_;
  Turnstile access_;
  IsolationPolicy isolation_;
  sandbox::Meters meters_;
  Workers cleaners_{2, Workers::Urgency::background};
  sandbox::Context context_;
  build::Library library_;
  Templates templates_;
  Volumes volumes_;

  Roaming staying_;
  Roaming* roaming_ = &staying_;
  Pools pools_{*this, context_};
  std::unique_ptr<Environments> environments_;
  std::map<Key, Entry> entries_;
  std::map<std::string, SandboxPtr> by_id_;  // those that are whole
  Condition expiries_changed_;
  std::set<std::uint64_t> demolitions_;
  std::uint64_t demolitions_begun_ = 0;
  Condition demolished_;
  TaskGroup tasks_;
  bool stopping_ = false;
};

}  // namespace cubby::engine
