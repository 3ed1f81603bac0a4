// Filtering and paging, by the names that APIs commonly use for them.
#pragma once

#include "mock/request.hpp"
#include "mock/shape.hpp"

namespace cubby::mock {

struct Listed {
  std::string id;
  Json object;
};

// The member of a reply that holds its list: empty if the reply is the list itself, and nothing if it has
// none.
std::optional<std::string> list_member_of(const Shape& reply);

// What is wanted in the reply to a request for some of `all`.
Json page_of(std::vector<Listed> all, const Request& request, Validator& validator, const Shape& reply);

}  // namespace cubby::mock
