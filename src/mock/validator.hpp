// Checks values against a document's schemas.
#pragma once

#include "mock/spec.hpp"

namespace cubby::mock {

// A value must suit them all.
using Schemas = std::vector<const Json*>;

// A request gets the benefit of the doubt where validators differ, and a reply does not.
enum class Direction : std::uint8_t { request, reply };

// One for each request, since it bounds the work on it: schemas may branch and loop without end.
class Validator {
 public:
  explicit Validator(const Spec& spec) : spec_(spec) {}

  const Spec& spec() const { return spec_; }

  // What is wrong, and where, in words that can follow the value's name.
  std::optional<std::string> fault(const Json& schema, const Json& value, Direction direction);
  bool accepts(const Schemas& schemas, const Json& value, Direction direction);
  // Those of `schema` itself that apply to a member of that name, or to the item at that index.
  Schemas of_member(const Json& schema, const std::string& name) const;
  static const Json* of_item(const Json& schema, std::size_t index);

  // Counts work that is done elsewhere. These all throw once there has been too much.
  void spend(std::size_t steps);

 private:
  struct Fault {
    std::string place;
    std::string what;
  };
  using Verdict = std::optional<Fault>;

  Verdict check(const Json& schema, const Json& value);
  Verdict check_here(const Json& schema, const Json& value);
  Verdict check_text(const Json& schema, const std::string& text);
  Verdict check_array(const Json& schema, const Json& array);
  Verdict check_object(const Json& schema, const Json& object);
  Verdict check_branches(const Json& schema, std::string_view keyword, const Json& value);
  Verdict check_logic(const Json& schema, const Json& value);

  const Spec& spec_;
  Direction direction_ = Direction::request;
  std::vector<std::pair<const Json*, const Json*>> underway_;
  std::size_t steps_ = 0;
};

bool has_type(const Json& value, std::string_view type);

}  // namespace cubby::mock
