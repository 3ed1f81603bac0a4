// One way to satisfy some schemas: references followed, `allOf` spread out, and a branch taken wherever there
// is a choice. It says what a value should look like; whether one really suits is for the Validator to say.
#pragma once

#include <set>

#include "mock/validator.hpp"

namespace cubby::mock {

class Shape {
 public:
  // Each `way` below ways() takes other branches.
  Shape(Validator& validator, const Schemas& schemas, std::size_t way = 0);

  std::size_t ways() const { return ways_; }
  const Schemas& parts() const { return parts_; }
  // The values of discriminators that go with the branches taken.
  const Json& tags() const { return tags_; }

  // The first value that a part has for that keyword.
  const Json* keyword(std::string_view name) const;
  bool has_flag(std::string_view name) const;
  // The strictest of the parts' bounds.
  std::optional<double> greatest(std::string_view name) const;
  std::optional<double> least(std::string_view name) const;

  // Those that all parts allow, or else the one that their keywords suggest. Empty if anything goes.
  std::vector<std::string_view> types() const;
  bool is(std::string_view type) const;
  std::set<std::string> properties() const;
  std::set<std::string> required() const;
  Schemas of_member(const std::string& name) const;
  Schemas of_item(std::size_t index) const;
  Shape member(const std::string& name) const { return {*validator_, of_member(name)}; }

 private:
  void add(const Json& schema, std::size_t depth);
  void add_branch(const Json& schema, const Json::array_t& branches, std::size_t depth);

  Validator* validator_;
  std::size_t way_;
  std::size_t ways_ = 1;
  Schemas parts_;
  Json tags_;
};

}  // namespace cubby::mock
