#include "api/dispatcher.hpp"

#include "api/errands.hpp"
#include "api/native/environment_views.hpp"
#include "api/native/views.hpp"
#include "base/rollback.hpp"
#include "base/version.hpp"
#include "http/forward.hpp"

namespace cubby::api {
namespace {

using namespace std::chrono_literals;
using Api = Origin::Api;

// Only the link heeds it.
constexpr const char* kOriginHeader = "Cubby-Origin";

class LocalHandler final : public http::Handler {
 public:
  explicit LocalHandler(Dispatcher& dispatcher) : dispatcher_(dispatcher) {}

  Task<> handle(http::Exchange& exchange) override {
    return dispatcher_.serve(exchange, {.owner = engine::kLocalOwner});
  }
  Task<> refuse(http::Exchange& exchange, std::exception_ptr error) override {
    return dispatcher_.refuse(exchange, error, /*is_for_e2b=*/false);
  }

 private:
  Dispatcher& dispatcher_;
};

// Whoever gets past the handshake has the fleet's key, and is believed.
class LinkHandler final : public http::Handler {
 public:
  LinkHandler(Dispatcher& dispatcher, fleet::Node& node) : dispatcher_(dispatcher), node_(node) {}

  Task<> greet(Stream& stream) override { return node_.link().accept(stream); }
  Task<> handle(http::Exchange& exchange) override {
    const std::string given = exchange.take_header(kOriginHeader);
    if (given.empty() && exchange.head().target.starts_with(fleet::Link::kCalls))
      co_return co_await node_.answer(exchange);
    const auto origin = wire::decode<Origin>(base64_decode(given).value_or(""));
    if (origin.hops == 0 || origin.api > Api::e2b)
      fail(Errc::invalid_argument, "the request does not say where it came from");
    const std::exception_ptr failure = co_await attempt(dispatcher_.serve(exchange, origin));
    if (failure && exchange.has_begun()) std::rethrow_exception(failure);
    if (failure) co_await dispatcher_.refuse(exchange, failure, origin.api == Api::e2b);
  }
  Task<> refuse(http::Exchange& exchange, std::exception_ptr error) override {
    return dispatcher_.refuse(exchange, error, /*is_for_e2b=*/false);
  }

