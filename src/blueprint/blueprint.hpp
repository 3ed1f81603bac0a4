// Several services that make one environment, as a checked YAML file describes them.
#pragma once

#include <memory>

#include "document/yaml.hpp"
#include "mock/options.hpp"
#include "sandbox/settings.hpp"

namespace cubby::mock {
class Spec;
}

namespace cubby::blueprint {

using document::Place;
using Words = std::vector<std::string>;

struct Build {
  std::string context;
  std::string dockerfile;  // in the context; empty for the usual one
  std::string target;
  sandbox::Environment arguments;
};

// With neither a command nor a path, a service is healthy when its port answers, or at once if it has none.
struct Health {
  Words command;
  std::string path;  // for an HTTP GET, which must give a status below 400
  Millis timeout = std::chrono::seconds(60);
};

struct Init {
  enum class Type : std::uint8_t { shell, sql };

  Type type = Type::shell;
  std::string file;  // empty if the script stands in the blueprint
  std::string script;
  bool may_be_cached = true;
};

struct Mock {
  std::string bundle;  // the document as one JSON text
  std::shared_ptr<const mock::Spec> spec;
  mock::Options options;
  Words hosts;  // outside names that it stands in for
};

// Paths are relative to the blueprint's folder, unless they are absolute.
struct Service {
  std::string name;
  Place place;
  std::optional<Mock> mock;  // with one, only `port` and `expose` apply besides

  std::string image;  // empty for the host image, or one that is built
  std::optional<Build> build;
  std::optional<Words> entrypoint;
  std::optional<Words> command;
  std::string user;
  std::string directory;
  sandbox::Environment env;
  std::string copy;
  bool wants_dependencies = false;
  isolation::Limits limits;
  std::optional<isolation::Kind> isolation;
  Words allow;  // rules, and presets with their @
  Words secrets;

  std::uint16_t port = 0;
  bool is_exposed = false;
  std::map<std::string, Place> depends_on;
  Health health;
  std::vector<Init> init;
  bool is_postgres = false;
  Words inferred;  // in words, for the user
};

struct Blueprint {
  std::string name;
  std::vector<Service> services;  // each after those that it depends on
};

}  // namespace cubby::blueprint
