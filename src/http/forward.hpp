// Has another server answer one request. The client's connection can go on to others afterwards.
#pragma once

#include "http/exchange.hpp"

namespace cubby::http {

// `request` is the exchange's own head, perhaps changed, but not in how its body is framed. It throws if the
// server gives no answer, and the client can then still be told so. `server` is closed when it returns.
Task<> forward(Exchange& exchange, Head request, Stream& server);
// The same, but `server` stays open if it can take another request.
Task<> forward_and_keep(Exchange& exchange, Head request, Stream& server);

}  // namespace cubby::http
