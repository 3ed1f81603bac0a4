// Checking a blueprint, and making an environment of it. The daemon reads no file or variable of its own for
// either: all that a blueprint refers to comes in the request.
#include "api/embedded.hpp"
#include "api/native/api.hpp"
#include "api/native/environment_views.hpp"
#include "api/native/progress.hpp"
#include "api/native/requests.hpp"
#include "engine/environments/creation.hpp"

namespace cubby::api {
namespace {

constexpr std::size_t kMaxRequest = 64_MiB;

Task<JsonInput> read_large_json(Call& call) {
  const std::string text = co_await call.exchange.read_all(kMaxRequest);
  const auto parse = [&] { return JsonInput::parse(text); };
  co_return co_await call.engine.environments().workers().run(parse);
}

Task<blueprint::Reading> read_blueprint(Call& call, JsonInput& json, bool may_ask) {
  blueprint::Sources sources{.text = json.require("blueprint").bytes(),
                             .unreadable = json.strings_by_name("unreadable"),
                             .is_confined = !call.is_admin(),
                             .has_variables = may_ask};
  if (const auto variables = json.find("variables")) {
    for (const auto& [name, value] : variables->members())
      sources.variables[name] = value.raw().is_null() ? std::nullopt : std::optional(value.bytes());
  }
  if (const auto files = json.find("files")) {
    for (const auto& [path, contents] : files->members()) sources.files[path] = contents.bytes();
  }
  for (std::string& path : json.strings("folders")) sources.folders.insert(std::move(path));
  const auto read = [&] { return blueprint::read(sources); };
  co_return co_await call.engine.environments().workers().run(read);
}

engine::Materials read_materials(JsonInput json, const Call& call) {
  engine::Materials materials{.image = json.text("image"),
                              .dependencies = json.text("dependencies"),
                              .problem = json.text("problem")};
  if (const auto key = json.find("archive_key")) materials.copy = engine::Copy{.key = key->string()};
  if (auto network = json.find("network")) materials.settings.network = read_network(*network, call);
  json.expect_no_more();
  return materials;
}

Task<> get_schema(Call& call) {
  co_await call.reply(200, std::string(blueprint_schema()));
}

Task<> validate(Call& call) {
  JsonInput json = co_await read_large_json(call);
  blueprint::Reading reading = co_await read_blueprint(call, json, /*may_ask=*/true);
  json.expect_no_more();
  co_await call.reply(200, line(reading_view(call.engine.library(), call.owner, std::move(reading))));
}

Task<std::string> create_and_view(engine::Environments& all, build::Order order,
                                  engine::NewEnvironment request) {
  const engine::EnvironmentPtr environment =
      co_await engine::create_environment(all, std::move(order), std::move(request));
  co_return line(environment_view(*environment));
}

Task<> create(Call& call) {
  JsonInput json = co_await read_large_json(call);
  engine::NewEnvironment request{
      .name = json.text("name"), .ttl = read_duration(json, "ttl_ms"), .uses_cache = !json.flag("no_cache")};
  request.recording = read_recording(json);
  blueprint::Reading reading = co_await read_blueprint(call, json, /*may_ask=*/false);
  if (const auto materials = json.find("materials")) {
    for (const auto& [name, one] : materials->members()) request.materials[name] = read_materials(one, call);
  }
  json.expect_no_more();
  if (!reading.is_complete()) {
    fail(Errc::invalid_argument, "the blueprint refers to {}, which is in neither 'files' nor 'folders'",
         in_quotes(*reading.wanted_paths.begin()));
  }
  if (!reading.errors.empty())
    throw Error(Errc::invalid_argument, problems_text("blueprint", reading.errors));
  request.blueprint = std::move(reading.blueprint);
  const LongWork work = [&](const build::Order& order) {
    return create_and_view(call.engine.environments(), order, std::move(request));
  };
  co_await answer_with_progress(call, work);
}

}  // namespace

std::vector<Route> blueprint_routes() {
  return {{"GET", "/v1/blueprints/schema.json", get_schema},
          {"POST", "/v1/blueprints/validate", validate},
          {"POST", "/v1/environments", create}};
}

}  // namespace cubby::api
