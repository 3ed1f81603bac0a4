#include "daemon/config.hpp"

#include <sys/statvfs.h>
#include <unistd.h>

#include <functional>
#include <map>
#include <set>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/host.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "document/yaml.hpp"
#include "sandbox/settings.hpp"
#include "wire/image_name.hpp"

namespace cubby::daemon {
namespace {

using document::Node;

// Walks the settings, and knows the line of the one that is being read.
class YamlReader {
 public:
  explicit YamlReader(document::NodePtr root) : node_(std::move(root)) {}

  std::size_t line() const { return node_->place.line; }

  std::string scalar() const {
    if (node_->kind != Node::Kind::scalar) fail(Errc::invalid_argument, "a single value belongs here");
    return node_->text;
  }

  // A single value is a list of one.
  std::vector<std::string> scalars() const {
    if (node_->kind == Node::Kind::mapping) fail(Errc::invalid_argument, "a list of values belongs here");
    if (node_->kind == Node::Kind::scalar) return {node_->text};
    std::vector<std::string> values;
    values.reserve(node_->items.size());
    for (const document::NodePtr& item : node_->items) values.push_back(YamlReader(item).scalar());
    return values;
  }

  // Calls the reader of each key. An empty value is an empty mapping.
  void mapping(const std::map<std::string, std::function<void()>>& readers) {
    const document::NodePtr whole = node_;
    if (whole->kind == Node::Kind::list || (!whole->text.empty() && !whole->is_null()))
      fail(Errc::invalid_argument, "lines of the form `key: value` belong here");
    for (std::set<std::string> seen; const auto& [name, value] : whole->members) {
      node_ = name;
      const std::string& key = name->text;
      if (!readers.contains(key)) {
        std::vector<std::string> known;
        known.reserve(readers.size());
        for (const auto& reader : readers) known.push_back(reader.first);
        fail(Errc::invalid_argument, "unknown setting {}; those that belong here are {}", in_quotes(key),
             join(known, ", "));
      }
      if (!seen.insert(key).second) fail(Errc::invalid_argument, "{} is set twice", key);
      node_ = value;
      in_context(key, readers.at(key));
    }
  }

