#include "api/native/requests.hpp"

#include "build/pull.hpp"
#include "engine/first_files.hpp"
#include "sandbox/recording.hpp"
#include "wire/image_name.hpp"

namespace cubby::api {
namespace {

using gateway::Rule;

isolation::Limits read_limits(JsonInput json) {
  isolation::Limits limits;
  if (const auto value = json.find("memory")) limits.memory = value->size();
  if (const auto value = json.find("cpus")) limits.cpus = value->number();
  if (const auto value = json.find("pids")) limits.pids = value->integer(kMaxSize);
  if (const auto value = json.find("disk")) limits.disk = value->size();
  json.expect_no_more();
  return limits;
}

isolation::Mount read_mount(JsonInput json) {
  isolation::Mount mount{.host = json.require("host").bytes(),
                         .guest = json.require("guest").string(),
                         .read_only = json.flag("read_only")};
  json.expect_no_more();
  return mount;
}

sandbox::Project read_project(JsonInput json) {
  sandbox::Project project{.directory = json.require("directory").bytes(),
                           .include = json.strings("include"),
                           .exclude = json.strings("exclude")};
  json.expect_no_more();
  return project;
}

void read_rules(JsonInput& json, const std::string& key, Rule::Kind kind, std::vector<Rule>& rules) {
  for (const std::string& text : json.strings(key)) rules.push_back(Rule::parse(text, kind));
}

sandbox::Preset read_preset(JsonInput json, const Call& call) {
  sandbox::Preset preset{.env = json.strings_by_name("env")};
  read_rules(json, "allow", Rule::Kind::world, preset.rules);
  read_rules(json, "allow_private", Rule::Kind::internal, preset.rules);
  read_rules(json, "routes", Rule::Kind::route, preset.rules);
  if (const auto files = json.find("files")) {
    for (const auto& [name, contents] : files->members()) preset.files[name] = contents.bytes();
  }
  if (const auto logins = json.find("logins")) {
    for (const auto& [given, value] : logins->members()) {
      const std::string url = Url::parse(given).text();
      const std::string authorization = value.string();
      gateway::check_credential(authorization);
      preset.logins.push_back({.url = url,
                               .sealed = call.engine.keyring().sealer().seal(
                                   authorization, sandbox::login_purpose(call.owner, url))});
    }
  }
  json.expect_no_more();
  return preset;
}

sandbox::Command read_command(JsonInput& json) {
  sandbox::Command command{.env = json.strings_by_name("env")};
  if (const auto argv = json.find("command")) {
    for (const JsonInput& argument : argv->elements()) command.argv.push_back(argument.bytes());
  }
  if (const auto directory = json.find("directory"))
    command.directory = sandbox::sandbox_path(directory->bytes());
  if (const auto user = json.find("user")) command.user = user->string();
  return command;
}

}  // namespace

std::optional<Millis> read_duration(JsonInput& json, const std::string& key) {
  const auto value = json.find(key);
  if (!value) return std::nullopt;
  return Millis(value->integer(static_cast<std::uint64_t>(kMaxDuration.count())));
}

sandbox::NetworkSettings read_network(JsonInput& json, const Call& call) {
  sandbox::NetworkSettings given{.secrets = json.strings("secrets")};
  read_rules(json, "allow", Rule::Kind::world, given.rules);
  read_rules(json, "allow_private", Rule::Kind::internal, given.rules);
  read_rules(json, "routes", Rule::Kind::route, given.rules);
  if (const auto presets = json.find("presets")) {
    for (const auto& [name, preset] : presets->members()) given.presets[name] = read_preset(preset, call);
  }
  json.expect_no_more();
  sandbox::NetworkSettings network;
  network.add(given);
  return network;
}

std::shared_ptr<const sandbox::Recording> read_recording(JsonInput& json) {
  sandbox::Recording recording{.seed = json.count("seed", sandbox::kMaxSeed)};
  const auto is_deterministic = json.find("deterministic");
  if (recording.seed && is_deterministic && !is_deterministic->boolean())
    fail(Errc::invalid_argument, "a 'seed' makes a sandbox deterministic");
  if (json.flag("deterministic")) recording.seed = recording.seed.value_or(0);
  if (!json.flag("record") && !recording.seed) return nullptr;
  return std::make_shared<const sandbox::Recording>(std::move(recording));
}

sandbox::Service read_service(JsonInput& json) {
  json.require("command");
  sandbox::Service service{.name = json.require("name").string(), .command = read_command(json)};
  service.keeps_awake = json.flag("keep_awake");
  service.every = read_duration(json, "every_ms").value_or(Millis(0));
  if (const auto port = json.find("port")) service.port = parse_port(std::to_string(port->integer(kMaxSize)));
  json.expect_no_more();
  return service;
}

std::optional<engine::Copy> read_copy(JsonInput& json, RequestBody& body) {
  engine::Copy copy;
  if (const auto key = json.find("archive_key")) copy.key = key->string();
  if (copy.key.size() > 200) fail(Errc::too_large, "'archive_key' may have 200 bytes at most");
  if (json.flag("archive")) copy.archive = body.archive();
  return copy.archive || !copy.key.empty() ? std::optional(std::move(copy)) : std::nullopt;
}

void read_surroundings(JsonInput& json, const Call& call, sandbox::Settings& settings) {
  if (const auto limits = json.find("limits")) settings.limits = read_limits(*limits);
  if (const auto tier = json.find("isolation")) settings.isolation = isolation::parse_kind(tier->string());
  if (const auto kernel = json.find("kernel")) settings.kernel = kernel->string();
  settings.path = json.strings("path");
  if (const auto mounts = json.find("mounts")) {
    for (const JsonInput& mount : mounts->elements()) settings.mounts.push_back(read_mount(mount));
  }
  if (auto network = json.find("network")) settings.network = read_network(*network, call);
}

Task<build::ImagePtr> read_image(JsonInput& json, const Call& call) {
  const auto given = json.find("image");
  if (!given || given->string() == wire::kHostImage) co_return nullptr;
  const build::Order order = call.engine.order(call.owner, /*has_reader=*/false);
  const auto watch = call.exchange.on_hang_up([&] { order.feed->cancel(); });
  co_return co_await build::find_or_pull(call.engine.library(), order, given->string());
}

Task<engine::NewSandbox> read_new_sandbox(JsonInput& json, RequestBody& body, const Call& call) {
  engine::NewSandbox request{
      .owner = call.owner,
      .settings = {.env = json.strings_by_name("env"), .ttl = read_duration(json, "ttl_ms")}};
  sandbox::Settings& settings = request.settings;
  if (const auto name = json.find("name")) request.name = name->string();
  read_surroundings(json, call, settings);
  settings.idle = read_duration(json, "idle_ms");
  if (const auto pool = json.find("pool")) sandbox::check_name(request.pool = pool->string());
  if (const auto history = json.find("history")) settings.history = history->boolean();
  if (const auto project = json.find("project")) settings.project = read_project(*project);
  settings.labels = json.strings_by_name("labels");
  settings.recording = read_recording(json);
  if (const auto space = json.find("space")) sandbox::check_name(settings.space = space->string());
  if (const auto volumes = json.find("volumes")) {
    for (JsonInput& use : volumes->elements()) {
      const store::VolumeRecord& volume = call.engine.volumes().get(call.owner, use.require("name").string());
      settings.volumes.push_back(
          {.id = volume.id, .name = volume.name, .guest = use.require("guest").string()});
      use.expect_no_more();
    }
  }
  if (const auto id = json.find("dependencies")) request.dependencies = id->string();
  request.copy = read_copy(json, body);
  if (request.copy) request.copy->user.clear();
  json.find("image");
  json.expect_no_more();
  request.image = co_await read_image(json, call);
  co_return request;
}

Task<RunRequest> read_run_request(JsonInput& json, RequestBody& body, const Call& call) {
  RunRequest request{.job = read_job_request(json, body), .sandbox = {.owner = call.owner}};
  std::optional<std::vector<std::string>> entrypoint;
  if (json.find("entrypoint")) entrypoint = json.strings("entrypoint");
  std::optional<JsonInput> settings = json.find("sandbox");
  if (!entrypoint && !(settings && settings->find("image"))) json.require("command");
  json.expect_no_more();
  if (settings) request.sandbox = co_await read_new_sandbox(*settings, body, call);
  engine::complete_run(request.sandbox, entrypoint, request.job.command);
  request.sandbox.settings.throwaway = true;
  if (request.sandbox.copy) request.sandbox.copy->user = request.job.command.user;
  co_return request;
}

std::string read_label(JsonInput& json) {
  const auto given = json.find("label");
  if (given) sandbox::check_label(given->string());
  return given ? given->string() : "";
}

std::vector<std::string> read_fork_names(JsonInput& json) {
  constexpr std::uint64_t kMaxForks = 1000;
  const std::string stem = json.require("name").string();
  const std::optional<std::uint64_t> count = json.count("count", kMaxForks);
  if (!count) return {stem};
  if (*count == 0) fail(Errc::invalid_argument, "'count' must be 1 or more");
  std::vector<std::string> names;
  while (names.size() < *count) names.push_back(fmt::format("{}-{}", stem, names.size() + 1));
  return names;
}

wire::WindowSize read_window(JsonInput json) {
  wire::WindowSize window;
  if (const auto rows = json.find("rows")) {
    window.rows = static_cast<std::uint16_t>(rows->integer(UINT16_MAX));
  }
  if (const auto columns = json.find("columns")) {
    window.columns = static_cast<std::uint16_t>(columns->integer(UINT16_MAX));
  }
  json.expect_no_more();
  return window;
}

JobRequest read_job_request(JsonInput& json, const RequestBody& body) {
  JobRequest request{.command = read_command(json), .detach = json.flag("detach")};
  sandbox::Command& command = request.command;
  command.timeout = read_duration(json, "timeout_ms");
  if (const auto key = json.find("key")) sandbox::check_key(command.key = key->string());
  command.is_part_of_sync = json.flag("part_of_sync");
  command.may_sleep = json.flag("may_sleep");
  if (const auto terminal = json.find("terminal")) command.terminal = read_window(*terminal);
  if (const auto input = json.find("stdin")) {
    if (!input->is_boolean()) request.input = input->bytes();
    if (request.input && !command.key.empty()) command.input_digest = crypto::digest(*request.input);
    command.has_input = request.input || input->boolean();
  }
  if (request.detach && request.input && request.input->size() > wire::kInputCredit) {
    fail(Errc::too_large, "a detached job's 'stdin' is limited to {}; set it to true and use the input route",
         format_size(wire::kInputCredit));
  }
  // A terminal stays open for whoever attaches next.
  command.input_is_tied = !command.terminal && (request.input || (body.is_stream() && !request.detach));
  return request;
}

}  // namespace cubby::api
