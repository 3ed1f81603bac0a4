// The native HTTP API, under /v1. It only translates: docs/openapi.json says what, and the engine does it.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "api/call.hpp"
#include "engine/engine.hpp"
#include "http/server.hpp"

namespace cubby::fleet {
class Node;
}

namespace cubby::api {

// What the API needs from the program that serves it.
struct DaemonHooks {
  std::string home;
  std::string listen;  // the URL of its TCP listener, if any
  std::function<void()> request_stop;
  // Has the APIs served on loopback too, now and after a restart, and returns the URL.
  std::function<std::string()> listen_on_loopback;
  std::function<std::string()> e2b_domain;
  fleet::Node* node = nullptr;
};

struct Call : RoutedCall {
  engine::Engine& engine;
  const DaemonHooks& daemon;
  std::string owner;
  engine::SandboxPtr caller;  // if the request comes from inside a sandbox

  bool is_inside() const { return caller != nullptr; }
  bool is_admin() const { return engine.keys().rights_of(owner).is_admin(); }
  engine::SandboxPtr sandbox() const;

  // These come before the answer. An empty text is no warning.
  void warn(const std::string& text) const;
  Task<> warn_of_image(store::Checkpoint checkpoint) const;
};

enum class Audience : std::uint8_t { owners, admins, owners_and_sandboxes };

struct Route {
  std::string_view method;
  std::string_view path;  // with {name} for a parameter
  Task<> (*handler)(Call&);
  std::vector<std::string_view> query;  // the names that it takes
  Audience audience = Audience::owners;
};

std::vector<Route> sandbox_routes();
std::vector<Route> job_routes();
std::vector<Route> file_routes();
std::vector<Route> history_routes();
std::vector<Route> project_routes();
std::vector<Route> image_routes();
std::vector<Route> network_routes();
std::vector<Route> service_routes();
std::vector<Route> credential_routes();
std::vector<Route> state_routes();
std::vector<Route> agent_routes();
std::vector<Route> sleep_routes();
std::vector<Route> blueprint_routes();
std::vector<Route> environment_routes();
std::vector<Route> replay_routes();
std::vector<Route> metrics_routes();
std::vector<Route> bucket_routes();
const std::vector<Route>& all_routes();

// For `sync` in a request for a checkpoint: the first before it is made, and the second afterwards.
void check_can_sync(const Call& call);
Task<> sync_checkpoint(const Call& call, engine::Name name, std::string checkpoint);
// Of a list, if the bucket may not have answered for it.
void warn_of_gaps(const Call& call);

class NativeApi final : public http::Handler {
 public:
  // With a `caller`, it serves the programs in that sandbox, and only its history.
  NativeApi(engine::Engine& engine, DaemonHooks daemon, engine::SandboxPtr caller = nullptr)
      : engine_(engine), daemon_(std::move(daemon)), caller_(std::move(caller)) {}

  Task<> handle(http::Exchange& exchange) override;
  Task<> refuse(http::Exchange& exchange, std::exception_ptr error) override;
  // For a caller who has been identified.
  Task<> serve(http::Exchange& exchange, std::string owner);

 private:
  engine::Engine& engine_;
  DaemonHooks daemon_;
  engine::SandboxPtr caller_;
};

}  // namespace cubby::api
