// Reads a blueprint without touching the machine. Whatever it refers to, the caller must bring: so it reads,
// learns what is wanted, and reads again with that.
#pragma once

#include <set>

#include "blueprint/blueprint.hpp"

namespace cubby::blueprint {

constexpr std::size_t kMaxBlueprint = 1_MiB;
constexpr std::size_t kMaxServices = 32;

struct Sources {
  std::string text;
  std::map<std::string, std::optional<std::string>> variables;  // nothing for one that is not set
  // By their normal paths, as they were wanted.
  std::map<std::string, std::string> files;
  std::set<std::string> folders;
  std::map<std::string, std::string> unreadable;  // with the reason
  bool is_confined = false;                       // its paths must stay beneath its folder
  bool has_variables = true;
};

struct Problem {
  Place place;
  std::string message;
  auto operator<=>(const Problem&) const = default;
};

struct Reading {
  // Until these are empty, the rest says nothing.
  std::set<std::string> wanted_variables;
  std::set<std::string> wanted_paths;

  std::set<Problem> errors;
  std::set<Problem> warnings;
  Blueprint blueprint;  // whole only if there is no error

  bool is_complete() const { return wanted_variables.empty() && wanted_paths.empty(); }
};

Reading read(const Sources& sources);

}  // namespace cubby::blueprint
