// Answering a request whose work takes long, and has things to tell on the way.
#pragma once

#include "api/native/api.hpp"

namespace cubby::api {

// Gives its result, as JSON.
using LongWork = std::function<Task<std::string>(build::Order)>;

// A client that accepts application/x-ndjson gets a line for each event, and the result or the error last.
// Any other gets only that. The work is called off when the client leaves.
Task<> answer_with_progress(Call& call, LongWork work);

}  // namespace cubby::api