 private:
  document::NodePtr node_;
};

document::NodePtr parse_document(std::string_view text) {
  try {
    return document::parse_yaml(text, 2_MiB);
  } catch (const document::SyntaxError& error) {
    fail(error.code(), "line {}: {}", error.place().line, error.what());
  }
}

std::uint64_t whole_number(const std::string& text, std::uint64_t max) {
  const auto number = parse_number<std::uint64_t>(text);
  if (!number || *number > max) {
    fail(Errc::invalid_argument, "{} is not a whole number from 0 to {}", in_quotes(text), max);
  }
  return *number;
}

void read_limits(YamlReader& yaml, isolation::Limits& limits) {
  const auto setter = [&](auto& field, auto parse) {
    return [&, parse] {
      field = parse(yaml.scalar());
      sandbox::check_limits(limits);
    };
  };
  yaml.mapping(
      {{"memory", setter(limits.memory, parse_size)},
       {"cpus", setter(limits.cpus, parse_decimal)},
       {"pids", setter(limits.pids, [](const std::string& text) { return whole_number(text, kMaxSize); })},
       {"disk", setter(limits.disk, parse_size)}});
}

void read_history(YamlReader& yaml, sandbox::HistorySettings& history) {
  yaml.mapping({{"keep", [&] { history.keep = whole_number(yaml.scalar(), 1'000'000); }},
                {"memory_cache", [&] { history.memory_cache = parse_size(yaml.scalar()); }},
                {"layer_cache", [&] { history.layer_cache = parse_size(yaml.scalar()); }},
                {"watches", [&] {
                   history.watches = std::min(history.watches, whole_number(yaml.scalar(), kMaxSize));
                 }}});
}

void read_images(YamlReader& yaml, build::ImageSettings& images) {
  const auto insecure = [&] {
    for (const std::string& registry : yaml.scalars()) {
      images.insecure.push_back(wire::ImageName::parse(registry + "/any").registry);
      if (images.insecure.back() == wire::kDefaultRegistry)
        fail(Errc::invalid_argument, "{} is not the HOST or HOST:PORT of a registry", in_quotes(registry));
    }
  };
  yaml.mapping({{"mirror", [&] { images.mirror = Url::parse(yaml.scalar()); }},
                {"insecure", insecure},
                {"max_size", [&] { images.max_size = parse_size(yaml.scalar()); }}});
}

std::string absolute_path(const std::string& text) {
  if (!text.starts_with('/') || text.find('\0') != std::string::npos) {
    fail(Errc::invalid_argument, "{} is not an absolute path", in_quotes(text));
  }
  return text;
}

void read_listening(YamlReader& yaml, Listening& listening,
                    std::map<std::string, std::function<void()>> readers) {
  readers["listen"] = [&] { listening.address = Endpoint::parse(yaml.scalar()); };
  readers["tls_cert"] = [&] { listening.tls_cert = absolute_path(yaml.scalar()); };
  readers["tls_key"] = [&] { listening.tls_key = absolute_path(yaml.scalar()); };
  yaml.mapping(readers);
  listening.check();
}

void read_api(YamlReader& yaml, Config& config) {
  const auto names = [&] {
    for (const std::string& name : yaml.scalars()) config.api_names.push_back(parse_host(name));
  };
  read_listening(yaml, config.api, {{"names", names}});
}

void read_ingress(YamlReader& yaml, Config& config) {
  const auto domain = [&] {
    config.ingress_domain = parse_host(yaml.scalar());
    if (Address::parse(config.ingress_domain))
      fail(Errc::invalid_argument, "it must be a name, not an address");
  };
  read_listening(yaml, config.ingress, {{"domain", domain}});
  if (config.ingress.address && config.ingress.address->port == 0) {
    fail(Errc::invalid_argument, "with port 0, shared URLs would not outlast a restart");
  }
}

void read_e2b(YamlReader& yaml, Config& config) {
  const auto base = [&] {
    const std::string name = yaml.scalar();
    if (name != wire::kHostImage) config.e2b_base = wire::ImageName::parse(name).text();
  };
  const auto domain = [&] {
    const std::string text = yaml.scalar();
    const auto [name, port] = split_port(text);
    const std::string host = parse_host(name);
    if (Address::parse(host)) fail(Errc::invalid_argument, "it must be a name, not an address");
    config.e2b_domain = port ? host_and_port(host, parse_port(*port)) : host;
  };
  yaml.mapping({{"base", base}, {"domain", domain}});
}

isolation::Kind default_tier(const std::string& name) {
  const isolation::Kind kind = isolation::parse_kind(name);
  if (kind == isolation::Kind::isolate)
    fail(Errc::invalid_argument, "an isolate runs no Linux command, and so cannot be the default");
  return kind;
}

bool means_emulation(const std::string& accelerator) {
  if (accelerator != "kvm" && accelerator != "tcg")
    fail(Errc::invalid_argument, "{} is not an accelerator; use kvm, or tcg to emulate",
         in_quotes(accelerator));
  return accelerator == "tcg";
}

void read_microvm(YamlReader& yaml, isolation::MicroVmSettings& settings) {
  yaml.mapping({{"accel", [&] { settings.emulates = means_emulation(yaml.scalar()); }},
                {"kernel", [&] { settings.kernel = absolute_path(yaml.scalar()); }}});
}

void read_remote(YamlReader& yaml, fleet::Wish& wish) {
  std::string url;
  std::string endpoint;
  yaml.mapping({{"url", [&] { bucket::Place::parse(url = yaml.scalar(), ""); }},
                {"endpoint", [&] { Url::parse(endpoint = yaml.scalar()); }},
                {"evict_after", [&] { wish.evict_after = parse_idle(yaml.scalar()); }},
                {"grace", [&] { wish.grace = parse_duration(yaml.scalar()); }}});
  if (url.empty()) fail(Errc::invalid_argument, "it needs a url, such as s3://BUCKET/PREFIX");
  wish.place = bucket::Place::parse(url, endpoint);
}

std::string kubernetes_name(const std::string& text) {
  if (normal_host(text) != text)
    fail(Errc::invalid_argument, "{} is not a name that Kubernetes gives", in_quotes(text));
  return text;
}

void read_fleet(YamlReader& yaml, fleet::FleetSettings& fleet) {
  const auto lease = [&] {
    fleet.lease = parse_duration(yaml.scalar());
    if (fleet.lease < std::chrono::seconds(2) || fleet.lease > std::chrono::seconds(40))
      fail(Errc::invalid_argument, "it must be from 2s to 40s");
  };
  yaml.mapping({{"service", [&] { fleet.service = kubernetes_name(yaml.scalar()); }},
                {"pod", [&] { fleet.pod = kubernetes_name(yaml.scalar()); }},
                {"api", [&] { Url::parse(fleet.api = yaml.scalar()); }},
                {"account", [&] { fleet.account = absolute_path(yaml.scalar()); }},
                {"link", [&] { fleet.link = Endpoint::parse(yaml.scalar()); }},
                {"status", [&] { fleet.status = Endpoint::parse(yaml.scalar()); }},
                {"lease", lease},
                {"capacity", [&] { fleet.capacity = whole_number(yaml.scalar(), 1'000'000); }}});
  if (fleet.service.empty()) fail(Errc::invalid_argument, "it needs the name of its service");
}

// What a pod finds in its environment.
void complete_fleet(fleet::FleetSettings& fleet) {
  if (fleet.pod.empty())
    fleet.pod = kubernetes_name(env_var("CUBBY_POD").value_or(env_var("HOSTNAME").value_or("")));
  fleet.pod_uid = env_var("CUBBY_POD_UID").value_or("");
  if (!fleet.api.empty()) return;
  const auto host = env_var("KUBERNETES_SERVICE_HOST");
  if (!host) fail(Errc::invalid_argument, "this is no pod, so it needs api, the URL of Kubernetes");
  fleet.api =
      "https://" + host_and_port(*host, parse_port(env_var("KUBERNETES_SERVICE_PORT").value_or("443")));
}

isolation::Limits machine_defaults(const std::string& home) {
  const auto memory = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) *
                      static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  struct statvfs space{};
  check(::statvfs(home.c_str(), &space), "examine {}", home);
  return {.memory = memory / 2 / 1_MiB * 1_MiB,
          .pids = 4096,
          .disk = std::max<std::uint64_t>(space.f_bavail * space.f_frsize / 2 / 1_MiB, 1) * 1_MiB};
}

}  // namespace

