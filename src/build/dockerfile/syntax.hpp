// A Dockerfile as a list of instructions. Their words are not expanded yet.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/units.hpp"

namespace cubby::build {

constexpr std::size_t kMaxDockerfile = 1_MiB;

struct HereDocument {
  std::string marker;  // as it stands in the instruction, from the <<
  std::string name;
  std::string raw;   // its lines as they are written, with the last
  std::string text;  // without that, and without the tabs that <<- drops
  bool expands = true;
};

struct Instruction {
  std::size_t line = 0;
  std::string keyword;  // in upper case
  std::vector<std::pair<std::string, std::string>> flags;
  std::string rest;
  std::optional<std::vector<std::string>> list;  // if the rest is a JSON array of strings
  std::vector<HereDocument> documents;
  std::string text;  // all of it but the documents, on one line

  // The last that is given. Names have no dashes in front.
  std::optional<std::string> flag(std::string_view name) const;
  // Adds its line and its keyword.
  [[noreturn]] void blame(const Error& error) const;
};

struct Dockerfile {
  char escape = '\\';
  std::vector<Instruction> instructions;

  // An instruction or flag that the builder lacks is an error that names its line.
  static Dockerfile parse(std::string_view saved);
};

// Nothing unless it is a JSON array of strings.
std::optional<std::vector<std::string>> as_list(std::string_view text);

}  // namespace cubby::build
