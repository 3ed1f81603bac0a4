// E2B's API: its control plane, the daemon that it has in each sandbox, and the hosts of a sandbox's ports.
// One listener serves all three. It only translates; docs/e2b.md says where the result differs from E2B's.
#pragma once

#include <deque>

#include "api/call.hpp"
#include "api/callers.hpp"
#include "engine/engine.hpp"

namespace cubby::api::e2b {

struct Build;
struct Watcher;

// What lasts from one request to the next. None of it outlives the daemon.
struct Memory {
  struct Sample {
    WallTime time;
    double cpu_percent = 0;
    engine::Sandbox::Usage usage;
  };

  std::map<std::string, std::shared_ptr<Build>> builds;
  std::map<std::string, std::shared_ptr<Watcher>> watchers;
  std::map<std::string, std::deque<Sample>> samples;  // by sandbox
  std::set<std::string> booting;
  Condition booted;
  std::set<std::pair<std::string, std::string>> creating;  // owners, and their Idempotency-Keys
  TaskGroup tasks;
};

// Where a request came in.
struct Site {
  engine::Engine& engine;
  Memory& memory;
  std::string domain;
  bool is_secure = false;
};

// Whom a key acts for.
struct Tenant {
  explicit Tenant(store::KeyRecord record);
  engine::Rights rights() const { return engine::Rights(&key); }

  store::KeyRecord key;
  std::string owner;
};

struct Call : RoutedCall {
  const Site& site;
  engine::Engine& engine;
  Tenant tenant;
  engine::SandboxPtr inside;  // for a call to a sandbox's own daemon

  // The one that the path names.
  engine::SandboxPtr sandbox() const;
  // With the rights of the key, which are fewer than those of the local owner.
  build::Order order(bool has_reader) const;
};

// What a request must show.
enum class Proof : std::uint8_t { key, sandbox_token, volume_token, upload_token };

struct Route {
  std::string_view method;
  std::string_view path;
  Task<> (*handler)(Call&);
  Proof proof = Proof::key;
};

std::vector<Route> sandbox_routes();
std::vector<Route> report_routes();
std::vector<Route> secret_routes();
std::vector<Route> volume_routes();
std::vector<Route> template_routes();
std::vector<Route> build_routes();
std::vector<Route> process_routes();
std::vector<Route> filesystem_routes();
std::vector<Route> file_routes();

// Nothing unless the request shows a key, or a token for a volume or an upload.
std::optional<Tenant> tenant_of(engine::Engine& engine, const RoutedCall& call);

// For a template that is being made.
engine::TemplateName own_name(const std::string& text);
std::vector<std::string> read_tags(JsonInput& json);

// The part of `all` that the query's limit and nextToken ask for. Each has its token first, and they are in
// the order of those.
Task<> reply_with_page(const Call& call, std::vector<std::pair<std::string, std::string>> all,
                       bool descends = false);

class Api {
 public:
  Api(engine::Engine& engine, Callers& callers) : engine_(engine), callers_(callers) {}

  static bool serves(const http::Head& request, std::string_view domain);
  Task<> serve(http::Exchange& exchange, std::string domain, bool is_secure);
  static Task<> refuse(http::Exchange& exchange, std::exception_ptr error);
  // After the sandboxes have stopped.
  Task<> shut_down() { return memory_.tasks.join(); }

 private:
  engine::Engine& engine_;
  Callers& callers_;
  Memory memory_;
};

}  // namespace cubby::api::e2b
