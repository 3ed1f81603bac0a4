// Connections to an environment's services: from each other, and to its mocks from visitors.
#include <sys/socket.h>

#include "base/socket.hpp"
#include "engine/environments/environments.hpp"
#include "engine/environments/health.hpp"
#include "engine/environments/mock_service.hpp"

namespace cubby::engine {
namespace {

constexpr char kTlsHandshake = 0x16;
constexpr std::uint16_t kWebPort = 80;

// One connection to a mock, on any port, with TLS or without.
class MockConnection final : public http::Handler {
 public:
  MockConnection(gateway::Keyring& keyring, EnvironmentPtr environment, std::shared_ptr<MockService> mock,
                 std::string caller, std::string tls_name)
      : keyring_(keyring),
        environment_(std::move(environment)),
        mock_(std::move(mock)),
        caller_(std::move(caller)),
        tls_name_(std::move(tls_name)),
        restores_(environment_->restores) {}

  Task<> greet(Stream& stream) override {
    if (tls_name_.empty()) co_return;
    co_await stream.readable();
    char first = 0;
    if (::recv(stream.fd(), &first, 1, MSG_PEEK | MSG_DONTWAIT) != 1 || first != kTlsHandshake) co_return;
    const crypto::TlsServer server = keyring_.authority().server_for(tls_name_);
    co_await server.accept(stream);
  }

  Task<> handle(http::Exchange& exchange) override {
    std::string body = co_await exchange.read_all(mock::kMaxBody);
    // A request from before a restore must not change what has been restored.
    const MockService::IsStale is_stale = [this] {
      return environment_->is_settling || environment_->restores != restores_;
    };
    std::optional<mock::Reply> reply =
        co_await mock_->answer(caller_, exchange.head(), std::move(body), is_stale);
    if (!reply) co_return exchange.cut();
    const auto due = Clock::now() + reply->delay;
    const auto watch = exchange.on_hang_up([this] { environment_->changed.notify(); });
    while (Clock::now() < due && !exchange.is_abandoned() && environment_->interruption.empty())
      co_await environment_->changed.wait_until(due);
    for (auto& [name, value] : reply->headers) exchange.add_header(std::move(name), std::move(value));
    co_await exchange.respond(reply->status, std::move(reply->content_type), std::move(reply->body));
  }

  Task<> refuse(http::Exchange& exchange, std::exception_ptr error) override {
    try {
      std::rethrow_exception(error);
    } catch (const std::exception& thrown) {
      mock::Reply reply{.status = 500, .remark = thrown.what()};
      if (code_of(thrown) == Errc::invalid_argument) reply.status = 400;
      if (code_of(thrown) == Errc::too_large) reply.status = 413;
      mock_->note(caller_, exchange.head(), "", reply);
      return exchange.respond(reply.status, "text/plain; charset=utf-8", reply.remark + "\n");
    }
  }

 private:
  gateway::Keyring& keyring_;
  EnvironmentPtr environment_;
  std::shared_ptr<MockService> mock_;
  std::string caller_;
  std::string tls_name_;
  std::uint64_t restores_;
};

Task<> await_for_call(Environment& environment, Member& target, const gateway::PeerCall& call) {
  const auto deadline = Clock::now() + Millis(target.plan.health_timeout_ms);
  const Wait wait{.is_given_up = [&] { return call.is_over || Clock::now() > deadline; }};
  const auto turn = co_await target.callers->enter();
  co_await await_health(environment, target, wait);
}

}  // namespace

std::unique_ptr<Stream> Environments::open_mock(EnvironmentPtr environment, const Member& member,
                                                std::string caller, std::string tls_name) {
  auto [ours, theirs] = make_socket_pair(SOCK_STREAM);
  mock_server_.adopt(std::move(ours),
                     std::make_shared<MockConnection>(engine_.keyring(), std::move(environment), member.mock,
                                                      std::move(caller), std::move(tls_name)));
  return std::make_unique<Stream>(std::move(theirs));
}

std::unique_ptr<Stream> Environments::visit_mock(const std::string& id) {
  const auto found = by_mock_id_.find(id);
  if (found == by_mock_id_.end()) fail(Errc::not_found, "the sandbox has been removed");
  const auto is_it = [&](const Member& member) { return member.plan.mock_id == id; };
  return open_mock(found->second, *std::ranges::find_if(found->second->members, is_it), "a visitor", "");
}

Task<std::unique_ptr<Stream>> Environments::dial(EnvironmentPtr environment,
                                                 std::shared_ptr<gateway::PeerCall> call) {
  while (environment->is_settling && environment->interruption.empty()) co_await environment->changed.wait();
  environment->check_uninterrupted();
  if (call->is_over) co_return nullptr;
  Member& target = environment->get(call->destination.host);
  if (target.mock) co_return open_mock(environment, target, call->caller, call->destination.host);

  const SandboxPtr sandbox = target.sandbox;
  if (!sandbox)
    fail(Errc::unavailable, "{} has not been started; `depends_on` waits for it", target.plan.name);
  target.was_called_early |= !target.is_prepared;
  // After a fork, a restore or a restart they all start at once, so this is what keeps their order.
  if (std::ranges::count(environment->get(call->caller).plan.depends_on, target.plan.name) > 0)
    co_await await_for_call(*environment, target, *call);
  std::uint16_t port = call->destination.port;
  if (port == kWebPort && target.plan.port != 0 && target.plan.port != kWebPort) {
    const bool has_its_own = co_await sandbox->answers(kWebPort);
    if (!has_its_own) port = target.plan.port;
  }
  try {
    co_return co_await sandbox->dial(port);
  } catch (const Error& error) {
    if (error.code() != Errc::unavailable || !sandbox->is_running()) throw;
    fail(Errc::unavailable, "{} of {}", nothing_listens(port), target.plan.name);
  }
}

Task<> Environments::connect(std::shared_ptr<gateway::PeerCall> call) {
  // A service that has outlived a daemon may call before the next knows its environment.
  while (!is_recovered_ && !stopping_) co_await recovered_.wait();
  try {
    const auto found = by_id_.find(call->environment);
    if (found == by_id_.end()) fail(Errc::unavailable, "the environment is not there");
    call->stream = co_await dial(found->second, call);
  } catch (const std::exception& error) {
    call->problem = error.what();
  }
  call->end();
}

void Environments::take(std::shared_ptr<gateway::PeerCall> call) {
  if (stopping_) return call->end();
  tasks_.spawn("connecting two services", connect(std::move(call)));
}

}  // namespace cubby::engine
