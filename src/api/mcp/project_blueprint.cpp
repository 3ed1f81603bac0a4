#include "api/mcp/project_blueprint.hpp"

#include "base/fs.hpp"
#include "base/random.hpp"
#include "build/dependencies/install.hpp"
#include "build/dockerfile/builder.hpp"
#include "engine/first_files.hpp"
#include "wire/image_name.hpp"

namespace cubby::api::mcp {
namespace {

using blueprint::Service;
using engine::SandboxPtr;
using gateway::Rule;

constexpr std::size_t kMaxSources = 64_MiB;

Task<std::string> read_file(SandboxPtr sandbox, std::string path, std::size_t limit) {
  sandbox::FileRequest request{.path = std::move(path)};
  const auto operation = co_await sandbox->start_file_operation(std::move(request));
  co_return co_await operation->read_all(limit);
}

Task<> bring(SandboxPtr sandbox, std::string folder, std::string path, blueprint::Sources& sources) {
  std::size_t room = kMaxSources;
  for (const auto& file : sources.files) room -= file.second.size();
  try {
    std::string text = co_await read_file(sandbox, join_path(folder, path), room);
    sources.files[path] = std::move(text);
    co_return;
  } catch (const Error& error) {
    sources.unreadable[path] = error.what();
  }
  try {
    sandbox::FileRequest request{.operation = wire::Operation::stat, .path = join_path(folder, path) + "/."};
    const auto operation = co_await sandbox->start_file_operation(std::move(request));
    co_await operation->read_all(64_KiB);
  } catch (const Error&) {
    co_return;
  }
  sources.unreadable.erase(path);
  sources.folders.insert(path);
}

// Its rules become those parts of the ceiling's that it asks for. It throws if it asks for more.
sandbox::Settings within(const engine::Sandbox& ceiling, const Service& service) {
  const sandbox::NetworkSettings& allowed = ceiling.settings().network;
  const auto require = [](bool holds, const std::string& what) {
    if (!holds)
      fail(Errc::permission_denied, "{} is more than this sandbox has; only the user can give that", what);
  };
  sandbox::Settings settings{.limits = ceiling.settings().limits, .isolation = ceiling.settings().tier()};
  for (const std::string& text : service.allow) {
    if (text.starts_with('@')) {
      require(allowed.presets.contains(text.substr(1)), "allow: " + printable(text));
      settings.network.presets[text.substr(1)] = allowed.presets.at(text.substr(1));
      continue;
    }
    const Rule asked = Rule::parse(text, Rule::Kind::world);
    require(allowed.covers(asked), "allow: " + text);
    settings.network.rules.push_back(asked);
  }
  for (const std::string& secret : service.secrets)
    require(std::ranges::count(allowed.secrets, secret) > 0, "the secret " + in_quotes(secret));
  const isolation::Limits most = ceiling.limits();
  const auto fits = [](const auto& asked, const auto& limit) { return !asked || !limit || *asked <= *limit; };
  require(fits(service.limits.memory, most.memory), "its memory");
  require(fits(service.limits.cpus, most.cpus), "its cpus");
  require(fits(service.limits.pids, most.pids), "its pids");
  require(fits(service.limits.disk, most.disk), "its disk");
  if (service.isolation.value_or(settings.tier()) < settings.tier())
    fail(Errc::permission_denied, "its isolation is weaker than this sandbox's, which is {}",
         to_string(settings.tier()));
  return settings;
}

// The user's other images may hold anything. A key has all of its own.
void check_image(const Caller& caller, const engine::Sandbox& ceiling, const std::string& given) {
  const std::string name =
      given.empty() ? std::string(wire::kHostImage) : wire::ImageName::parse(given).text();
  const auto& own = ceiling.settings().image;
  if (!caller.project || name == (own ? own->name : wire::kHostImage) ||
      std::ranges::count(caller.project->images, name) > 0)
    return;
  fail(Errc::permission_denied,
       "the image {0} is not this sandbox's; the user can give it with `cubby mcp --allow-image {0}`", name);
}

// Stores a folder of the sandbox as a client's copy is stored.
Task<store::Pin> store_folder(Caller& caller, SandboxPtr sandbox, std::string path, engine::Copy copy) {
  sandbox::FileRequest request{.operation = wire::Operation::pack, .path = path + "/."};
  const auto operation = co_await sandbox->start_file_operation(std::move(request));
  copy.archive = [&] { return operation->read(); };
  const engine::Ingested ingested =
      co_await engine::ingest(caller.engine.vault(), caller.owner, copy,
                              sandbox->limits().disk.value_or(kMaxSize), /*to_mount=*/false);
  co_return ingested.tree;
}

Task<std::string> build_image(Caller& caller, build::Order order, const ProjectBlueprint& source,
                              const Service& service, sandbox::Settings settings) {
  const blueprint::Build build = service.build.value_or(blueprint::Build());
  const std::string context = join_path(dir_name(source.file), build.context);
  build::BuildRequest request{.target = build.target,
                              .name = fmt::format("blueprint:{}-{}", service.name,
                                                  fingerprint(source.sandbox->record().id + context)),
                              .settings = std::move(settings)};
  const std::string dockerfile =
      join_path(context, build.dockerfile.empty() ? "Dockerfile" : build.dockerfile);
  request.dockerfile = co_await read_file(source.sandbox, dockerfile, 1_MiB);
  for (const auto& [name, value] : build.arguments) request.arguments[name] = value;
  const auto plan = [&] { return build::images_needed(request); };
  const std::vector<std::string> needed = co_await caller.engine.vault().workers().run(plan);
  for (const std::string& image : needed) {
    check_image(caller, *source.sandbox, image);
    caller.engine.library().get(caller.owner, image);
  }
  const engine::Copy copy{.key = random_id()};
  request.context = co_await store_folder(caller, source.sandbox, context, copy);
  const build::ImagePtr image =
      co_await build::build_image(caller.engine.library(), order, std::move(request));
  co_return image->record.name;
}

Task<> add_copy(Caller& caller, build::Order order, const ProjectBlueprint& source, const Service& service,
                engine::Materials& materials) {
  const std::string name = service.build ? materials.image : service.image;
  build::InstallRequest request{
      .image = name.empty() ? nullptr : caller.engine.library().get(caller.owner, name),
      .settings = materials.settings,
      .may_install = true};
  request.owner_of_files = co_await engine::owner_of_copy(caller.engine.vault(), request.image, service.user);
  const engine::Copy copy{.key = random_id(), .user = request.owner_of_files};
  materials.copy = copy;
  request.project =
      co_await store_folder(caller, source.sandbox, join_path(dir_name(source.file), service.copy), copy);
  if (!service.wants_dependencies) co_return;
  request.settings.network = {.presets = source.sandbox->settings().network.presets};
  materials.dependencies =
      (co_await build::install_dependencies(caller.engine.library(), order, std::move(request))).id;
}

}  // namespace

Task<ProjectBlueprint> read_project_blueprint(Use& use) {
  ProjectBlueprint source;
  source.sandbox = co_await use.synced_sandbox();
  source.file = normal_path(Use::place(*source.sandbox, use.arguments.text("file", "cubby.yaml")));
  blueprint::Sources sources{.is_confined = true, .has_variables = false};
  sources.text = co_await read_file(source.sandbox, source.file, blueprint::kMaxBlueprint);
  const auto read = [&] { return blueprint::read(sources); };
  for (;;) {
    source.reading = co_await use.caller.engine.environments().workers().run(read);
    if (source.reading.is_complete()) break;
    for (const std::string& path : source.reading.wanted_paths)
      co_await bring(source.sandbox, dir_name(source.file), path, sources);
  }
  for (const Service& service : source.reading.blueprint.services) {
    try {
      within(*source.sandbox, service);
      if (!service.mock && !service.build) check_image(use.caller, *source.sandbox, service.image);
    } catch (const Error& error) {
      source.reading.errors.insert(
          {service.place, fmt::format("{}: {}", printable(service.name), error.what())});
    }
  }
  co_return source;
}

Task<engine::Materials> bring_materials(Use& use, build::Order order, const ProjectBlueprint& source,
                                        const Service& service) {
  engine::Materials materials{.settings = within(*source.sandbox, service)};
  try {
    if (service.build)
      materials.image = co_await build_image(use.caller, order, source, service, materials.settings);
    if (!service.copy.empty()) co_await add_copy(use.caller, order, source, service, materials);
  } catch (const Error& error) {
    materials.problem = error.what();
  }
  materials.settings.labels = use.labels();
  co_return materials;
}

}  // namespace cubby::api::mcp
