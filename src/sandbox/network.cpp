#include "sandbox/network.hpp"

#include <algorithm>
#include <array>

#include "base/fs.hpp"
#include "base/home.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "wire/codec.hpp"

namespace cubby::sandbox {
namespace {

using namespace std::chrono_literals;
using gateway::Rule;

constexpr auto kSaveGap = 1s;
// Between them, these reach OpenSSL, Go, curl, git, Python's libraries, Node, Deno, cargo, gRPC and the AWS
// tools.
constexpr std::array kTrustVariables{"SSL_CERT_FILE",     "CURL_CA_BUNDLE",
                                     "GIT_SSL_CAINFO",    "REQUESTS_CA_BUNDLE",
                                     "PIP_CERT",          "NODE_EXTRA_CA_CERTS",
                                     "DENO_CERT",         "AWS_CA_BUNDLE",
                                     "CARGO_HTTP_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"};

store::Denial denial_of(const gateway::Destination& destination, const Error& error) {
  const auto* refusal = dynamic_cast<const gateway::Refusal*>(&error);
  store::Denial denial{
      .target = destination.text(), .reason = error.what(), .was_allowed = refusal == nullptr};
  if (refusal != nullptr && refusal->remedy()) {
    denial.remedy = refusal->remedy() == Rule::Kind::world ? "allow" : "allow_private";
  }
  return denial;
}

// pip would print how fast each download was, and apt would find every list of packages out of date.
void suit_logical_clock(const NetworkSettings& settings, Environment& environment,
                        isolation::Supplies& supplies) {
  if (settings.presets.contains("pip")) environment.emplace("PIP_PROGRESS_BAR", "off");
  if (const auto apt = supplies.find(join_path(home::kNetworkFiles, "apt-config")); apt != supplies.end())
    apt->second = std::make_shared<const std::string>(*apt->second + "Acquire::Check-Date \"false\";\n");
}

// A stored format.
struct Headers {
  std::vector<HeaderRule::Header> all;
  static auto fields(auto& m) { return std::tie(m.all); }
};

std::string headers_purpose(const std::string& owner, const Rule& hosts) {
  return fmt::format("the headers of {} for {}", owner, hosts.text());
}

void check_header_name(const std::string& given) {
  constexpr std::array kOurs{"host",       "content-length", "transfer-encoding",
                             "connection", "upgrade",        "expect"};
  const std::string name = to_lower(given);
  if (name.empty() ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string::npos ||
      std::ranges::count(kOurs, name) > 0) {
    fail(Errc::invalid_argument, "{} is not a header that a rule may set", in_quotes(given));
  }
}

// One that has hosts goes to no others.
std::string secret_for(gateway::Keyring& keyring, const std::string& owner, const std::string& name,
                       const Rule& hosts) {
  const store::SecretRecord* stored = keyring.find(owner, name);
  if (stored == nullptr) fail(Errc::invalid_argument, "there is no secret {}", in_quotes(name));
  const gateway::Secret secret = keyring.open(*stored);
  if (!secret.hosts.empty() &&
      std::ranges::none_of(secret.hosts, [&](const Rule& own) { return own.covers(hosts); }))
    fail(Errc::permission_denied, "the secret {} is not for {}", name, hosts.text());
  return secret.value;
}

void fill_in(gateway::Keyring& keyring, const std::string& owner, const HeaderRule::Header& header,
             gateway::HeaderSet& set) {
  std::string value;
  for (std::size_t at = 0; at < header.parts.size(); ++at) {
    value += at % 2 == 0 ? header.parts[at]
                         : set.secrets.emplace_back(secret_for(keyring, owner, header.parts[at], set.hosts));
    if (!value.empty()) in_context("the header " + header.name, [&] { gateway::check_credential(value); });
  }
  set.headers.emplace_back(header.name, std::move(value));
}

}  // namespace

HeaderRule seal_headers(gateway::Keyring& keyring, const std::string& owner, const Rule& hosts,
                        std::vector<HeaderRule::Header> headers) {
  constexpr std::size_t kMaxHeaders = 32;
  if (headers.size() > kMaxHeaders) fail(Errc::too_large, "a rule can set {} headers", kMaxHeaders);
  gateway::HeaderSet trial{.hosts = hosts};
  for (const HeaderRule::Header& header : headers) {
    check_header_name(header.name);
    fill_in(keyring, owner, header, trial);
  }
  return {.hosts = hosts,
          .sealed = keyring.sealer().seal(wire::encode(Headers{std::move(headers)}),
                                          headers_purpose(owner, hosts))};
}

std::vector<HeaderRule::Header> open_headers(gateway::Keyring& keyring, const std::string& owner,
                                             const HeaderRule& rule) {
  return wire::decode<Headers>(keyring.sealer().open(rule.sealed, headers_purpose(owner, rule.hosts))).all;
}

std::string login_purpose(const std::string& owner, const std::string& url) {
  return fmt::format("the login of {} for {}", owner, url);
}

Network::Network(const Context& context, const store::SandboxRecord& record,
                 std::function<void(const store::Denial&)> on_denial)
    : context_(context),
      record_(record),
      gate_(context.commons, {.on_failure = [tell = std::move(on_denial)](
                                                const auto& destination,
                                                const auto& error) { tell(denial_of(destination, error)); },
                              .on_change = [this] { on_change(); }}) {}

// One that has been removed, or cannot be read, allows nothing and has no variable.
void Network::add_secret(const std::string& name, gateway::Policy& policy) {
  const store::SecretRecord* stored = context_.keyring.find(record_.owner, name);
  if (stored == nullptr) return;
  try {
    const gateway::Secret& secret = policy.secrets.emplace_back(context_.keyring.open(*stored));
    for (const Rule& host : secret.hosts)
      policy.permits.push_back({.rule = host, .origin = "secret " + name});
    environment_[name] = secret.placeholder;
  } catch (const Error& error) {
    log::warn("sandbox {}: {}; set it again", record_.name, error.what());
  }
}

void Network::add_preset(const std::string& name, const Preset& preset, gateway::Policy& policy) {
  for (const Rule& rule : preset.rules)
    policy.permits.push_back({.rule = rule, .origin = "@" + name, .except = preset.except});
  for (const auto& [variable, value] : preset.env) environment_[variable] = value;
  for (const auto& [file, contents] : preset.files) {
    supplies_[join_path(home::kNetworkFiles, file)] = std::make_shared<const std::string>(contents);
  }
  for (const auto& [url, sealed] : preset.logins) {
    try {
      policy.logins.push_back(
          {.url = Url::parse(url),
           .authorization = context_.keyring.sealer().open(sealed, login_purpose(record_.owner, url))});
    } catch (const Error& error) {
      log::warn("sandbox {}: {}; allow @{} again", record_.name, error.what(), name);
    }
  }
}

// A header whose secret has been removed is left out.
void Network::add_headers(const HeaderRule& rule, gateway::Policy& policy) {
  gateway::HeaderSet& set = policy.header_sets.emplace_back(gateway::HeaderSet{.hosts = rule.hosts});
  const auto or_else_say = [&](const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      log::info("sandbox {} does without a header for {}: {}", record_.name, rule.hosts.text(), error.what());
    }
  };
  or_else_say([&] {
    for (const HeaderRule::Header& header : open_headers(context_.keyring, record_.owner, rule))
      or_else_say([&] { fill_in(context_.keyring, record_.owner, header, set); });
  });
}

