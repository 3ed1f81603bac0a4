// Has a request whose caller is known served: by one of the APIs here, or by the node that has what it is
// about.
#pragma once

#include "api/e2b/api.hpp"
#include "api/mcp/over_http.hpp"
#include "api/native/api.hpp"

namespace cubby::fleet {
struct Route;
}

namespace cubby::api {

struct Purpose;

// How a request came in. It goes with the request from node to node, so fields are only added at the end.
struct Origin {
  enum class Api : std::uint8_t { native = 0, mcp = 1, e2b = 2 };

  Api api = Api::native;
  std::string owner;   // E2B's API finds out for itself
  std::string domain;  // of E2B's port hosts
  bool is_secure = false;
  std::uint32_t hops = 0;
  static auto fields(auto& m) { return std::tie(m.api, m.owner, m.domain, m.is_secure, m.hops); }
};

class Dispatcher {
 public:
  struct Apis {
    NativeApi& native;
    mcp::OverHttp& mcp;
    e2b::Api& e2b;
  };

  Dispatcher(engine::Engine& engine, fleet::Node& node, Apis apis);

  Task<> serve(http::Exchange& exchange, Origin origin);
  Task<> refuse(http::Exchange& exchange, std::exception_ptr error, bool is_for_e2b) const;

  // For the Unix socket, and for the other nodes of a fleet.
  std::shared_ptr<http::Handler> local_handler();
  std::shared_ptr<http::Handler> link_handler();

 private:
  Task<> serve_here(http::Exchange& exchange, Origin origin) const;
  Task<> serve_somewhere(http::Exchange& exchange, Origin origin);
  Task<> serve_parked(http::Exchange& exchange, const Purpose& purpose, const fleet::Route& route);

  engine::Engine& engine_;
  fleet::Node& node_;
  Apis apis_;
  Turnstile searches_;
};

}  // namespace cubby::api
