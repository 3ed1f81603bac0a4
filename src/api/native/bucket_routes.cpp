// The bucket, and the fleet.
#include "api/json_output.hpp"
#include "api/native/api.hpp"
#include "fleet/node.hpp"

namespace cubby::api {
namespace {

using namespace std::chrono_literals;

constexpr Millis kUsualDrainPatience = 20s;

fleet::Node& node_of(const Call& call) {
  return *call.daemon.node;
}

engine::Name name_of(const Call& call) {
  return {.kind = engine::parse_kind(call.parameters.at("kind")),
          .owner = call.owner,
          .name = call.parameters.at("name")};
}

std::optional<Millis> read_span(JsonInput& json, const char* member) {
  const auto count = json.count(member, static_cast<std::uint64_t>(kMaxDuration.count()));
  return count ? std::optional(Millis(*count)) : std::nullopt;
}

Json remote_view(const Call& call) {
  const std::shared_ptr<fleet::Remote> remote = node_of(call).remote();
  const bucket::S3& s3 = remote->bucket().s3();
  const fleet::Remote::Backlog backlog = remote->backlog();
  const std::string problem = backlog.problem.empty() ? node_of(call).problem() : backlog.problem;
  return {{"url", s3.place().text()},
          {"endpoint", text_or_null(s3.place().endpoint)},
          {"node", remote->node()},
          {"evict_after_ms", remote->setup().evict_after_ms},
          {"grace_ms", remote->setup().grace_ms},
          {"behind", backlog.behind},
          {"lag_ms", backlog.lag.count()},
          {"evicted", backlog.away},
          {"problem", text_or_null(problem)},
          {"requests", s3.counts().requests.load()},
          {"sent_bytes", s3.counts().sent.load()},
          {"received_bytes", s3.counts().received.load()}};
}

Json head_view(const bucket::Version& version) {
  const fleet::Summary summary = fleet::Summary::of(version);
  return {{"kind", to_string(summary.name.kind)},
          {"name", summary.name.name},
          {"id", text_or_null(summary.id)},
          {"state", version.head.trees.empty() ? "not uploaded" : summary.state()},
          {"node", text_or_null(version.head.holder)},
          {"epoch", version.head.epoch},
          {"checkpoint", summary.name.kind == fleet::Kind::sandbox && !summary.sandboxes.empty()
                             ? Json(summary.sandboxes[0].checkpoint)
                             : Json()},
          {"uploaded", format_time(WallTime(Millis(version.head.made_ms)))}};
}

Task<> reply_with_head(Call& call, engine::Name name) {
  const fleet::HoldingPtr holding = node_of(call).remote()->find(name);
  bucket::Version version = holding ? holding->version : bucket::Version();
  if (!version.is_there()) version = co_await node_of(call).remote()->read(name);
  if (!version.is_there()) fail(Errc::not_found, "there is no {}", name.text());
  co_await call.reply(200, line(head_view(version)));
}

Task<> get_remote(Call& call) {
  return call.reply(200, line(remote_view(call)));
}

Task<> set_remote(Call& call) {
  JsonInput json = co_await call.read_json();
  const fleet::Wish wish{.place = bucket::Place::parse(json.require("url").string(), json.text("endpoint")),
                         .variables = json.strings_by_name("variables"),
                         .evict_after = read_span(json, "evict_after_ms"),
                         .grace = read_span(json, "grace_ms")};
  json.expect_no_more();
  for (const auto& [name, value] : wish.variables) {
    if (!name.starts_with("AWS_") || printable(name + value) != name + value ||
        name.find('=') != std::string::npos)
      fail(Errc::invalid_argument, "{} is not one of AWS's variables, or has a control character in it",
           in_quotes(name));
  }
  co_await node_of(call).set_remote(wish);
  co_await call.reply(200, line(remote_view(call)));
}

Task<> unset_remote(Call& call) {
  co_await node_of(call).unset_remote(call.query_flag("force"));
  co_await call.reply_done();
}

Task<> list_heads(Call& call) {
  Json views = Json::array();
  for (const bucket::Version& version : co_await node_of(call).heads(call.owner)) {
    if (!fleet::Summary::of(version).is_vacant()) views.push_back(head_view(version));
  }
  co_await call.reply(200, line(views));
}

Task<> push(Call& call) {
  JsonInput json = co_await call.read_json();
  const bool repairs = json.flag("repair");
  json.expect_no_more();
  const engine::Name name = node_of(call).remote()->resolve(name_of(call));
  // In a fleet, one that no node has is all in the bucket.
  if (!node_of(call).is_in_fleet() || node_of(call).remote()->is_here(name))
    co_await node_of(call).push(name, repairs);
  co_await reply_with_head(call, name);
}

Task<> pull(Call& call) {
  JsonInput json = co_await call.read_json();
  const bool is_forced = json.flag("force");
  json.expect_no_more();
  const engine::Name name = name_of(call);
  call.warn(join(co_await node_of(call).pull(name, is_forced), "; "));
  co_await reply_with_head(call, name);
}

Task<> remove_head(Call& call) {
  co_await node_of(call).remove(name_of(call), call.query_flag("force"));
  co_await call.reply_done();
}

Task<> collect(Call& call) {
  const bucket::Collected collected = co_await node_of(call).collect();
  const Json view{{"heads", collected.heads},
                  {"kept_packs", collected.kept},
                  {"condemned_packs", collected.condemned},
                  {"deleted_packs", collected.deleted},
                  {"grace_ms", collected.grace.count()}};
  co_await call.reply(200, line(view));
}

Task<> list_nodes(Call& call) {
  if (!node_of(call).is_in_fleet()) fail(Errc::conflict, "this daemon is in no fleet");
  Json views = Json::array();
  for (const fleet::Member& member : node_of(call).members()) {
    views.push_back({{"node", member.node},
                     {"self", member.node == node_of(call).remote()->node()},
                     {"ready", member.is_ready && !member.load.is_draining},
                     {"draining", member.load.is_draining},
                     {"running_sandboxes", member.load.running},
                     {"has_room", member.load.has_room()}});
  }
  return call.reply(200, line(views));
}

Task<> drain(Call& call) {
  JsonInput json = co_await call.read_json();
  const Millis patience = read_span(json, "patience_ms").value_or(kUsualDrainPatience);
  json.expect_no_more();
  co_await node_of(call).drain(patience);
  co_await call.reply_done();
}

}  // namespace

void check_can_sync(const Call& call) {
  node_of(call).remote();
}

Task<> sync_checkpoint(const Call& call, engine::Name name, std::string checkpoint) {
  try {
    co_await node_of(call).sync(std::move(name));
  } catch (const Error& error) {
    // A refusal by the bucket is not one of this request's key.
    fail(error.code() == Errc::conflict ? Errc::conflict : Errc::unavailable,
         "checkpoint {} was made here, but is not in the bucket: {}", checkpoint, error.what());
  }
}

void warn_of_gaps(const Call& call) {
  if (node_of(call).is_in_fleet() && node_of(call).remote()->bucket().s3().is_ailing())
    call.warn("the bucket does not answer, so the list may lack what is on no node");
}

std::vector<Route> bucket_routes() {
  return {{"GET", "/v1/remote", get_remote, {}, Audience::admins},
          {"PUT", "/v1/remote", set_remote, {}, Audience::admins},
          {"DELETE", "/v1/remote", unset_remote, {"force"}, Audience::admins},
          {"GET", "/v1/remote/heads", list_heads},
          {"POST", "/v1/remote/gc", collect, {}, Audience::admins},
          {"POST", "/v1/remote/{kind}/{name}/push", push},
          {"POST", "/v1/remote/{kind}/{name}/pull", pull},
          {"DELETE", "/v1/remote/{kind}/{name}", remove_head, {"force"}},
          {"GET", "/v1/fleet", list_nodes, {}, Audience::admins},
          {"POST", "/v1/fleet/drain", drain, {}, Audience::admins}};
}

}  // namespace cubby::api