void Network::apply(const Settings& all, std::shared_ptr<replay::Tape> tape) {
  const NetworkSettings& settings = all.network;
  environment_.clear();
  supplies_.clear();
  gateway::Policy policy{.peers = settings.peers, .tape = std::move(tape)};
  if (all.recording) {
    policy.is_offline = all.recording->is_replay;
    policy.playback = all.recording->playback;
  }
  for (const std::string& name : settings.peers.names)
    policy.permits.push_back({.rule = Rule::parse(name + ":*", Rule::Kind::peer), .origin = "environment"});
  for (const Rule& rule : settings.rules) policy.permits.push_back({.rule = rule, .origin = rule.text()});
  for (const auto& [name, preset] : settings.presets) add_preset(name, preset, policy);
  for (const std::string& name : settings.secrets) add_secret(name, policy);
  for (const HeaderRule& rule : settings.header_rules) add_headers(rule, policy);
  if (!policy.secrets.empty() || !policy.logins.empty() || !policy.header_sets.empty() ||
      (policy.tape && !settings.empty())) {
    context_.cleaners.post("reading certificates", [&keyring = context_.keyring] { keyring.verifier(); });
  }
  if (all.is_deterministic()) suit_logical_clock(settings, environment_, supplies_);
  gate_.set_policy(std::make_shared<const gateway::Policy>(std::move(policy)));
  if (settings.empty()) return;
  const std::string bundle = join_path(home::kNetworkFiles, "ca.pem");
  supplies_[bundle] = context_.keyring.bundle();
  for (const char* variable : kTrustVariables) environment_.emplace(variable, bundle);
}

void Network::connect(std::shared_ptr<isolation::Machine> machine, std::shared_ptr<GuestLink> relay) {
  relay_ = std::move(relay);
  if (relay_) gate_.set_alias(wire::kForwarded);
  machine_ = std::move(machine);
  isolation::Exits exits = machine_->open_exits();
  problem_ = exits.problem;
  if (problem_.empty()) gate_.open(std::move(exits.queries), std::move(exits.listener));
}

void Network::prepare_for(const NetworkSettings& settings) {
  if (!machine_) return;
  if (!problem_.empty() && !settings.empty())
    fail(Errc::unsupported, "sandbox {} can have no network: {}", record_.name, problem_);
  std::vector<std::uint16_t> ports;
  for (const Rule& rule : settings.all_rules()) {
    if (const auto port = rule.loopback_port()) ports.push_back(*port);
  }
  if (relay_) return relay_->send(wire::Forward{.ports = ports});
  for (const std::uint16_t port : ports) {
    if (!gate_.listens_at(port)) gate_.listen_at(port, machine_->listen_at(port));
  }
}

Task<> Network::disconnect() {
  machine_.reset();
  relay_.reset();
  return gate_.close();
}

Task<> Network::load() {
  const std::string saved =
      co_await context_.catalog_thread.run([&] { return context_.catalog.access().gate_memory(record_.id); });
  gate_.memory().load(saved);
}

void Network::on_change() {
  has_news_ = true;
  if (!closed_ && !std::exchange(is_saving_, true)) tasks_.spawn("saving a network log", keep_saving());
}

// At once, and then no more often than the gap allows.
Task<> Network::keep_saving() {
  while (std::exchange(has_news_, false)) {
    const std::string memory = gate_.memory().save();
    const auto save = [&] { context_.catalog.access().set_gate_memory(record_.id, memory); };
    if (co_await attempt(context_.catalog_thread.run(save))) log::info("a network log could not be saved");
    if (!closed_) co_await closing_.wait_until(Clock::now() + kSaveGap);
  }
  is_saving_ = false;
}

Task<> Network::close() {
  closed_ = true;
  closing_.notify();
  co_await tasks_.join();
}

}  // namespace cubby::sandbox
