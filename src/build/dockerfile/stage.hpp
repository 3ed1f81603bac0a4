// One stage of a build as it stands between two instructions, and the instructions that change only settings.
#pragma once

#include <nlohmann/json.hpp>

#include "build/dockerfile/syntax.hpp"
#include "build/dockerfile/words.hpp"
#include "image/documents.hpp"

namespace cubby::build {

// What decides an ARG's value, beside its default.
struct ArgumentSources {
  const Variables& given;             // to the build
  const Variables* global = nullptr;  // declared in front of the first FROM
};
void declare_arguments(const Instruction& instruction, char escape, const ArgumentSources& sources,
                       Variables& variables, Effort& effort);

class Stage {
 public:
  Stage(const std::string& config, char escape);

  void declare(const Instruction& instruction, const Variables& given, const Variables& global) {
    declare_arguments(instruction, escape_, {.given = given, .global = &global}, variables_, effort_);
  }
  // Any instruction but ARG, FROM, RUN, COPY and ADD.
  void apply(const Instruction& instruction);
  // A stage that starts from this one.
  Stage child() const;

  // The arguments and the environment. Of two with one name, the later holds.
  const Variables& variables() const { return variables_; }
  char escape() const { return escape_; }
  std::string expand(std::string_view word) const {
    return build::expand(word, variables_, escape_, effort_);
  }
  std::string expand_document(std::string_view text) const {
    return build::expand_document(text, variables_, effort_);
  }
  // Its JSON list or its words, expanded.
  std::vector<std::string> arguments_of(const Instruction& instruction) const;
  // What runs this line.
  std::vector<std::string> in_shell(const std::string& line) const;
  // From the working directory.
  std::string absolute(const std::string& path) const;
  std::string user() const { return text_of("User"); }
  std::string config() const {
    return config_.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }

 private:
  std::string text_of(const char* key) const;
  nlohmann::json& object_at(const char* key);
  std::vector<std::pair<std::string, std::string>> assignments(const Instruction& instruction) const;
  void set_variable(const std::string& name, const std::string& value);
  void expose(const std::string& ports);
  void set_health_check(const Instruction& instruction);

  nlohmann::json config_;
  char escape_;
  Variables env_;
  Variables variables_;
  mutable Effort effort_;
  bool has_own_command_ = false;
};

}  // namespace cubby::build
