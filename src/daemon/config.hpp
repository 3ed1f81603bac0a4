// CUBBY_HOME/config.yaml, which is optional.
#pragma once

#include <string>
#include <string_view>

#include "base/inet.hpp"
#include "build/library.hpp"
#include "engine/engine.hpp"
#include "fleet/settings.hpp"
#include "isolation/limits.hpp"
#include "sandbox/vault.hpp"

namespace cubby::daemon {

struct Listening {
  std::optional<Endpoint> address;
  std::string tls_cert;  // both paths, or neither
  std::string tls_key;

  void check() const;
};

struct Config {
  std::size_t blanks = 4;
  isolation::Limits default_limits;
  Millis default_idle = std::chrono::minutes(5);
  engine::IsolationPolicy isolation;
  isolation::MicroVmSettings microvm;
  sandbox::HistorySettings history{.watches = tree::Watcher::usable_watches()};
  build::ImageSettings images;
  Listening api;
  std::vector<std::string> api_names;
  Listening ingress;
  std::string ingress_domain = "localhost";
  std::optional<std::string> key_file;
  std::string e2b_base;    // an image; empty for the host's
  std::string e2b_domain;  // perhaps with a port
  fleet::NodeSettings node;
};

// Errors name the line.
Config parse_config(std::string_view text);
// With defaults that fit this machine for the limits that the file does not give.
Config load_config(const std::string& home);

}  // namespace cubby::daemon
