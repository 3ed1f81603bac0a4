#include "blueprint/inference.hpp"

#include <algorithm>
#include <deque>

#include "base/text.hpp"
#include "blueprint/spelling.hpp"
#include "mock/values.hpp"

namespace cubby::blueprint {
namespace {

constexpr std::uint16_t kPostgresPort = 5432;
constexpr std::size_t kMaxMentions = 256;

// An address in a variable or a command.
struct Mention {
  std::string source;  // such as "app's DATABASE_URL"
  std::string scheme;
  std::string user;
  std::string password;
  std::string host;
  std::uint16_t port = 0;
  std::string path;  // without its first slash
};

std::string decoded(std::string_view text) {
  const std::string plain = percent_decode(text).value_or(std::string(text));
  return plain.find('\0') == std::string::npos && is_utf8(plain) ? plain : std::string(text);
}

Mention parse_address(std::string_view text) {
  Mention mention;
  text = text.substr(0, text.find_first_of(" \t\n\"'"));
  const std::size_t slash = text.find('/');
  if (const std::size_t at = text.substr(0, slash).rfind('@'); at != std::string_view::npos) {
    const auto [user, password] = cut(text.substr(0, at), ':');
    mention.user = decoded(user);
    mention.password = decoded(password);
    text.remove_prefix(at + 1);
  }
  const auto [authority, path] = cut(text.substr(0, text.find_first_of("?#,;")), '/');
  mention.host = to_lower(cut(authority, ':').first);
  mention.port = parse_number<std::uint16_t>(cut(authority, ':').second).value_or(0);
  mention.path = decoded(path);
  return mention;
}

void find_urls(std::string_view text, const std::string& source, std::vector<Mention>& found) {
  for (std::size_t mark = text.find("://"); mark != std::string_view::npos && found.size() < kMaxMentions;
       mark = text.find("://")) {
    const std::string_view before = text.substr(0, mark);
    text.remove_prefix(mark + 3);
    Mention& mention = found.emplace_back(parse_address(text));
    // postgresql+psycopg is postgresql.
    mention.scheme =
        cut(before.substr(before.find_last_not_of("abcdefghijklmnopqrstuvwxyz0123456789+") + 1), '+').first;
    mention.source = source;
  }
}

std::vector<Mention> mentions_in(const Service& service) {
  std::vector<Mention> found;
  for (const auto& [name, value] : service.env) {
    const std::string source = fmt::format("{}'s {}", service.name, printable(name));
    find_urls(value, source, found);
    const bool is_address = name.ends_with("HOST") || name.ends_with("ADDR") ||
                            parse_number<std::uint16_t>(cut(value, ':').second);
    if (is_address && value.find_first_of("/@ ") == std::string::npos)
      found.emplace_back(parse_address(value)).source = source;
  }
  for (const std::string& word : service.command.value_or(Words()))
    find_urls(word, service.name + "'s command", found);
  return found;
}

void infer_variable(Service& database, const std::string& name, const std::string& value,
                    const Mention& mention, Reading& reading) {
  if (value.empty()) return;
  const auto [entry, is_new] = database.env.emplace(name, value);
  const bool is_secret = name == "POSTGRES_PASSWORD";
  if (is_new)
    database.inferred.push_back(
        fmt::format("{}{}, from {}", name, is_secret ? "" : "=" + printable(value), mention.source));
  if (entry->second != value && database.init.empty())
    reading.warnings.insert({database.place, fmt::format("{} does not agree with the {} of {}",
                                                         mention.source, name, database.name)});
}

void infer_from_mention(const Mention& mention, Service& user, Service& target, Reading& reading) {
  const bool is_postgres = mention.scheme == "postgres" || mention.scheme == "postgresql";
  const std::uint16_t port = mention.port == 0 && is_postgres ? kPostgresPort : mention.port;
  if (target.port == 0 && port != 0 && !target.mock) {
    target.port = port;
    target.inferred.push_back(fmt::format("port {}, from {}", port, mention.source));
  }
  // Services that name each other start together, as they would if they had not.
  const bool would_loop = !chain_between(reading.blueprint.services, target.name, user.name).empty();
  if (!would_loop && user.depends_on.emplace(target.name, user.place).second)
    user.inferred.push_back(fmt::format("starts after {}, from {}", target.name, mention.source));
  if (!is_postgres || target.mock) return;
  target.is_postgres = true;
  infer_variable(target, "POSTGRES_USER", mention.user, mention, reading);
  infer_variable(target, "POSTGRES_PASSWORD", mention.password, mention, reading);
  infer_variable(target, "POSTGRES_DB", mention.path, mention, reading);
}

void settle_database(Service& service) {
  const std::string_view repository = cut(service.image, ':').first;
  service.is_postgres |= repository == "postgres" || repository.ends_with("/postgres");
  if (!service.is_postgres || service.env.contains("POSTGRES_PASSWORD") ||
      service.env.contains("POSTGRES_PASSWORD_FILE"))
    return;
  // The official image starts with a password or with this, and only the environment can reach it.
  if (service.env.emplace("POSTGRES_HOST_AUTH_METHOD", "trust").second)
    service.inferred.emplace_back("POSTGRES_HOST_AUTH_METHOD=trust, since no password is given");
}

// A fork copies the whole segment of the log that it writes to, which has 16 MiB by default.
void shrink_log_segments(Service& service, const image::Config& config) {
  constexpr const char* kArguments = "POSTGRES_INITDB_ARGS";
  constexpr unsigned kFirstThatCan = 11;
  const auto major = config.env.find("PG_MAJOR");
  if (!service.is_postgres || major == config.env.end() || config.env.contains(kArguments) ||
      parse_number<unsigned>(major->second).value_or(0) < kFirstThatCan)
    return;
  if (service.env.emplace(kArguments, "--wal-segsize=1").second)
    service.inferred.push_back(fmt::format("{}=--wal-segsize=1, which makes forks quicker", kArguments));
}

}  // namespace

Words chain_between(const std::vector<Service>& services, const std::string& from, const std::string& to) {
  std::set<std::string> seen;
  for (std::deque<Words> chains{{from}}; !chains.empty(); chains.pop_front()) {
    const auto last = std::ranges::find(services, chains.front().back(), &Service::name);
    if (last == services.end()) continue;
    for (const auto& next : last->depends_on) {
      if (!seen.insert(next.first).second) continue;
      Words longer = chains.front();
      longer.push_back(next.first);
      if (next.first == to) return {longer.begin() + 1, longer.end()};
      chains.push_back(std::move(longer));
    }
  }
  return {};
}

void infer_from_addresses(Reading& reading) {
  std::vector<Service>& services = reading.blueprint.services;
  Words names;
  names.reserve(services.size());
  for (const Service& service : services) names.push_back(service.name);
  for (Service& user : services) {
    for (const Mention& mention : mentions_in(user)) {
      const auto target = std::ranges::find(services, mention.host, &Service::name);
      if (target != services.end() && &*target != &user) infer_from_mention(mention, user, *target, reading);
      const std::string meant =
          target == services.end() && !mention.host.empty() ? likely_meant(mention.host, names) : "";
      if (meant.empty()) continue;
      reading.warnings.insert({user.place, fmt::format("{} names {}, which is no service; did you mean '{}'?",
                                                       mention.source, in_quotes(mention.host), meant)});
    }
  }
  for (Service& service : services) settle_database(service);
}

void infer_from_image(Service& service, const image::Config& config) {
  shrink_log_segments(service, config);
  std::set<std::uint16_t> ports;
  const mock::Json document = mock::Json::parse(config.json, nullptr, /*allow_exceptions=*/false);
  for (const auto& exposed : mock::members_of(mock::at(document, "ExposedPorts"))) {
    const auto [number, protocol] = cut(exposed.first, '/');
    if (protocol.empty() || protocol == "tcp") ports.insert(parse_number<std::uint16_t>(number).value_or(0));
  }
  ports.erase(0);
  if (service.port != 0 || ports.empty()) return;
  service.port = *ports.begin();
  service.inferred.push_back(fmt::format("port {}, from its image's EXPOSE", service.port));
}

}  // namespace cubby::blueprint