 private:
  Dispatcher& dispatcher_;
  fleet::Node& node_;
};

Task<> pass_on(http::Exchange& exchange, Origin origin, const fleet::Route& route) {
  ++origin.hops;
  http::Head request = exchange.head();
  request.set(kOriginHeader, base64_encode(wire::encode(origin)));
  try {
    co_await http::forward_and_keep(exchange, std::move(request), *route.line);
  } catch (const Error& error) {
    fail(Errc::unavailable, "node {} may or may not have done that: {}", route.node, error.what());
  }
}

Task<> share_changes(fleet::Node& node, http::Exchange& exchange, fleet::Commons::Group group, Api api) {
  // An image may take long to reach every node, and E2B's clients do not wait.
  const Millis patience = group == fleet::Commons::Group::assets && api == Api::native ? 30min : 45s;
  const bool is_shared = co_await node.settle(group, patience);
  if (is_shared || exchange.has_begun()) co_return;
  exchange.add_header(
      "Cubby-Warning",
      percent_encode("the bucket lacks this change so far, and so may the other nodes; `cubby "
                     "remote status` says why"));
}

}  // namespace

Dispatcher::Dispatcher(engine::Engine& engine, fleet::Node& node, Apis apis)
    : engine_(engine), node_(node), apis_(apis) {
  node_.listen([&mcp = apis_.mcp](const std::string& call) { mcp.cancel(call); });
  apis_.mcp.tell_by([&node](std::string call) { return node.announce(std::move(call)); });
}

std::shared_ptr<http::Handler> Dispatcher::local_handler() {
  return std::make_shared<LocalHandler>(*this);
}

std::shared_ptr<http::Handler> Dispatcher::link_handler() {
  return std::make_shared<LinkHandler>(*this, node_);
}

Task<> Dispatcher::refuse(http::Exchange& exchange, std::exception_ptr error, bool is_for_e2b) const {
  return is_for_e2b ? e2b::Api::refuse(exchange, error) : apis_.native.refuse(exchange, error);
}

Task<> Dispatcher::serve(http::Exchange& exchange, Origin origin) {
  if (node_.is_in_fleet() && !node_.has_remote()) {
    exchange.end_connection();
    fail(Errc::unavailable, "this node is stopping; try again");
  }
  return node_.has_remote() ? serve_somewhere(exchange, std::move(origin))
                            : serve_here(exchange, std::move(origin));
}

Task<> Dispatcher::serve_here(http::Exchange& exchange, Origin origin) const {
  if (origin.api == Api::e2b) return apis_.e2b.serve(exchange, std::move(origin.domain), origin.is_secure);
  if (origin.api == Api::mcp) return apis_.mcp.serve(exchange, std::move(origin.owner));
  return apis_.native.serve(exchange, std::move(origin.owner));
}

Task<> Dispatcher::serve_parked(http::Exchange& exchange, const Purpose& purpose, const fleet::Route& route) {
  const fleet::Sighting sighting{.version = route.parked.value_or(bucket::Version())};
  exchange.add_header("Cubby-Version", std::string(version()));
  if (purpose.look == Purpose::Look::remove) {
    co_await node_.remove(fleet::Summary::of(sighting.version).name, /*is_forced=*/false);
    co_return co_await exchange.respond(204, "", "");
  }
  const engine::Absent ghosts = node_.ghosts_of({sighting});
  std::string view = purpose.kind == fleet::Kind::sandbox
                         ? sandbox_view(engine_, *ghosts.sandboxes.at(0))
                         : line(environment_view(*ghosts.environments.at(0)));
  co_await exchange.respond(200, kJson, std::move(view));
}

Task<> Dispatcher::serve_somewhere(http::Exchange& exchange, Origin origin) {
  // Its client's next connection goes to a node that stays.
  if (node_.is_in_fleet() && !node_.is_ready()) exchange.end_connection();
  if (origin.hops > 0 && origin.api != Api::e2b) engine_.keys().rights_of(origin.owner);
  Purpose purpose;
  if (origin.api == Api::native)
    purpose = co_await purpose_of_native(engine_, exchange, origin.owner, node_.is_in_fleet());
  if (origin.api == Api::mcp) purpose = co_await purpose_of_mcp(exchange, origin.owner);
  if (origin.api == Api::e2b) purpose = co_await purpose_of_e2b(engine_, exchange, origin.domain, searches_);
  if (purpose.changes && node_.is_in_fleet()) {
    exchange.end_after([this, &exchange, group = *purpose.changes, api = origin.api] {
      return share_changes(node_, exchange, group, api);
    });
  }
  fleet::Errand& errand = purpose.errand;
  if (errand.subjects.empty() && errand.needs.empty() && !errand.is_new && errand.affinity.empty())
    co_return co_await serve_here(exchange, std::move(origin));

  const auto counted = node_.count_request();
  errand.hops = origin.hops;
  errand.only_looks = errand.only_looks || purpose.look != Purpose::Look::none;
  fleet::Route route = co_await node_.route(errand);
  if (route.parked && route.name && purpose.look != Purpose::Look::none) {
    if (route.name->kind == purpose.kind && route.name->owner == purpose.owner)
      co_return co_await serve_parked(exchange, purpose, route);
    errand.only_looks = false;
    route = co_await node_.route(errand);
  }
  if (route.line) co_return co_await pass_on(exchange, std::move(origin), route);
  if (purpose.explains && !route.hint.empty()) throw Error(Errc::not_found, route.hint);
  if (origin.api == Api::native && !route.warnings.empty())
    exchange.add_header("Cubby-Warning", percent_encode(join(route.warnings, "; ").substr(0, 2000)));
  const auto touch = [&] {
    if (purpose.writes_volume && route.name && node_.has_remote()) node_.remote()->touch(*route.name);
  };
  touch();
  const Rollback again{touch};
  co_await serve_here(exchange, std::move(origin));
}

}  // namespace cubby::api
