// A sandbox's life.
#include <algorithm>

#include "api/e2b/network.hpp"
#include "base/rollback.hpp"
#include "engine/access.hpp"
#include "engine/tier_floor.hpp"

namespace cubby::api::e2b {
namespace {

using namespace std::chrono_literals;
using sandbox::Lease;

constexpr Millis kUsualSpan = 300s;
constexpr Millis kOldUsualSpan = 15s;
constexpr std::uint64_t kMaxForks = 100;

Millis read_span(JsonInput& json, const char* member, Millis usual) {
  const auto seconds = json.count(member, static_cast<std::uint64_t>(kMaxDuration / 1s));
  return seconds ? Millis(*seconds * 1000) : usual;
}

bool is_on(JsonInput& json, const char* member) {
  return !json.find(member) || json.flag(member);
}

Lent lent_of(const engine::SandboxPtr& sandbox) {
  return {.sandbox = sandbox, .loan = Loan::of(*sandbox).value_or(Loan())};
}

Lease read_lease(JsonInput& json, Millis usual, Loan& loan) {
  Lease lease{.span = read_span(json, "timeout", usual)};
  if (json.flag("autoPause"))
    lease.ending = is_on(json, "autoPauseMemory") ? Lease::Ending::freeze : Lease::Ending::stop;
  if (auto resuming = json.find("autoResume")) loan.resumes_on_traffic = resuming->flag("enabled");
  if (loan.resumes_on_traffic && lease.ending == Lease::Ending::stop)
    fail(Errc::invalid_argument, "a sandbox that pauses without its memory cannot resume by itself");
  // The time runs from when it is ready. Until then, this only bounds one whose daemon dies.
  lease.end = wall_now() + lease.span;
  if (!loan.ready.empty()) lease.end += 60s;
  return lease;
}

void read_settings(const Call& call, JsonInput& json, Loan& loan, sandbox::Settings& settings) {
  if (const auto iam = json.find("iam"); iam && !iam->raw().empty())
    fail(Errc::unsupported, "Cubby has no identity tokens");
  for (const auto& [name, value] : json.strings_by_name("envVars")) settings.env[name] = value;
  if (const auto count = json.count("cpuCount", 1024)) settings.limits.cpus = static_cast<double>(*count);
  if (const auto size = json.count("memoryMB", UINT32_MAX)) settings.limits.memory = *size << 20U;
  if (const auto mounts = json.find("volumeMounts")) {
    for (JsonInput& mount : mounts->elements()) {
      const store::VolumeRecord& volume =
          call.engine.volumes().get(call.tenant.owner, mount.require("name").string());
      settings.volumes.push_back(
          {.id = volume.id, .name = volume.name, .guest = mount.require("path").string()});
    }
  }
  JsonInput network = json.find("network").value_or(JsonInput::parse(""));
  settings.network = read_egress(call, network, is_on(json, "allow_internet_access"), loan);
  read_ingress(network, loan);
  loan.metadata = json.strings_by_name("metadata");
}

// What an earlier request with the same Idempotency-Key has made.
std::optional<Lent> made_before(const Call& call, const Loan& loan) {
  for (Lent& lent : loan.once.empty() ? std::vector<Lent>() : lent_to(call)) {
    if (lent.loan.once != loan.once) continue;
    if (lent.loan.request != loan.request)
      fail(Errc::conflict, "the Idempotency-Key was used for another request");
    const std::string& id = lent.sandbox->record().id;
    if (!call.engine.with_id(id) || call.site.memory.booting.contains(id))
      fail(Errc::conflict, "that request is still in progress");
    return std::move(lent);
  }
  return std::nullopt;
}

Task<> give_time(engine::SandboxPtr sandbox, Millis span, bool only_extends) {
  const std::function<void(Lease&)> edit = [&](Lease& lease) {
    if (only_extends && lease.end >= wall_now() + span) return;
    lease.span = span;
    lease.end = wall_now() + span;
  };
  co_await sandbox->change_lease(edit);
}

// Starts what its template does, unless it came with its processes.
Task<> bring_up(const Site& site, Lent lent, Millis span) {
  Rollback discard{[&] { site.engine.discard(lent.sandbox); }};
  co_await boot(site, lent, /*is_new=*/true);
  if (!lent.loan.ready.empty()) co_await give_time(lent.sandbox, span, /*only_extends=*/false);
  discard.dismiss();
}

Task<> create(Call& call) {
  JsonInput json = co_await call.read_json();
  const build::Order order = call.order(/*has_reader=*/false);
  const engine::Template from =
      co_await call.engine.templates().open(order, json.text("templateID", engine::kBaseTemplate));
  Loan loan{.key = call.tenant.key.name,
            .template_id = from.id(),
            .alias = from.record.name,
            .start = from.record.start,
            .ready = from.record.ready,
            .once = printable(call.exchange.head().get("idempotency-key"))};
  if (!loan.once.empty()) loan.request = crypto::digest(json.raw().dump());
  if (const auto earlier = made_before(call, loan))
    co_return co_await call.reply(201, line(handle_view(call, *earlier)));
  // The engine may wait for other nodes before it lists the sandbox.
  const std::pair once{call.tenant.owner, loan.once};
  if (!loan.once.empty() && !call.site.memory.creating.insert(once).second)
    fail(Errc::conflict, "that request is still in progress");
  const Rollback done{[&] { call.site.memory.creating.erase(once); }};

  engine::NewSandbox request{.owner = call.tenant.owner,
                             .settings = from.mould.settings,
                             .tree = from.mould.tree,
                             .memory = from.memory};
  request.settings.isolation = engine::at_least(call.engine.context().tiers, request.settings.tier(),
                                                call.engine.choose_tier(request.owner));
  read_settings(call, json, loan, request.settings);
  Lease lease = read_lease(json, call.request.path[0] == "v2" ? kUsualSpan : kOldUsualSpan, loan);
  lease.note = loan.note();
  request.settings.lease = lease;
  const engine::SandboxPtr sandbox = co_await call.engine.create(std::move(request));
  const Lent lent{.sandbox = sandbox, .loan = std::move(loan)};
  co_await bring_up(call.site, lent, lease.span);
  co_await call.reply(201, line(handle_view(call, lent)));
}

Task<> connect(Call& call) {
  JsonInput json = co_await call.read_json();
  const Lent lent = lent_of(call.sandbox());
  const Millis span = read_span(json, "timeout", kUsualSpan);
  const bool was_paused = lent.sandbox->settings().is_paused;
  if (was_paused && !is_on(json, "memory")) co_await lent.sandbox->pause(/*keeps_processes=*/false);
  // This first, so that the time that it has left does not run out while it starts.
  co_await give_time(lent.sandbox, span, /*only_extends=*/!was_paused);
  co_await boot(call.site, lent);
  co_await call.reply(was_paused ? 201 : 200, line(handle_view(call, lent)));
}

Task<> kill(Call& call) {
  co_await call.engine.remove(call.sandbox(), /*waits=*/false);
  co_await call.reply_done();
}

Task<> set_timeout(Call& call) {
  JsonInput json = co_await call.read_json();
  json.require("timeout");
  co_await give_time(call.sandbox(), read_span(json, "timeout", kUsualSpan), /*only_extends=*/false);
  co_await call.reply_done();
}

Task<> refresh(Call& call) {
  JsonInput json = co_await call.read_json();
  co_await give_time(call.sandbox(), read_span(json, "duration", kOldUsualSpan), /*only_extends=*/true);
  co_await call.reply_done();
}

Task<> pause(Call& call) {
  JsonInput json = co_await call.read_json();
  const engine::SandboxPtr sandbox = call.sandbox();
  if (sandbox->settings().is_paused) fail(Errc::conflict, "the sandbox is already paused");
  co_await sandbox->pause(is_on(json, "memory"));
  co_await call.reply_done();
}

Task<> fork(Call& call) {
  JsonInput json = co_await call.read_json();
  Lent parent = lent_of(call.sandbox());
  const std::vector<std::string> unnamed(json.count("count", kMaxForks).value_or(1));
  if (unnamed.empty()) fail(Errc::invalid_argument, "'count' must be 1 or more");
  parent.loan.once.clear();
  Lease lease = parent.sandbox->settings().lease.value_or(Lease());
  lease.span = read_span(json, "timeout", kUsualSpan);
  lease.note = parent.loan.note();
  const std::function<void(sandbox::Settings&)> lend = [&](sandbox::Settings& settings) {
    settings.lease = lease;
    settings.lease->end = wall_now() + lease.span + (parent.loan.ready.empty() ? 0s : 60s);
  };
  const std::vector<engine::SandboxPtr> forks =
      co_await call.engine.fork(parent.sandbox, std::nullopt, unnamed, lend, read_memory(json));

  Json results = Json::array();
  const auto finish = [&](Lent lent) -> Task<> {
    try {
      co_await bring_up(call.site, lent, lease.span);
      results.push_back({{"sandbox", handle_view(call, lent)}});
    } catch (const Error& error) {
      results.push_back({{"error", {{"code", status_for(error.code())}, {"message", error.what()}}}});
    }
  };
  TaskGroup starts;
  for (const engine::SandboxPtr& sandbox : forks) starts.spawn("starting a fork", finish(lent_of(sandbox)));
  co_await starts.join();
  co_await call.reply(201, line(results));
}

Task<> update_network(Call& call) {
  JsonInput json = co_await call.read_json();
  Lent lent = lent_of(call.sandbox());
  const sandbox::NetworkSettings network =
      read_egress(call, json, is_on(json, "allow_internet_access"), lent.loan);
  const std::function<void(sandbox::Settings&)> remember = [&](sandbox::Settings& settings) {
    if (settings.lease) settings.lease->note = lent.loan.note();
  };
  co_await engine::replace_network(call.engine, lent.sandbox, network, remember);
  co_await call.reply_done();
}

}  // namespace

std::vector<Route> sandbox_routes() {
  return {{"POST", "/sandboxes", create},
          {"POST", "/v2/sandboxes", create},
          {"DELETE", "/sandboxes/{sandbox}", kill},
          {"POST", "/sandboxes/{sandbox}/connect", connect},
          {"POST", "/v2/sandboxes/{sandbox}/connect", connect},
          {"POST", "/sandboxes/{sandbox}/resume", connect},
          {"POST", "/sandboxes/{sandbox}/timeout", set_timeout},
          {"POST", "/sandboxes/{sandbox}/refreshes", refresh},
          {"POST", "/sandboxes/{sandbox}/pause", pause},
          {"POST", "/sandboxes/{sandbox}/fork", fork},
          {"PUT", "/sandboxes/{sandbox}/network", update_network}};
}

}  // namespace cubby::api::e2b
