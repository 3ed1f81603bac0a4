// Queries and forms, in which everything is text until a schema says otherwise.
#pragma once

#include "mock/validator.hpp"

namespace cubby::mock {

// Adds a field to an object. `a[b][0]` and `a[]` nest, and a name that repeats makes a list.
void add_field(Json& form, std::string_view name, std::string value);
// `a=1&b[c]=2`
Json parse_form(std::string_view text);

// The value that those texts stand for. It has the first types that suit the schemas, if any do.
Json typed(Validator& validator, const Schemas& schemas, const Json& texts);

}  // namespace cubby::mock
