// Settings as JSON in the catalog. This is a stored format: keys may be added, and a reader must do without
// them.
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "sandbox/settings.hpp"

namespace cubby::sandbox {
namespace {

using nlohmann::json;

// JSON cannot hold them as they are unless they are UTF-8.
json store_bytes(const std::string& bytes) {
  return is_utf8(bytes) ? json(bytes) : json{{"base64", base64_encode(bytes)}};
}

std::string load_bytes(const json& stored) {
  if (stored.is_string()) return stored;
  return base64_decode(stored.at("base64").get<std::string>()).value_or("");
}

json store_rules(const std::vector<gateway::Rule>& rules) {
  json stored = json::array();
  for (const gateway::Rule& rule : rules) stored.push_back({{"kind", rule.kind()}, {"text", rule.text()}});
  return stored;
}

std::vector<gateway::Rule> load_rules(const json& stored) {
  std::vector<gateway::Rule> rules;
  for (const json& rule : stored)
    rules.push_back(gateway::Rule::parse(rule.at("text").get<std::string>(), rule.at("kind")));
  return rules;
}

json store_network(const NetworkSettings& network) {
  json stored{
      {"rules", store_rules(network.rules)}, {"secrets", network.secrets}, {"presets", json::object()}};
  for (const auto& [name, preset] : network.presets) {
    json& one = stored["presets"][name] = {{"rules", store_rules(preset.rules)},
                                           {"env", preset.env},
                                           {"files", json::object()},
                                           {"logins", json::object()}};
    for (const auto& [file, contents] : preset.files) one["files"][file] = store_bytes(contents);
    for (const auto& [url, sealed] : preset.logins) one["logins"][url] = store_bytes(sealed);
    for (const Cidr& network_denied : preset.except) one["except"].push_back(network_denied.text());
  }
  for (const HeaderRule& rule : network.header_rules)
    stored["headers"].push_back({{"hosts", rule.hosts.text()}, {"sealed", store_bytes(rule.sealed)}});
  if (const gateway::Peers& peers = network.peers; !peers.environment.empty())
    stored["peers"] = {
        {"environment", peers.environment}, {"own_name", peers.own_name}, {"names", peers.names}};
  return stored;
}

NetworkSettings load_network(const json& stored) {
  NetworkSettings network{.rules = load_rules(stored.at("rules")), .secrets = stored.at("secrets")};
  for (const auto& [name, one] : stored.at("presets").items()) {
    Preset& preset = network.presets[name] = {.rules = load_rules(one.at("rules")), .env = one.at("env")};
    for (const auto& [file, contents] : one.at("files").items()) preset.files[file] = load_bytes(contents);
    for (const auto& [url, sealed] : one.at("logins").items()) {
      preset.logins.push_back({.url = url, .sealed = load_bytes(sealed)});
    }
    for (const json& text : one.value("except", json::array()))
      preset.except.push_back(Cidr::parse(text.get<std::string>()));
  }
  for (const json& rule : stored.value("headers", json::array())) {
    network.header_rules.push_back(
        {.hosts = gateway::Rule::parse_for_secret(rule.at("hosts").get<std::string>()),
         .sealed = load_bytes(rule.at("sealed"))});
  }
  if (stored.contains("peers")) {
    const json& peers = stored["peers"];
    network.peers = {
        .environment = peers.at("environment"), .own_name = peers.at("own_name"), .names = peers.at("names")};
  }
  return network;
}

json store_service(const Service& service) {
  const Command& command = service.command;
  json stored{{"name", service.name},
              {"port", service.port},
              {"env", command.env},
              {"directory", store_bytes(command.directory)},
              {"user", command.user}};
  if (service.keeps_awake) stored["keep_awake"] = true;
  if (service.every.count() != 0)
    stored.update({{"every_ms", service.every.count()}, {"since_ms", to_epoch_ms(service.since)}});
  for (const std::string& argument : command.argv) stored["command"].push_back(store_bytes(argument));
  return stored;
}

// An export may have anything there.
Millis load_time(const json& stored, const char* key) {
  return std::clamp(Millis(stored.value(key, Millis::rep{0})), Millis(0), 2 * kMaxDuration);
}

Service load_service(const json& stored) {
  Service service{.name = stored.at("name"),
                  .command = {.env = stored.at("env"),
                              .directory = load_bytes(stored.at("directory")),
                              .user = stored.at("user")},
                  .port = stored.at("port"),
                  .keeps_awake = stored.value("keep_awake", false),
                  .every = load_time(stored, "every_ms"),
                  .since = WallTime(load_time(stored, "since_ms"))};
  for (const json& argument : stored.at("command")) service.command.argv.push_back(load_bytes(argument));
  return service;
}

std::shared_ptr<const Recording> load_recording(const json& stored) {
  Recording recording{.hostname = stored.at("hostname"),
                      .epoch = stored.at("epoch"),
                      .since = stored.at("since"),
                      .is_replay = stored.value("replay", false)};
  if (stored.contains("seed")) recording.seed = stored["seed"].get<std::uint64_t>();
  return std::make_shared<const Recording>(std::move(recording));
}

}  // namespace

std::string to_stored(const Settings& settings) {
  json stored{{"env", settings.env},
              {"path", settings.path},
              {"mounts", json::array()},
              {"throwaway", settings.throwaway},
              {"machine_id", settings.machine_id}};
  if (const auto& image = settings.image) {
    stored["image"] = {{"name", image->name}, {"config", image->config.json}, {"user", image->user}};
  }
  if (settings.directory != kWorkspace) stored["directory"] = settings.directory;
  if (!settings.history) stored["history"] = false;
  if (const auto& project = settings.project) {
    stored["project"] = {{"directory", store_bytes(project->directory)},
                         {"include", project->include},
                         {"exclude", project->exclude}};
  }
  for (const isolation::Mount& mount : settings.mounts) {
    stored["mounts"].push_back(
        {{"host", store_bytes(mount.host)}, {"guest", mount.guest}, {"read_only", mount.read_only}});
  }
  const auto put = [&](const char* key, const auto& value) {
    if (value) stored[key] = *value;
  };
  put("memory", settings.limits.memory);
  put("cpus", settings.limits.cpus);
  put("pids", settings.limits.pids);
  put("disk", settings.limits.disk);
  if (settings.ttl) stored["ttl_ms"] = settings.ttl->count();
  if (!settings.network.empty()) stored["network"] = store_network(settings.network);
  for (const Service& service : settings.services) stored["services"].push_back(store_service(service));
  for (const auto& [id, name, guest] : settings.volumes)
    stored["volumes"].push_back({{"id", id}, {"name", name}, {"guest", guest}});
  if (!settings.space.empty()) stored["space"] = settings.space;
  if (!settings.default_user.empty()) stored["user"] = settings.default_user;
  if (!settings.labels.empty()) stored["labels"] = settings.labels;
  if (const auto& lease = settings.lease) {
    stored["lease"] = {{"end_ms", to_epoch_ms(lease->end)},
                       {"span_ms", lease->span.count()},
                       {"ending", lease->ending},
                       {"note", lease->note}};
  }
  if (settings.isolation) stored["isolation"] = to_string(*settings.isolation);
  if (!settings.kernel.empty()) stored["kernel"] = settings.kernel;
  if (settings.idle) stored["idle_ms"] = settings.idle->count();
  if (!settings.pool.empty()) stored["pool"] = settings.pool;
  if (const auto& recording = settings.recording) {
    json& kept = stored["recording"] = {
        {"hostname", recording->hostname}, {"epoch", recording->epoch}, {"since", recording->since}};
    if (recording->seed) kept["seed"] = *recording->seed;
    if (recording->is_replay) kept["replay"] = true;
  }
  if (settings.is_paused) stored["paused"] = true;
  if (settings.is_serving) stored["serving"] = true;
  return stored.dump();
}

Settings from_stored(const std::string& text) {
  const json stored = json::parse(text);
  Settings settings{.env = stored.at("env"),
                    .path = stored.at("path"),
                    .throwaway = stored.at("throwaway"),
                    .machine_id = stored.at("machine_id"),
                    .history = stored.value("history", true)};
  if (stored.contains("image")) {
    const json& image = stored["image"];
    settings.image = {.name = image.at("name"),
                      .config = image::Config::parse(image.at("config").get<std::string>()),
                      .user = image.at("user")};
  }
  settings.directory = stored.value("directory", kWorkspace);
  if (stored.contains("project")) {
    const json& project = stored["project"];
    settings.project = {.directory = load_bytes(project.at("directory")),
                        .include = project.at("include"),
                        .exclude = project.at("exclude")};
  }
  for (const json& mount : stored.at("mounts")) {
    settings.mounts.push_back({.host = load_bytes(mount.at("host")),
                               .guest = mount.at("guest"),
                               .read_only = mount.at("read_only")});
  }
  const auto get = [&]<typename T>(const char* key, std::optional<T>& value) {
    if (stored.contains(key)) value = stored[key].template get<T>();
  };
  get("memory", settings.limits.memory);
  get("cpus", settings.limits.cpus);
  get("pids", settings.limits.pids);
  get("disk", settings.limits.disk);
  if (stored.contains("ttl_ms")) settings.ttl = Millis(stored["ttl_ms"].get<Millis::rep>());
  if (stored.contains("network")) settings.network = load_network(stored["network"]);
  for (const json& service : stored.value("services", json::array()))
    settings.services.push_back(load_service(service));
  for (const json& volume : stored.value("volumes", json::array()))
    settings.volumes.push_back(
        {.id = volume.at("id"), .name = volume.at("name"), .guest = volume.at("guest")});
  settings.space = stored.value("space", "");
  settings.default_user = stored.value("user", "");
  settings.labels = stored.value("labels", settings.labels);
  if (stored.contains("lease")) {
    const json& lease = stored["lease"];
    settings.lease = {.end = WallTime(Millis(lease.at("end_ms").get<Millis::rep>())),
                      .span = Millis(lease.at("span_ms").get<Millis::rep>()),
                      .ending = lease.at("ending"),
                      .note = lease.at("note")};
  }
  if (stored.contains("isolation"))
    settings.isolation = isolation::parse_kind(stored["isolation"].get<std::string>());
  if (stored.contains("idle_ms")) settings.idle = load_time(stored, "idle_ms");
  settings.kernel = stored.value("kernel", "");
  settings.pool = stored.value("pool", "");
  if (stored.contains("recording")) settings.recording = load_recording(stored["recording"]);
  settings.is_paused = stored.value("paused", false);
  settings.is_serving = stored.value("serving", false);
  return settings;
}

}  // namespace cubby::sandbox
