#include "blueprint/read.hpp"

#include <algorithm>

#include "base/host.hpp"
#include "base/text.hpp"
#include "blueprint/inference.hpp"
#include "blueprint/service_reader.hpp"
#include "blueprint/spelling.hpp"

namespace cubby::blueprint {
namespace {

void read_services(Reader& reader, const Node& node, std::vector<Service>& services) {
  if (std::max(node.items.size(), node.members.size()) > kMaxServices)
    fail(Errc::too_large, "a blueprint can have {} services", kMaxServices);
  if (node.items.empty() && node.members.empty())
    fail(Errc::invalid_argument, "a list or a mapping of one service or more belongs here");
  const auto add = [&](const Node& value, Service service) {
    reader.attempt(value, [&](const Node&) { read_service(reader, value, service); });
    services.push_back(std::move(service));
  };
  for (const auto& [key, value] : node.members) add(*value, {.name = key->text, .place = key->place});
  for (const document::NodePtr& item : node.items) add(*item, {.place = item->place});
}

void check_names(Reader& reader, const std::vector<Service>& services) {
  std::map<std::string, const Service*> holders;
  const auto claim = [&](const std::string& name, const Service& service) {
    if (const auto [first, is_new] = holders.emplace(name, &service); !is_new)
      fail(Errc::invalid_argument, "the name {} is a duplicate of the one on line {}", in_quotes(name),
           first->second->place.line);
  };
  for (const Service& service : services) {
    reader.attempt({.place = service.place}, [&](const Node&) {
      if (service.name.empty()) fail(Errc::invalid_argument, "this service needs a `name`");
      sandbox::check_name(service.name);
      if (service.name == "localhost" || normal_host(service.name) != service.name)
        fail(Errc::invalid_argument, "no other service could reach one by the name {}", service.name);
      claim(service.name, service);
      for (const std::string& host : service.mock ? service.mock->hosts : Words()) claim(host, service);
    });
  }
}

void check_dependencies(Reader& reader, const std::vector<Service>& services) {
  Words names;
  names.reserve(services.size());
  for (const Service& service : services) names.push_back(service.name);
  std::set<std::string> in_cycles;
  for (const Service& service : services) {
    for (const auto& [name, place] : service.depends_on) {
      if (std::ranges::count(names, name) > 0) continue;
      const std::string meant = likely_meant(name, names);
      reader.complain(place, fmt::format("depends_on: there is no service {}{}", in_quotes(name),
                                         meant.empty() ? "" : "; did you mean '" + meant + "'?"));
    }
    const Words cycle = chain_between(services, service.name, service.name);
    if (cycle.empty() || in_cycles.contains(service.name)) continue;
    in_cycles.insert(cycle.begin(), cycle.end());
    const auto first = service.depends_on.find(cycle.front());
    reader.complain(
        first != service.depends_on.end() ? first->second : service.place,
        printable(fmt::format("depends_on: there is a cycle: {} -> {}", service.name, join(cycle, " -> "))));
  }
}

// Those of the host image, which has no port or command of its own.
void check_ports(Reader& reader, const std::vector<Service>& services) {
  for (const Service& service : services) {
    if (service.mock || service.build || !service.image.empty()) continue;
    if (!service.health.path.empty() && !service.command && !service.entrypoint)
      reader.complain(service.place,
                      fmt::format("{} has no `command` that could answer its `health`", service.name));
    if (service.port == 0 && (service.is_exposed || !service.health.path.empty()))
      reader.complain(service.place, fmt::format("{} needs a `port` for `{}`", service.name,
                                                 service.is_exposed ? "expose" : "health"));
  }
}

// There must be no cycle.
void put_in_order(std::vector<Service>& services) {
  std::set<std::string> placed;
  const auto can_start = [&](const Service& service) {
    return std::ranges::all_of(service.depends_on,
                               [&](const auto& other) { return placed.contains(other.first); });
  };
  for (auto next = services.begin(); next != services.end(); ++next) {
    const auto ready = std::find_if(next, services.end(), can_start);
    std::rotate(next, ready, ready + 1);
    placed.insert(next->name);
  }
}

}  // namespace

Reading read(const Sources& sources) {
  Reading reading;
  Reader reader(sources, reading);
  Blueprint& blueprint = reading.blueprint;
  document::NodePtr root;
  try {
    if (sources.text.size() > kMaxBlueprint)
      throw document::SyntaxError({1, 1}, "it is over " + format_size(kMaxBlueprint));
    root = document::parse_yaml(sources.text, 4 * kMaxBlueprint);
  } catch (const document::SyntaxError& error) {
    reader.complain(error.place(), error.what());
    return reading;
  }
  reader.attempt(*root, [&](const Node& node) {
    if (node.is_null())
      fail(Errc::invalid_argument, "it is empty, and a blueprint needs `name` and `services`");
    reader.mapping(
        node, {{"name", [&](const Node& value) { sandbox::check_name(blueprint.name = reader.text(value)); }},
               {"description", [](const Node&) {}},
               {"services", [&](const Node& value) { read_services(reader, value, blueprint.services); }}});
    for (const char* key : {"name", "services"}) {
      if (member_of(node, key) == nullptr)
        reader.complain(node.place, fmt::format("a blueprint needs `{}`", key));
    }
  });
  check_names(reader, blueprint.services);
  check_dependencies(reader, blueprint.services);
  infer_from_addresses(reading);
  // A port that could not be read has had its complaint.
  if (reading.errors.empty()) check_ports(reader, blueprint.services);
  if (reading.errors.empty() && reading.is_complete()) put_in_order(blueprint.services);
  return reading;
}

}  // namespace cubby::blueprint
