// What outlives sandboxes: documents in spaces, and volumes.
#include "api/json_output.hpp"
#include "api/native/api.hpp"

namespace cubby::api {
namespace {

using sandbox::Spaces;

Spaces::Name space_of(const Call& call) {
  return {.owner = call.owner, .space = call.parameters.at("space")};
}

std::optional<std::uint64_t> expected_version(const Call& call) {
  if (!call.query("if_version")) return std::nullopt;
  return call.query_number("if_version", 0, Spaces::kMaxVersion);
}

Json document_json(const Spaces::Name& name, const sandbox::Document& document) {
  return {{"space", name.space},
          {"key", document.key},
          {"version", document.version},
          {"size", document.size},
          {"updated", format_time(document.updated)}};
}

Task<> list_spaces(Call& call) {
  Json views = Json::array();
  std::vector<std::string> spaces =
      (co_await call.engine.roaming().absent(call.owner, engine::Name::Kind::space)).spaces;
  std::ranges::copy(call.engine.spaces().names(call.owner), std::back_inserter(spaces));
  std::ranges::sort(spaces);
  const std::vector<engine::SandboxPtr> all = co_await call.engine.list_everywhere(call.owner);
  for (const std::string& space : spaces) {
    Json& sandboxes = views.emplace_back(Json{{"space", space}})["sandboxes"] = Json::array();
    for (const engine::SandboxPtr& sandbox : all) {
      if (sandbox->settings().space == space) sandboxes.push_back(sandbox->record().name);
    }
  }
  co_await call.reply(200, line(views));
}

Task<> list_documents(Call& call) {
  const Spaces::Name name = space_of(call);
  Json views = Json::array();
  for (const sandbox::Document& document : co_await call.engine.spaces().list(name))
    views.push_back(document_json(name, document));
  co_await call.reply(200, line(views));
}

Task<> remove_space(Call& call) {
  const Spaces::Name name = space_of(call);
  if (!call.engine.spaces().tree(name).hash())
    fail(Errc::not_found, "the space {} has no documents; `cubby state ls` lists those that do",
         in_quotes(name.space));
  co_await call.engine.spaces().rewind(name, store::Pin());
  co_await call.reply_done();
}

Task<> get_document(Call& call) {
  const Spaces::Name name = space_of(call);
  auto [document, value] = co_await call.engine.spaces().get(name, call.parameters.at("key"));
  call.exchange.add_header("Cubby-Document-Version", std::to_string(document.version));
  if (call.exchange.head().get("accept").find(kJson) == std::string::npos)
    co_return co_await call.exchange.respond(200, "application/octet-stream", std::move(value));
  Json view = document_json(name, document);
  put_bytes(view, "value", value);
  co_await call.reply(200, line(view));
}

Task<> put_document(Call& call) {
  const Spaces::Name name = space_of(call);
  const std::optional<std::uint64_t> expected = expected_version(call);
  std::string value = co_await call.exchange.read_all(Spaces::kMaxValue);
  const sandbox::Document document =
      co_await call.engine.spaces().put(name, call.parameters.at("key"), std::move(value), expected);
  co_await call.reply(200, line(document_json(name, document)));
}

Task<> remove_document(Call& call) {
  co_await call.engine.spaces().remove(space_of(call), call.parameters.at("key"), expected_version(call));
  co_await call.reply_done();
}

Json volume_json(const store::VolumeRecord& volume, const std::vector<engine::SandboxPtr>& sandboxes) {
  return {{"name", volume.name},
          {"id", volume.id},
          {"created", format_time(volume.created)},
          {"sandboxes", engine::users_of(volume, sandboxes)}};
}

Task<> list_volumes(Call& call) {
  Json views = Json::array();
  const std::vector<engine::SandboxPtr> sandboxes = co_await call.engine.list_everywhere(call.owner);
  for (const store::VolumeRecord& volume : co_await call.engine.volumes_everywhere(call.owner))
    views.push_back(volume_json(volume, sandboxes));
  co_await call.reply(200, line(views));
}

Task<> create_volume(Call& call) {
  JsonInput json = co_await call.read_json();
  const std::string name = json.require("name").string();
  json.expect_no_more();
  const store::VolumeRecord volume = co_await call.engine.create_volume(call.owner, name);
  const Json view = volume_json(volume, {});
  co_await call.reply(201, line(view));
}

Task<> remove_volume(Call& call) {
  co_await call.engine.remove_volume(call.engine.volumes().get(call.owner, call.parameters.at("volume")));
  co_await call.reply_done();
}

}  // namespace

std::vector<Route> state_routes() {
  return {{"GET", "/v1/state", list_spaces},
          {"GET", "/v1/state/{space}", list_documents},
          {"DELETE", "/v1/state/{space}", remove_space},
          {"GET", "/v1/state/{space}/{key}", get_document},
          {"PUT", "/v1/state/{space}/{key}", put_document, {"if_version"}},
          {"DELETE", "/v1/state/{space}/{key}", remove_document, {"if_version"}},
          {"GET", "/v1/volumes", list_volumes},
          {"POST", "/v1/volumes", create_volume},
          {"DELETE", "/v1/volumes/{volume}", remove_volume}};
}

}  // namespace cubby::api
