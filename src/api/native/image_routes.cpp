#include "api/json_output.hpp"
#include "api/native/progress.hpp"
#include "api/native/requests.hpp"
#include "api/native/views.hpp"
#include "build/dockerfile/builder.hpp"
#include "build/import.hpp"
#include "build/pull.hpp"
#include "engine/first_files.hpp"
#include "wire/image_name.hpp"

namespace cubby::api {
namespace {

using build::ImagePtr;
using build::Order;

std::string image_view(const build::Image& image) {
  const store::ImageRecord& record = image.record;
  return line({{"name", record.name},
               {"id", record.id},
               {"digest", text_or_null(record.digest)},
               {"size", record.size},
               {"created", format_time(record.created)},
               {"config", Json::parse(record.config)}});
}

Task<std::string> view_of(Task<ImagePtr> making) {
  const ImagePtr image = co_await std::move(making);
  co_return image_view(*image);
}

std::string not_host(const std::string& name) {
  if (name == wire::kHostImage)
    fail(Errc::invalid_argument, "`host` is the built-in image, and cannot be pulled, replaced or removed");
  return name;
}

// For an image that is made here.
std::string new_name(const std::string& given) {
  const wire::ImageName name = wire::ImageName::parse(not_host(given));
  if (!name.digest.empty())
    fail(Errc::invalid_argument, "only a registry gives an image a digest; use a tag");
  return name.text();
}

Task<> list_images(Call& call) {
  std::vector<std::string> views;
  for (const ImagePtr& image : call.engine.library().list(call.owner)) views.push_back(image_view(*image));
  co_await call.reply(200, array_view(views));
}

Task<> get_image(Call& call) {
  co_await call.reply(200, image_view(*call.engine.library().get(call.owner, call.parameters.at("image"))));
}

Task<> remove_image(Call& call) {
  build::Library& library = call.engine.library();
  co_await library.remove(library.get(call.owner, not_host(call.parameters.at("image"))));
  co_await call.reply_done();
}

Task<> pull_image(Call& call) {
  JsonInput json = co_await call.read_json();
  const std::string name = not_host(json.require("name").string());
  image::Login login;
  if (auto given = json.find("login")) {
    login = {.user = given->text("user"),
             .password = given->text("password"),
             .identity_token = given->text("identity_token"),
             .token = given->text("token")};
    given->expect_no_more();
  }
  json.expect_no_more();
  const LongWork work = [&](const Order& order) {
    return view_of(build::pull(call.engine.library(), order, name, login));
  };
  co_await answer_with_progress(call, work);
}

Task<> import_image(Call& call) {
  const build::ImportRequest request{.name = new_name(call.required_query("name")),
                                     .selected = call.query("select").value_or(""),
                                     .archive = [&] { return call.exchange.read(); }};
  const LongWork work = [&](const Order& order) {
    return view_of(build::import_image(call.engine.library(), order, request));
  };
  co_await answer_with_progress(call, work);
}

build::BuildRequest read_dockerfile(JsonInput& json) {
  build::BuildRequest request{.dockerfile = json.require("dockerfile").bytes(),
                              .target = json.text("target")};
  for (const auto& [name, value] : json.strings_by_name("arguments")) request.arguments[name] = value;
  return request;
}

Task<> plan_build(Call& call) {
  JsonInput json = co_await call.read_json();
  const build::BuildRequest request = read_dockerfile(json);
  json.expect_no_more();
  const std::vector<std::string> images =
      co_await call.engine.vault().workers().run([&] { return build::images_needed(request); });
  const std::string view = line({{"images", images}});
  co_await call.reply(200, view);
}

// The rights are checked here too, since ADD fetches with no sandbox, and a cached step needs none.
sandbox::Settings read_workshop(JsonInput& json, const Call& call) {
  sandbox::Settings settings;
  read_surroundings(json, call, settings);
  call.engine.keys().rights_of(call.owner).check_settings(settings, call.engine.default_limits());
  call.engine.check_secrets(call.owner, settings.network);
  return sandbox::checked(std::move(settings));
}

Task<store::Pin> ingest(const Call& call, engine::Copy copy, std::optional<std::uint64_t> limit) {
  const std::uint64_t bytes = limit.value_or(call.engine.default_limits().disk.value_or(kMaxSize));
  const engine::Ingested ingested =
      co_await engine::ingest(call.engine.vault(), call.owner, std::move(copy), bytes, /*to_mount=*/false);
  co_return ingested.tree;
}

Task<> build_image(Call& call) {
  RequestBody body(call.exchange);
  JsonInput json = co_await body.read_json();
  build::BuildRequest request = read_dockerfile(json);
  request.name = new_name(json.require("name").string());
  request.uses_cache = !json.flag("no_cache");
  request.settings = read_workshop(json, call);
  if (!request.settings.mounts.empty() || !request.settings.path.empty())
    fail(Errc::invalid_argument,
         "a build takes no 'mounts' or 'path', since its image would depend on this machine");
  const std::optional<engine::Copy> context = read_copy(json, body);
  json.expect_no_more();
  if (context) request.context = co_await ingest(call, *context, request.settings.limits.disk);
  const LongWork work = [&](const Order& order) {
    return view_of(build::build_image(call.engine.library(), order, request));
  };
  co_await answer_with_progress(call, work);
}

Task<std::string> install(build::Library& library, Order order, build::InstallRequest request) {
  const build::Installed installed =
      co_await build::install_dependencies(library, std::move(order), std::move(request));
  co_return line(
      {{"id", text_or_null(installed.id)}, {"cached", installed.was_cached}, {"presets", installed.presets}});
}

Task<> install_dependencies(Call& call) {
  RequestBody body(call.exchange);
  JsonInput json = co_await body.read_json();
  build::InstallRequest request{.settings = read_workshop(json, call), .may_install = !json.flag("dry_run")};
  std::optional<engine::Copy> copy = read_copy(json, body);
  if (!copy)
    fail(Errc::invalid_argument, "the request needs 'archive' or 'archive_key', for the project's files");
  const std::string user = json.text("user");
  json.find("image");
  json.expect_no_more();
  request.image = co_await read_image(json, call);
  copy->user = request.owner_of_files =
      co_await engine::owner_of_copy(call.engine.vault(), request.image, user);
  request.project = co_await ingest(call, *copy, request.settings.limits.disk);
  const LongWork work = [&](const Order& order) { return install(call.engine.library(), order, request); };
  co_await answer_with_progress(call, work);
}

}  // namespace

std::vector<Route> image_routes() {
  return {{"GET", "/v1/images", list_images},
          {"POST", "/v1/images/pull", pull_image},
          {"POST", "/v1/images/import", import_image, {"name", "select"}},
          {"POST", "/v1/images/plan", plan_build},
          {"POST", "/v1/images/build", build_image},
          {"GET", "/v1/images/{image}", get_image},
          {"DELETE", "/v1/images/{image}", remove_image},
          {"POST", "/v1/dependencies", install_dependencies, {"near"}}};
}

}  // namespace cubby::api
