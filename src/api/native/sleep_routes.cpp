// Sleep, and pools.
#include "api/json_output.hpp"
#include "api/native/api.hpp"
#include "api/native/views.hpp"
#include "fleet/node.hpp"

namespace cubby::api {
namespace {

using engine::Pools;

Task<> sleep(Call& call) {
  const engine::SandboxPtr sandbox = call.sandbox();
  co_await sandbox->sleep();
  if (!sandbox->sleep_problem().empty())
    call.warn(fmt::format("sandbox {} is {}, because {}", sandbox->record().name, sandbox->state(),
                          sandbox->sleep_problem()));
  co_await call.reply(200, sandbox_view(call.engine, *sandbox));
}

Task<> wake(Call& call) {
  const engine::SandboxPtr sandbox = call.sandbox();
  co_await sandbox->start();
  call.warn(sandbox->take_notice());
  co_await call.reply(200, sandbox_view(call.engine, *sandbox));
}

std::string pool_view(const Pools::Pool& pool) {
  return line({{"name", pool.record.name},
               {"from", pool.record.source},
               {"checkpoint", pool.record.checkpoint},
               {"memory", static_cast<bool>(pool.record.memory)},
               {"isolation", to_string(pool.settings.tier())},
               {"size", pool.record.size},
               {"ready", pool.ready.size()},
               {"hits", pool.hits},
               {"misses", pool.misses},
               {"problem", text_or_null(pool.problem)},
               {"created", format_time(pool.record.created)}});
}

Task<> list_pools(Call& call) {
  std::vector<std::string> views;
  for (const Pools::PoolPtr& pool : call.engine.pools().list(call.owner)) views.push_back(pool_view(*pool));
  co_await call.reply(200, array_view(views));
}

Task<> set_pool(Call& call) {
  JsonInput json = co_await call.read_json();
  const engine::SandboxPtr source = call.engine.find(call.owner, json.require("from").string());
  const std::uint64_t size = json.require("size").integer(Pools::kMaxSize);
  std::optional<std::string> reference;
  if (const auto given = json.find("checkpoint")) reference = given->string();
  json.expect_no_more();
  if (call.daemon.node->is_in_fleet() && !source->settings().volumes.empty())
    fail(Errc::unsupported, "a fleet's pool is on every node, so it cannot have a volume, which is on one");
  const Pools::PoolPtr pool =
      co_await call.engine.pools().set(call.parameters.at("pool"), source, reference, size);
  call.warn(source->take_notice());
  co_await call.reply(200, pool_view(*pool));
}

Task<> remove_pool(Call& call) {
  co_await call.engine.pools().remove(call.engine.pools().get(call.owner, call.parameters.at("pool")));
  co_await call.reply_done();
}

}  // namespace

std::vector<Route> sleep_routes() {
  return {{"POST", "/v1/sandboxes/{sandbox}/sleep", sleep},
          {"POST", "/v1/sandboxes/{sandbox}/wake", wake},
          {"GET", "/v1/pools", list_pools},
          {"PUT", "/v1/pools/{pool}", set_pool},
          {"DELETE", "/v1/pools/{pool}", remove_pool}};
}

}  // namespace cubby::api
