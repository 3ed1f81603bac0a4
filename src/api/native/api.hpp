// The native HTTP API, under /v1. It only translates: docs/openapi.json says what, and the engine does it.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "api/json_input.hpp"
#include "engine/engine.hpp"
#include "http/request.hpp"
#include "http/server.hpp"

namespace cubby::api {

// What the API needs from the program that serves it.
struct DaemonHooks {
  std::string home;
  std::string listen;  // the URL of its TCP listener, if any
  std::function<void()> request_stop;
};

// One request, matched to a route.
struct Call {
  http::Exchange& exchange;
  const http::Request& request;
  engine::Engine& engine;
  const DaemonHooks& daemon;
  std::string owner;
  std::map<std::string, std::string> parameters;  // of the path
  engine::SandboxPtr caller;                      // if the request comes from inside a sandbox

  bool is_inside() const { return caller != nullptr; }
  bool is_admin() const { return engine.keys().rights_of(owner).is_admin(); }
  engine::SandboxPtr sandbox() const;
  Task<JsonInput> read_json() const;
  std::optional<std::string> query(const std::string& name) const;
  bool query_flag(const std::string& name) const;
  std::uint64_t query_number(const std::string& name, std::uint64_t fallback, std::uint64_t max) const;

  Task<> reply(unsigned status, std::string json) const;
  Task<> reply_done() const;
  // A streamed answer, which begins with its first part. An error before that gets its own response, and a
  // later one cuts the response short.
  Download download(const std::string& content_type) const;
  Task<> end_download(const std::string& content_type) const;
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
const std::vector<Route>& all_routes();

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
