#pragma once

#include <string>

#include "async/workers.hpp"
#include "gateway/commons.hpp"
#include "gateway/keyring.hpp"
#include "isolation/tier.hpp"
#include "sandbox/disk_watchdog.hpp"
#include "sandbox/meters.hpp"
#include "sandbox/spaces.hpp"
#include "sandbox/vault.hpp"
#include "store/catalog.hpp"

namespace cubby::sandbox {

class Sandbox;

// What all sandboxes share. It outlives them.
struct Context {
  isolation::Tiers& tiers;
  isolation::Limits default_limits;
  Millis default_idle{};  // zero for never

  // Each holds a directory for each sandbox: one of its files, and one of its jobs' output.
  std::string directory;
  int output_logs;
  std::string volumes;  // has a directory for each

  store::Catalog& catalog;
  // These two have one thread each, so work is done in the order in which it is given.
  Workers& catalog_thread;
  Workers& log_thread;
  Workers& cleaners;
  DiskWatchdog& watchdog;
  Vault& vault;
  Spaces& spaces;
  gateway::Commons& commons;
  gateway::Keyring& keyring;
  Meters& meters;
  // Throws if that owner's sandboxes may not start.
  std::function<void(const std::string&)> check_owner;
  // Whether the volumes of that owner's sandboxes count toward their disk limits.
  std::function<bool(const std::string&)> meters_volumes;
  std::function<void()> on_lease_change;
  // Serves a connection to the API from a program inside that sandbox.
  std::function<void(const std::shared_ptr<Sandbox>&, Fd)> serve_inside;
};

}  // namespace cubby::sandbox