void Listening::check() const {
  if (tls_cert.empty() != tls_key.empty())
    fail(Errc::invalid_argument, "TLS needs both a certificate and its key");
}

Config parse_config(std::string_view text) {
  Config config;
  YamlReader yaml(parse_document(text));
  const auto tier = [&](isolation::Kind& kind) {
    return [&] { kind = isolation::parse_kind(yaml.scalar()); };
  };
  try {
    yaml.mapping({{"blanks", [&] { config.blanks = whole_number(yaml.scalar(), 256); }},
                  {"default_limits", [&] { read_limits(yaml, config.default_limits); }},
                  {"default_idle", [&] { config.default_idle = parse_idle(yaml.scalar()); }},
                  {"default_isolation", [&] { config.isolation.by_default = default_tier(yaml.scalar()); }},
                  {"min_isolation", tier(config.isolation.least)},
                  {"key_isolation", tier(config.isolation.least_for_keys)},
                  {"microvm", [&] { read_microvm(yaml, config.microvm); }},
                  {"history", [&] { read_history(yaml, config.history); }},
                  {"images", [&] { read_images(yaml, config.images); }},
                  {"api", [&] { read_api(yaml, config); }},
                  {"ingress", [&] { read_ingress(yaml, config); }},
                  {"e2b", [&] { read_e2b(yaml, config); }},
                  {"remote", [&] { read_remote(yaml, config.node.remote.emplace()); }},
                  {"fleet", [&] { read_fleet(yaml, config.node.fleet.emplace()); }},
                  {"secrets_key_file", [&] { config.key_file = absolute_path(yaml.scalar()); }}});
  } catch (const Error& error) {
    fail(error.code(), "line {}: {}", yaml.line(), error.what());
  }
  if (config.node.fleet && (!config.node.remote || !config.key_file))
    fail(Errc::invalid_argument, "a fleet needs remote, and a secrets_key_file that all of its nodes have");
  return config;
}

Config load_config(const std::string& home) {
  const std::string path = join_path(home, "config.yaml");
  const std::string text = read_file_if_exists(AT_FDCWD, path, 1_MiB).value_or("");
  Config config = in_context(path, [&] { return parse_config(text); });
  if (const auto accelerator = env_var("CUBBY_MICROVM_ACCEL"))
    config.microvm.emulates =
        in_context("CUBBY_MICROVM_ACCEL", [&] { return means_emulation(*accelerator); });
  if (auto& fleet = config.node.fleet) {
    in_context(path + ": fleet", [&] { complete_fleet(*fleet); });
    // A key that each node made for itself would split the fleet.
    if (!exists(AT_FDCWD, config.key_file.value_or("")))
      fail(Errc::not_found, "{}: there is no {}", path, config.key_file.value_or(""));
  }
  config.default_limits = config.default_limits.over(machine_defaults(home));
  if (config.images.max_size == kMaxSize)
    config.images.max_size = std::min<std::uint64_t>(32_GiB, machine_defaults(home).disk.value_or(kMaxSize));
  return config;
}

}  // namespace cubby::daemon
