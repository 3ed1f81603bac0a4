#include "blueprint/service_reader.hpp"

#include "base/fs.hpp"
#include "base/inet.hpp"
#include "base/text.hpp"
#include "wire/image_name.hpp"

namespace cubby::blueprint {
namespace {

constexpr std::size_t kMaxInits = 32;
constexpr Millis kMaxHealthTimeout = std::chrono::minutes(30);

Reader::Keys limit_keys(Reader& reader, isolation::Limits& limits) {
  const auto key = [&](auto field, auto parse) {
    return [&reader, &limits, field, parse](const Node& node) {
      isolation::Limits one;
      one.*field = parse(reader.text(node));
      sandbox::check_limits(one);
      limits = one.over(limits);
    };
  };
  const auto count = [](const std::string& text) { return parse_number<std::uint64_t>(text).value_or(0); };
  return {{"memory", key(&isolation::Limits::memory, parse_size)},
          {"cpus", key(&isolation::Limits::cpus, parse_decimal)},
          {"pids", key(&isolation::Limits::pids, count)},
          {"disk", key(&isolation::Limits::disk, parse_size)}};
}

Build read_build(Reader& reader, const Node& node) {
  Build build{.context = "."};
  const auto context = [&](const Node& value) { build.context = reader.folder(reader.text(value)); };
  if (node.kind == Node::Kind::scalar) {
    context(node);
    return build;
  }
  reader.mapping(node, {{"context", context},
                        {"dockerfile", [&](const Node& value) { build.dockerfile = reader.text(value); }},
                        {"target", [&](const Node& value) { build.target = reader.text(value); }},
                        {"args", [&](const Node& value) { build.arguments = reader.variables(value); }}});
  if (!build.dockerfile.empty()) reader.file(join_path(build.context, build.dockerfile));
  return build;
}

Health read_health(Reader& reader, const Node& node) {
  Health health;
  const auto command = [&](const Node& value) { health.command = reader.command(value); };
  const auto path = [&](const Node& value) {
    health.path = reader.text(value);
    if (!health.path.starts_with('/') || health.path.find(' ') != std::string::npos ||
        printable(health.path) != health.path)
      fail(Errc::invalid_argument, "{} is not a URL's path, such as /health", in_quotes(health.path));
  };
  if (node.kind != Node::Kind::mapping) {
    const bool is_path = node.text.starts_with('/') && node.text.find(' ') == std::string::npos;
    is_path ? path(node) : command(node);
    return health;
  }
  reader.mapping(
      node,
      {{"command", command}, {"http", path}, {"path", path}, {"timeout", [&](const Node& value) {
                                                                health.timeout =
                                                                    parse_duration(reader.text(value));
                                                                if (health.timeout > kMaxHealthTimeout)
                                                                  fail(Errc::invalid_argument,
                                                                       "it can be {} at most",
                                                                       format_duration(kMaxHealthTimeout));
                                                              }}});
  if (!health.command.empty() && !health.path.empty())
    fail(Errc::invalid_argument, "give `command` or `http`, not both");
  return health;
}

bool names_a_file(const std::string& script) {
  const bool has_ending = to_lower(script).ends_with(".sql") || to_lower(script).ends_with(".sh");
  if (script.find_first_of("\n;<>|") != std::string::npos) return false;
  return script.find(' ') == std::string::npos ? has_ending || script.find('/') != std::string::npos
                                               : has_ending && script.starts_with('.');
}

Init read_init(Reader& reader, const Node& node) {
  Init init;
  std::optional<Init::Type> type;
  const auto script = [&](const Node& value) {
    init.script = reader.text(value);
    if (!names_a_file(init.script)) return;
    init.file = reader.path(init.script);
    if (const std::string* text = reader.file(init.file)) init.script = plain_text(*text);
  };
  const auto read_type = [&](const Node& value) {
    const std::string word = reader.text(value);
    if (word != "sql" && word != "shell")
      fail(Errc::invalid_argument, "{} is neither sql nor shell", in_quotes(word));
    type = word == "sql" ? Init::Type::sql : Init::Type::shell;
  };
  if (node.kind == Node::Kind::scalar) {
    script(node);
  } else {
    reader.mapping(node, {{"script", script}, {"type", read_type}, {"cache", [&](const Node& value) {
                                                                      init.may_be_cached = reader.flag(value);
                                                                    }}});
    if (member_of(node, "script") == nullptr) fail(Errc::invalid_argument, "init needs a `script`");
  }
  init.type = type.value_or(to_lower(init.file).ends_with(".sql") ? Init::Type::sql : Init::Type::shell);
  return init;
}

void read_dependencies(Reader& reader, const Node& node, Service& service) {
  const auto add = [&](const Node& name) { service.depends_on.emplace(reader.text(name), name.place); };
  // As Compose writes them, with conditions. Here each is waited for until it is healthy.
  if (node.kind == Node::Kind::mapping)
    return reader.pairs(node, [&](const Node& name, const Node&) { add(name); });
  reader.list(node, add);
}

// Those that say what it runs on.
Reader::Keys ground_keys(Reader& reader, Service& service) {
  const auto image = [&](const Node& value) {
    const std::string name = reader.text(value);
    if (name != wire::kHostImage) service.image = wire::ImageName::parse(name).text();
  };
  const auto rule = [&](const Node& value) {
    const std::string text = reader.text(value);
    service.allow.push_back(
        text.starts_with('@') ? text : gateway::Rule::parse(text, gateway::Rule::Kind::world).text());
  };
  const auto secret = [&](const Node& value) { service.secrets.push_back(reader.text(value)); };
  return {{"image", image},
          {"build", [&](const Node& value) { service.build = read_build(reader, value); }},
          {"copy", [&](const Node& value) { service.copy = reader.folder(reader.text(value)); }},
          {"deps", [&](const Node& value) { service.wants_dependencies = reader.flag(value); }},
          {"limits", [&](const Node& value) { reader.mapping(value, limit_keys(reader, service.limits)); }},
          {"isolation",
           [&](const Node& value) { service.isolation = isolation::parse_kind(reader.text(value)); }},
          {"allow", [&reader, rule](const Node& value) { reader.list(value, rule); }},
          {"secrets", [&reader, secret](const Node& value) { reader.list(value, secret); }}};
}

// Those that say what it runs, and when.
Reader::Keys running_keys(Reader& reader, Service& service) {
  const auto init = [&](const Node& value) {
    if (service.init.size() == kMaxInits) fail(Errc::too_large, "a service can have {} scripts", kMaxInits);
    service.init.push_back(read_init(reader, value));
  };
  return {
      {"command", [&](const Node& value) { service.command = reader.command(value); }},
      {"entrypoint", [&](const Node& value) { service.entrypoint = reader.command(value); }},
      {"user", [&](const Node& value) { service.user = reader.text(value); }},
      {"workdir", [&](const Node& value) { service.directory = sandbox::sandbox_path(reader.text(value)); }},
      {"env", [&](const Node& value) { service.env = reader.variables(value); }},
      {"depends_on", [&](const Node& value) { read_dependencies(reader, value, service); }},
      {"dependsOn", [&](const Node& value) { read_dependencies(reader, value, service); }},
      {"health", [&](const Node& value) { service.health = read_health(reader, value); }},
      {"init", [&reader, init](const Node& value) { reader.list(value, init); }}};
}

void check_together(Reader& reader, const Node& node, const Service& service) {
  const auto forbid = [&](bool is_wrong, std::string_view key, const std::string& why) {
    const Node* const value = member_of(node, key);
    if (is_wrong && value != nullptr) reader.complain(value->place, why);
  };
  forbid(service.build && !service.image.empty(), "build", "a service has `image` or `build`, not both");
  forbid(service.wants_dependencies && member_of(node, "copy") == nullptr, "deps",
         "`deps` installs those of the folder that `copy` names, and there is none");
  for (const std::string& secret : service.secrets)
    forbid(service.env.contains(secret), "secrets",
           in_quotes(secret) + " is both a secret and a variable, whose value the service would see");
}

}  // namespace

void read_service(Reader& reader, const Node& node, Service& service) {
  const auto name = [&](const Node& value) {
    const std::string given = reader.text(value);
    if (!service.name.empty() && given != service.name)
      fail(Errc::invalid_argument, "its key has named it {} already", in_quotes(service.name));
    service.name = given;
    service.place = value.place;
  };
  // As MicroStax and Compose write them. Any port can be reached, so only the first means anything here.
  const auto one_of_ports = [&](const Node& value) {
    const Node* const inner = member_of(value, "containerPort");
    const std::string text = reader.text(inner != nullptr ? *inner : value);
    const std::uint16_t port = parse_port(text.substr(text.rfind(':') + 1));
    if (service.port == 0) service.port = port;
  };
  Reader::Keys keys{{"name", name},
                    {"port", [&](const Node& value) { service.port = parse_port(reader.text(value)); }},
                    {"ports", [&](const Node& value) { reader.list(value, one_of_ports); }},
                    {"expose", [&](const Node& value) { service.is_exposed = reader.flag(value); }},
                    {"mock", [&](const Node& value) { service.mock = read_mock(reader, value); }}};
  keys.merge(ground_keys(reader, service));
  keys.merge(running_keys(reader, service));
  keys.merge(limit_keys(reader, service.limits));
  if (!node.is_null()) reader.mapping(node, keys);
  check_together(reader, node, service);
  // The rest describes the real service, for when the mock is switched off.
  if (service.mock) {
    service = {.name = service.name,
               .place = service.place,
               .mock = std::move(service.mock),
               .port = service.port,
               .is_exposed = service.is_exposed};
  }
}

}  // namespace cubby::blueprint
