#include "api/native/api.hpp"
#include "api/native/history_views.hpp"
#include "api/native/requests.hpp"
#include "api/native/views.hpp"
#include "base/text.hpp"
#include "engine/past.hpp"
#include "engine/transfer.hpp"
#include "fleet/summary.hpp"
#include "sandbox/recording.hpp"

namespace cubby::api {
namespace {

using sandbox::Sandbox;

Task<> list_checkpoints(Call& call) {
  const engine::SandboxPtr sandbox = call.sandbox();
  // The last command's may be on its way.
  (co_await sandbox->recorder().turn()).reset();
  const sandbox::Timeline timeline = sandbox->timeline(call.is_inside());
  std::vector<std::string> views;
  for (const store::Checkpoint& checkpoint : co_await timeline.list())
    views.push_back(checkpoint_view(*sandbox, checkpoint));
  if (sandbox->recorder().is_behind())
    call.exchange.add_header("Cubby-Deferred", percent_encode(sandbox->recorder().deferral()));
  co_await call.reply(200, array_view(views));
}

Task<> make_checkpoint(Call& call) {
  JsonInput json = co_await call.read_json();
  std::string label = read_label(json);
  const bool with_memory = json.flag("memory");
  const bool syncs = json.flag("sync");
  json.expect_no_more();
  const engine::SandboxPtr sandbox = call.sandbox();
  if (syncs) check_can_sync(call);
  if (syncs && !fleet::travels(*sandbox))
    fail(Errc::invalid_argument, "a throwaway sandbox is never uploaded");
  if (call.is_inside()) co_await sandbox->check_allowance();
  const store::Checkpoint checkpoint = co_await sandbox->checkpoint(std::move(label), with_memory);
  if (syncs) co_await sync_checkpoint(call, fleet::name_of(*sandbox), checkpoint.id);
  co_await call.reply(201, checkpoint_view(*sandbox, checkpoint));
}

Task<> get_diff(Call& call) {
  const bool as_patch = call.query_flag("patch");
  engine::DiffRequest request{.from = call.query("from"),
                              .to = call.query("to"),
                              .path = call.query("path").value_or(as_patch ? sandbox::kWorkspace : "/"),
                              .inside = call.is_inside()};
  if (!as_patch) request.format = change_view;
  const std::string type = as_patch ? "text/x-diff" : "application/x-ndjson";
  co_await engine::write_diff(call.engine.vault(), call.sandbox(), std::move(request), call.download(type));
  co_await call.end_download(type);
}

Task<> go_back(Call& call, bool is_undo) {
  JsonInput json = co_await call.read_json();
  // The agent's documents are not the sandbox's to change.
  Sandbox::Return request{.discards = json.flag("discard"),
                          .inside = call.is_inside(),
                          .keeps_state = json.flag("keep_state") || call.is_inside(),
                          .is_files_only = json.flag("files_only")};
  if (!is_undo) request.reference = json.require("checkpoint").string();
  if (const auto paths = json.find("paths")) {
    for (const JsonInput& path : paths->elements()) request.paths.push_back(path.bytes());
    if (request.paths.empty() || request.paths.size() > 1000)
      fail(Errc::invalid_argument, "'paths' must have 1 to 1000 paths");
  }
  json.expect_no_more();
  if (request.inside && request.discards) {
    fail(Errc::permission_denied, "from inside a sandbox, nothing can be discarded");
  }
  const engine::SandboxPtr sandbox = call.sandbox();
  if (request.inside) co_await sandbox->check_allowance();
  const Sandbox::Returned returned = co_await sandbox->go_back(std::move(request));
  co_await call.warn_of_image(returned.target);
  call.warn(sandbox->take_notice());
  co_await call.reply(200, return_view(*sandbox, returned));
}

Task<> restore(Call& call) {
  return go_back(call, /*is_undo=*/false);
}

Task<> undo(Call& call) {
  return go_back(call, /*is_undo=*/true);
}

Task<> fork(Call& call) {
  JsonInput json = co_await call.read_json();
  const std::vector<std::string> names = read_fork_names(json);
  std::optional<std::string> reference;
  if (const auto given = json.find("checkpoint")) reference = given->string();
  const auto memory = json.flag("memory") ? sandbox::WithMemory::yes : sandbox::WithMemory::no;
  std::optional<isolation::Kind> tier;
  if (const auto given = json.find("isolation")) tier = isolation::parse_kind(given->string());
  const std::shared_ptr<const sandbox::Recording> asked = read_recording(json);
  if (asked && memory == sandbox::WithMemory::yes)
    fail(Errc::invalid_argument,
         "a new recording starts from files alone, so it cannot be had with --memory");
  sandbox::check_name(names.back());
  const std::function<void(sandbox::Settings&)> adjust = [&](sandbox::Settings& settings) {
    if (tier) settings.isolation = tier;
    if (asked) sandbox::record_anew(settings, asked->seed);
  };
  json.expect_no_more();

  const std::vector<engine::SandboxPtr> forks =
      co_await call.engine.fork(call.sandbox(), reference, names, adjust, memory);
  std::string notice;
  for (const engine::SandboxPtr& sandbox : forks) notice = std::max(notice, sandbox->take_notice());
  call.warn(notice);
  call.warn(sandbox::determinism_warning(forks.at(0)->settings()));
  co_await call.warn_of_image(forks.at(0)->recorder().head());
  std::vector<std::string> views;
  views.reserve(forks.size());
  for (const engine::SandboxPtr& sandbox : forks) views.push_back(sandbox_view(call.engine, *sandbox));
  co_await call.reply(201, array_view(views));
}

Task<> export_sandbox(Call& call) {
  const std::string type = "application/vnd.cubby.export";
  co_await engine::export_sandbox(call.engine, call.sandbox(), call.query_flag("memory"),
                                  call.download(type));
  co_await call.end_download(type);
}

Task<> export_image(Call& call) {
  const std::string type = "application/x-tar";
  const auto feed = call.engine.library().new_feed(/*has_reader=*/false);
  const auto watch = call.exchange.on_hang_up([&] { feed->cancel(); });
  co_await engine::export_image(call.engine, call.sandbox(), call.query("at"), feed, call.download(type));
  co_await call.end_download(type);
}

Task<> import_sandbox(Call& call) {
  const Upload body = [&] { return call.exchange.read(); };
  engine::Import request{
      .owner = call.owner, .name = call.query("name"), .trusts_memory = call.query_flag("trust_memory")};
  if (const auto tier = call.query("isolation")) request.isolation = isolation::parse_kind(*tier);
  const engine::Imported imported = co_await engine::import_sandbox(call.engine, std::move(request), body);
  call.warn(join(imported.warnings, "; "));
  co_await call.reply(201, sandbox_view(call.engine, *imported.sandbox));
}

Task<> collect(Call& call) {
  if (call.query_flag("caches")) co_await call.engine.library().forget_steps(std::nullopt);
  const engine::Collected collected = co_await call.engine.collect();
  co_await call.reply(200, collection_view(collected));
}

Task<> check_store(Call& call) {
  const engine::Checked checked = co_await call.engine.upkeep().check();
  co_await call.reply(200, check_view(checked));
}

}  // namespace

std::vector<Route> history_routes() {
  constexpr Audience kInside = Audience::owners_and_sandboxes;
  return {{"GET", "/v1/sandboxes/{sandbox}/checkpoints", list_checkpoints, {}, kInside},
          {"POST", "/v1/sandboxes/{sandbox}/checkpoints", make_checkpoint, {}, kInside},
          {"GET", "/v1/sandboxes/{sandbox}/diff", get_diff, {"from", "to", "path", "patch"}, kInside},
          {"POST", "/v1/sandboxes/{sandbox}/restore", restore, {}, kInside},
          {"POST", "/v1/sandboxes/{sandbox}/undo", undo, {}, kInside},
          {"POST", "/v1/sandboxes/{sandbox}/fork", fork},
          {"GET", "/v1/sandboxes/{sandbox}/export", export_sandbox, {"memory"}},
          {"GET", "/v1/sandboxes/{sandbox}/oci", export_image, {"at"}},
          {"POST", "/v1/import", import_sandbox, {"name", "isolation", "trust_memory"}},
          {"POST", "/v1/gc", collect, {"caches"}, Audience::admins},
          {"POST", "/v1/fsck", check_store, {}, Audience::admins}};
}

}  // namespace cubby::api
