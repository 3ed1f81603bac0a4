// What a request is about, as far as that decides which node serves it. Nothing here refuses a request that
// is malformed: whoever serves it does.
#pragma once

#include "fleet/node.hpp"

namespace cubby::api {

struct Purpose {
  enum class Look : std::uint8_t { none, show, remove };

  fleet::Errand errand;
  Look look = Look::none;                        // what can be done to a subject that is only in the bucket
  fleet::Kind kind = fleet::Kind::sandbox;       // if it is of this kind
  std::string owner;                             // and this owner's
  std::optional<fleet::Commons::Group> changes;  // the answer waits until the other nodes have that
  bool writes_volume = false;
  bool explains = false;  // it is told if its subject is on a node of no fleet
};

// These may read the start of the body, which stays to be read again.
Task<Purpose> purpose_of_native(engine::Engine& engine, http::Exchange& exchange, std::string owner,
                                bool is_in_fleet);
Task<Purpose> purpose_of_mcp(http::Exchange& exchange, std::string owner);
Task<Purpose> purpose_of_e2b(engine::Engine& engine, http::Exchange& exchange, std::string domain,
                             Turnstile& searches);

}  // namespace cubby::api
