// /metrics, in Prometheus's text format. No label has a user's text in it but for names, which are plain.
#include <unistd.h>

#include "api/native/api.hpp"
#include "base/fs.hpp"
#include "base/text.hpp"
#include "base/walk.hpp"
#include "fleet/node.hpp"

namespace cubby::api {
namespace {

using sandbox::Histogram;

class Exposition {
 public:
  void family(std::string_view name, std::string_view type, std::string_view help) {
    name_ = fmt::format("cubby_{}", name);
    text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, type);
  }
  void sample(const std::string& labels, auto value, std::string_view suffix = "") {
    text_ += fmt::format("{}{}{} {}\n", name_, suffix, labels.empty() ? "" : "{" + labels + "}", value);
  }
  const std::string& text() const { return text_; }

 private:
  std::string name_;
  std::string text_;
};

void add_states(Exposition& out, const std::vector<engine::SandboxPtr>& sandboxes) {
  std::map<std::pair<isolation::Kind, std::string_view>, std::uint64_t> counts;
  for (const engine::SandboxPtr& sandbox : sandboxes)
    ++counts[{sandbox->settings().tier(), sandbox->settings().pool.empty() ? sandbox->state() : "pooled"}];
  out.family("sandboxes", "gauge", "Sandboxes by tier and state.");
  for (const isolation::Kind tier : isolation::kKinds) {
    for (const std::string_view state : {"running", "frozen", "hibernated", "stopped", "pooled"})
      out.sample(fmt::format(R"(isolation="{}",state="{}")", to_string(tier), state), counts[{tier, state}]);
  }
}

void add_meters(Exposition& out, const sandbox::Context& context) {
  out.family("operation_seconds", "histogram", "How long operations that succeeded took.");
  for (const auto& [key, histogram] : context.meters.latencies) {
    const std::string labels =
        fmt::format(R"(operation="{}",isolation="{}")", key.first, to_string(key.second));
    std::uint64_t count = 0;
    for (std::size_t at = 0; at < histogram.counts.size(); ++at) {
      const std::string bound =
          at < Histogram::kBounds.size() ? fmt::format("{}", Histogram::kBounds.at(at)) : "+Inf";
      out.sample(fmt::format(R"({},le="{}")", labels, bound), count += histogram.counts.at(at), "_bucket");
    }
    out.sample(labels, histogram.sum, "_sum");
    out.sample(labels, count, "_count");
  }
  out.family("memory_failures_total", "counter", "Times that memory could not be saved, or restored.");
  out.sample(R"(operation="save")", context.meters.failed_saves);
  out.sample(R"(operation="restore")", context.meters.failed_restores);
  out.family("refused_connections_total", "counter", "Lookups and connections that the gateway refused.");
  out.sample("", context.commons.refusals);
  out.family("open_connections", "gauge", "Connections from sandboxes through the gateway.");
  out.sample("", context.commons.connections);
}

void add_pools(Exposition& out, const std::vector<engine::Pools::PoolPtr>& pools) {
  const auto each = [&](auto value) {
    for (const auto& pool : pools)
      out.sample(fmt::format(R"(owner="{}",pool="{}")", pool->record.owner, pool->record.name), value(*pool));
  };
  out.family("pool_ready", "gauge", "Copies that are ready.");
  each([](const auto& pool) { return pool.ready.size(); });
  out.family("pool_hits_total", "counter", "Claims that found a copy ready.");
  each([](const auto& pool) { return pool.hits; });
  out.family("pool_misses_total", "counter", "Claims that had to wait for a copy to be made.");
  each([](const auto& pool) { return pool.misses; });
}

void add_bucket(Exposition& out, fleet::Node& node) {
  const std::shared_ptr<fleet::Remote> remote = node.remote();
  const bucket::S3::Counts& counts = remote->bucket().s3().counts();
  const fleet::Remote::Backlog backlog = remote->backlog();
  out.family("bucket_requests_total", "counter", "Requests to the bucket, with each new try.");
  out.sample("", counts.requests.load());
  out.family("bucket_failures_total", "counter", "Those of them that failed.");
  out.sample("", counts.failures.load());
  out.family("bucket_bytes_total", "counter", "Bytes of the bodies that went to and from the bucket.");
  out.sample(R"(direction="sent")", counts.sent.load());
  out.sample(R"(direction="received")", counts.received.load());
  out.family("bucket_lag_seconds", "gauge", "The age of the oldest write that the bucket lacks.");
  out.sample("", std::chrono::duration<double>(backlog.lag).count());
  if (!node.is_in_fleet()) return;
  out.family("fleet_nodes", "gauge", "Nodes that this one takes to be alive, with itself.");
  out.sample("", node.members().size());
  out.family("forwarded_requests_total", "counter", "Requests that another node was to serve.");
  out.sample("", node.forwarded());
}

// Blocks.
void add_usage(Exposition& out, const std::string& home,
               const std::multimap<isolation::Kind, std::shared_ptr<const isolation::Machine>>& machines) {
  std::map<isolation::Kind, std::uint64_t> memory;
  for (const auto& [tier, machine] : machines) memory[tier] += machine->usage().memory;
  out.family("sandbox_memory_bytes", "gauge",
             "Memory of the sandboxes that have a machine, without cached files.");
  for (const isolation::Kind tier : isolation::kKinds)
    out.sample(fmt::format(R"(isolation="{}")", to_string(tier)), memory[tier]);

  const std::string pages = read_file(AT_FDCWD, "/proc/self/statm");
  out.family("daemon_memory_bytes", "gauge", "Resident memory of the daemon.");
  out.sample("", parse_number<std::int64_t>(words(pages).at(1)).value_or(0) * ::sysconf(_SC_PAGESIZE));
  out.family("store_bytes", "gauge", "Disk that the store takes.");
  out.sample("", disk_usage(open_dir(AT_FDCWD, home + "/store").get()));
}

Task<> get_metrics(Call& call) {
  Exposition out;
  const std::vector<engine::SandboxPtr> sandboxes = call.engine.all();
  add_states(out, sandboxes);
  add_meters(out, call.engine.context());
  add_pools(out, call.engine.pools().list(std::nullopt));
  if (call.daemon.node->has_remote()) add_bucket(out, *call.daemon.node);
  std::multimap<isolation::Kind, std::shared_ptr<const isolation::Machine>> machines;
  for (const engine::SandboxPtr& sandbox : sandboxes) {
    if (auto machine = sandbox->machine()) machines.emplace(sandbox->settings().tier(), std::move(machine));
  }
  const auto measure = [&] { add_usage(out, call.daemon.home, machines); };
  co_await call.engine.vault().workers().run(measure);
  co_await call.exchange.respond(200, "text/plain; version=0.0.4; charset=utf-8", out.text());
}

}  // namespace

std::vector<Route> metrics_routes() {
  return {{"GET", "/metrics", get_metrics, {}, Audience::admins}};
}

}  // namespace cubby::api
