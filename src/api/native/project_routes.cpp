#include "api/native/api.hpp"
#include "api/native/history_views.hpp"
#include "api/native/requests.hpp"
#include "engine/first_files.hpp"
#include "wire/image_name.hpp"

namespace cubby::api {
namespace {

using wire::FrameKind;

engine::Exchange read_exchange(JsonInput& json, RequestBody& body) {
  engine::Exchange exchange{.folder = json.require("folder").bytes()};
  auto copy = read_copy(json, body);
  if (!copy)
    fail(Errc::invalid_argument, "the request needs 'archive' or 'archive_key', for the folder's files");
  exchange.copy = std::move(*copy);
  if (const auto rules = json.find("ignored")) exchange.ignored = rules->bytes();
  if (const auto rules = json.find("included")) exchange.included = rules->bytes();
  return exchange;
}

Task<engine::Copy> named_copy(Call& call) {
  const std::string name = call.query("image").value_or(std::string(wire::kHostImage));
  const build::ImagePtr image =
      name == wire::kHostImage ? nullptr : call.engine.library().get(call.owner, name);
  engine::Copy copy{.key = call.parameters.at("key")};
  copy.user = co_await engine::owner_of_copy(call.engine.vault(), image, call.query("user").value_or(""));
  co_return copy;
}

Task<> put_copy(Call& call) {
  engine::Copy copy = co_await named_copy(call);
  sandbox::check_key(copy.key);
  copy.archive = [&] { return call.exchange.read(); };
  co_await engine::ingest(call.engine.vault(), call.owner, copy,
                          call.engine.default_limits().disk.value_or(kMaxSize), /*to_mount=*/false);
  co_await call.reply_done();
}

Task<> get_copy(Call& call) {
  const engine::Copy copy = co_await named_copy(call);
  const bool is_there = co_await engine::has_copy(call.engine.vault(), call.owner, copy);
  if (!is_there) fail(Errc::not_found, "the daemon has no such copy");
  co_await call.reply_done();
}

Task<> apply(Call& call) {
  const engine::SandboxPtr sandbox = call.sandbox();
  RequestBody body(call.exchange);
  JsonInput json = co_await body.read_json();
  engine::Exchange exchange = read_exchange(json, body);
  const bool is_dry = json.flag("dry_run");
  json.expect_no_more();
  const engine::ApplyPlan plan =
      co_await engine::plan_apply(call.engine.vault(), sandbox, std::move(exchange));

  const std::function<void(const Sink&)> write = [&](const Sink& sink) {
    const auto send = [&](FrameKind kind, std::string_view payload) {
      std::string frame;
      wire::append_stream_frame(frame, kind, payload);
      sink(frame);
    };
    engine::describe_plan(
        call.engine.vault(), plan,
        [&](snapshot::Change change, const std::string& path) {
          send(FrameKind::out, change_view(change, path));
        },
        is_dry ? Sink() : [&](std::string_view part) { send(FrameKind::archive, part); });
    send(FrameKind::result, plan_view(plan.checkpoint));
  };
  const std::string type(wire::kStreamMediaType);
  co_await drain_writer(write, call.download(type));
  co_await call.end_download(type);
}

Task<> confirm_apply(Call& call) {
  JsonInput json = co_await call.read_json();
  const std::string folder = json.require("folder").bytes();
  const std::string checkpoint = json.require("checkpoint").string();
  json.expect_no_more();
  co_await engine::confirm_apply(call.engine.vault(), call.sandbox(), folder, checkpoint);
  co_await call.reply_done();
}

Task<> sync(Call& call) {
  const engine::SandboxPtr sandbox = call.sandbox();
  RequestBody body(call.exchange);
  JsonInput json = co_await body.read_json();
  engine::Exchange exchange = read_exchange(json, body);
  json.expect_no_more();
  const snapshot::ChangeList changes =
      co_await engine::sync(call.engine.vault(), sandbox, std::move(exchange));
  co_await call.reply(200, changes_view(changes));
}

}  // namespace

std::vector<Route> project_routes() {
  return {{"GET", "/v1/copies/{key}", get_copy, {"user", "image", "near"}},
          {"PUT", "/v1/copies/{key}", put_copy, {"user", "image", "near"}},
          {"POST", "/v1/sandboxes/{sandbox}/apply", apply},
          {"POST", "/v1/sandboxes/{sandbox}/applied", confirm_apply},
          {"POST", "/v1/sandboxes/{sandbox}/sync", sync}};
}

}  // namespace cubby::api
