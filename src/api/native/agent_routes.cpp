// What `cubby mcp` and `cubby e2b` need of the daemon.
#include "api/e2b/interpreter.hpp"
#include "api/e2b/network.hpp"
#include "api/json_output.hpp"
#include "api/mcp/over_http.hpp"
#include "api/mcp/protocol.hpp"
#include "api/native/progress.hpp"
#include "api/native/requests.hpp"
#include "engine/access.hpp"

namespace cubby::api {
namespace {

mcp::Project read_project(JsonInput json, const Call& call) {
  mcp::Project project{.id = json.require("id").string(),
                       .sandbox = json.require("sandbox").string(),
                       .is_named = json.flag("named"),
                       .has_folder = json.flag("folder"),
                       .may_apply = json.flag("apply"),
                       .images = json.strings("images"),
                       .settings = json.require("settings").string(),
                       .rules = json.require("rules").string(),
                       .env = json.strings_by_name("env")};
  if (auto network = json.find("network")) project.network = read_network(*network, call);
  json.expect_no_more();
  return project;
}

Task<> carry_mcp(Call& call) {
  const std::string body = co_await call.exchange.read_all(mcp::kMaxProjectMessage);
  JsonInput json = JsonInput::parse(body);
  mcp::Caller caller{.engine = call.engine,
                     .owner = call.owner,
                     .project = read_project(json.require("project"), call),
                     .done = json.strings_by_name("done")};
  const std::string text = json.require("message").bytes();
  json.expect_no_more();
  const auto watch = call.exchange.on_hang_up([&] { caller.cancel(); });
  Json view;
  try {
    const mcp::Answer answer = co_await mcp::answer(caller, mcp::Message::parse(text));
    view["reply"] = text_or_null(answer.text);
  } catch (const mcp::Need& need) {
    view["need"] = {{"step", need.step}, {"sandbox", need.sandbox}, {"labels", need.labels}};
  }
  co_await call.reply(200, line(view));
}

Task<> set_up_e2b(Call& call) {
  JsonInput json = co_await call.read_json();
  std::optional<std::vector<std::string>> ceiling;
  if (json.find("allow")) ceiling = json.strings("allow");
  const bool wants_key = json.flag("key");
  const bool wants_listener = json.flag("listen");
  json.expect_no_more();
  if ((wants_key || wants_listener || ceiling) && call.owner != engine::kLocalOwner)
    fail(Errc::permission_denied,
         "only the daemon's own machine can set that up; with a key, leave out --allow");

  Json view = Json::object();
  if (wants_listener) view["url"] = call.daemon.listen_on_loopback();
  view["domain"] = call.daemon.e2b_domain();
  if (wants_key) {
    view["key"] = co_await engine::provide_local_key(call.engine, ceiling);
    const e2b::Tenant tenant(*call.engine.keys().named(engine::kLocalKey));
    if (ceiling) co_await e2b::hold_to_policy(call.engine, tenant);
    view["allow"] = tenant.key.ceiling;
  }
  co_await call.reply(200, line(view));
}

Task<std::string> make_interpreter(engine::Engine& engine, build::Order order, std::string from,
                                   sandbox::Settings surroundings) {
  co_await e2b::build_interpreter(engine, std::move(order), std::move(from), std::move(surroundings));
  co_return line({{"name", e2b::kInterpreterTemplate}});
}

Task<> build_interpreter(Call& call) {
  JsonInput json = co_await call.read_json();
  const std::string from = json.text("from", engine::kBaseTemplate);
  sandbox::Settings surroundings;
  if (auto network = json.find("network")) surroundings.network = read_network(*network, call);
  json.expect_no_more();
  const LongWork work = [&](const build::Order& order) {
    return make_interpreter(call.engine, order, from, surroundings);
  };
  co_await answer_with_progress(call, work);
}

}  // namespace

std::vector<Route> agent_routes() {
  return {{"POST", "/v1/mcp", carry_mcp},
          {"POST", "/v1/e2b", set_up_e2b},
          {"POST", "/v1/e2b/interpreter", build_interpreter}};
}

}  // namespace cubby::api
