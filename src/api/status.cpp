#include "api/status.hpp"

#include "fleet/node.hpp"

namespace cubby::api {

Task<> StatusApi::handle(http::Exchange& exchange) {
  const http::Head& request = exchange.head();
  exchange.end_connection();
  const std::string target = request.method == "GET" && request.count("origin") == 0 ? request.target : "";
  if (target == "/metrics") return native_.serve(exchange, engine::kLocalOwner);
  if (target == "/readyz" && !node_.is_ready()) fail(Errc::unavailable, "this node is starting or draining");
  if (target != "/healthz" && target != "/readyz")
    fail(Errc::not_found, "this port has /healthz, /readyz and /metrics");
  return exchange.respond(200, "text/plain", "ok\n");
}

}  // namespace cubby::api
