// Joins a sandbox to its gate: turns its settings into a policy, variables and files, and keeps the gate's
// memory in the catalog.
#pragma once

#include "gateway/gate.hpp"
#include "sandbox/context.hpp"
#include "sandbox/guest_link.hpp"
#include "sandbox/settings.hpp"

namespace cubby::sandbox {

// What a preset's login is sealed for.
std::string login_purpose(const std::string& owner, const std::string& url);

// Throws unless the gateway may set those headers, and the owner has each secret for those hosts.
HeaderRule seal_headers(gateway::Keyring& keyring, const std::string& owner, const gateway::Rule& hosts,
                        std::vector<HeaderRule::Header> headers);
std::vector<HeaderRule::Header> open_headers(gateway::Keyring& keyring, const std::string& owner,
                                             const HeaderRule& rule);

class Network {
 public:
  Network(const Context& context, const store::SandboxRecord& record,
          std::function<void(const store::Denial&)> on_denial);

  // Call it when the settings or a secret have changed. Connections that are no longer allowed close.
  void apply(const Settings& all, std::shared_ptr<replay::Tape> tape);
  const gateway::Policy& policy() const { return gate_.policy(); }
  // What every command gets, and what every machine starts with, by its path.
  const Environment& environment() const { return environment_; }
  const isolation::Supplies& supplies() const { return supplies_; }
  std::vector<gateway::Record> log() const { return gate_.memory().log(); }

  Clock::time_point last_use() const { return gate_.last_use(); }
  void cut_connections() const { gate_.cut_connections(); }
  // Programs remember the addresses that they were given, so those go wherever their memory does.
  std::string names() const { return gate_.memory().save(/*with_log=*/false); }
  void add_names(const std::string& names) { gate_.memory().load(names); }

  // A machine with a kernel of its own needs its guest as a `relay`.
  void connect(std::shared_ptr<isolation::Machine> machine, std::shared_ptr<GuestLink> relay);
  // Throws if the machine cannot do what these settings ask. It opens the ports from which their routes
  // start.
  void prepare_for(const NetworkSettings& settings);
  Task<> disconnect();

  Task<> load();
  Task<> close();

 private:
  void add_secret(const std::string& name, gateway::Policy& policy);
  void add_preset(const std::string& name, const Preset& preset, gateway::Policy& policy);
  void add_headers(const HeaderRule& rule, gateway::Policy& policy);
  void on_change();
  Task<> keep_saving();

  const Context& context_;
  const store::SandboxRecord& record_;
  gateway::Gate gate_;
  Environment environment_;
  isolation::Supplies supplies_;
  std::shared_ptr<isolation::Machine> machine_;
  std::shared_ptr<GuestLink> relay_;
  std::string problem_;  // why that has no network
  bool has_news_ = false;
  bool is_saving_ = false;
  bool closed_ = false;
  Condition closing_;
  TaskGroup tasks_;
};

}  // namespace cubby::sandbox
