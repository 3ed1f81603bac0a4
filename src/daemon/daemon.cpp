#include "daemon/daemon.hpp"

#include <sys/inotify.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <list>

#include "api/native/api.hpp"
#include "api/remote.hpp"
#include "api/status.hpp"
#include "base/fs.hpp"
#include "base/home.hpp"
#include "base/log.hpp"
#include "base/socket.hpp"
#include "base/version.hpp"
#include "daemon/startup.hpp"
#include "fleet/node.hpp"
#include "fleet/unrecorded.hpp"
#include "gateway/loopback.hpp"
#include "isolation/tier.hpp"

namespace cubby::daemon {
namespace {

using namespace std::chrono_literals;

constexpr const char* kPortFile = "api-port";
constexpr std::size_t kMaxProbes = 64;

// Each kind of connection has a share of the descriptors, so that none can starve the others.
std::size_t share_of_descriptors(std::size_t parts, std::size_t most) {
  rlimit files{.rlim_cur = 1024};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return std::min<std::size_t>(files.rlim_cur / parts, most);
}

std::optional<crypto::TlsServer> tls_for(const Listening& listening) {
  if (listening.tls_cert.empty()) return std::nullopt;
  return crypto::TlsServer::from_files(listening.tls_cert, listening.tls_key);
}

// All that can fail for a wrong setting, before any sandbox is touched.
struct Plan {
  explicit Plan(const Config& config)
      : engine{.default_limits = config.default_limits,
               .default_idle = config.default_idle,
               .isolation = config.isolation,
               .history = config.history,
               .images = config.images,
               .ingress = {.listen = config.ingress.address,
                           .domain = config.ingress_domain,
                           .tls = tls_for(config.ingress),
                           .max_connections = share_of_descriptors(16, 8192)},
               .key_file = config.key_file,
               .base_image = config.e2b_base,
               .max_connections = share_of_descriptors(6, 16384)},
        remote{.tls = tls_for(config.api), .names = config.api_names, .domain = config.e2b_domain},
        node(config.node),
        listener(config.api.address ? listen_tcp(*config.api.address) : Fd()),
        link(node.fleet ? listen_tcp(node.fleet->link) : Fd()),
        status(node.fleet && node.fleet->status ? listen_tcp(*node.fleet->status) : Fd()) {}

  std::string url() const {
    return listener
               ? fmt::format("{}://{}", remote.tls ? "https" : "http", local_endpoint(listener.get()).text())
               : "";
  }

  std::size_t max_remote = share_of_descriptors(16, 8192);
  engine::EngineSettings engine;
  api::RemoteSettings remote;
  fleet::NodeSettings node;
  Fd listener;
  Fd link;
  Fd status;
};

class Daemon {
 public:
  Daemon(const std::string& home, Plan plan, isolation::Tiers& tiers, Fd stop_signals)
      : plan_(std::move(plan)),
        home_(open_dir(AT_FDCWD, home)),
        stop_signals_(std::move(stop_signals)),
        engine_(home, tiers, plan_.engine,
                [this](const engine::SandboxPtr& sandbox, Fd socket) {
                  inside_server_.adopt(
                      std::move(socket),
                      std::make_shared<api::NativeApi>(engine_, api::DaemonHooks{.node = &node_}, sandbox));
                }),
        node_(engine_, home, plan_.node),
        api_(std::make_shared<api::NativeApi>(
            engine_, api::DaemonHooks{.home = home,
                                      .listen = plan_.url(),
                                      .request_stop = [this] { request_stop("a client asked"); },
                                      .listen_on_loopback = [this] { return listen_on_loopback(); },
                                      .e2b_domain = [this] { return domain_at(port_); },
                                      .node = &node_})),
        port_file_(join_path(home, kPortFile)),
        callers_(plan_.max_remote / 2),
        mcp_(engine_),
        e2b_(engine_, callers_),
        dispatcher_(engine_, node_, {*api_, mcp_, e2b_}) {
    engine_.keys().on_revoke = [this](const std::string& owner) { callers_.cut_requests_of(owner); };
  }

  Task<> run(const std::function<void()>& on_ready) {
    co_await engine_.recover();
    if (const std::exception_ptr failure = co_await attempt(open_up())) {
      co_await wind_down();
      std::rethrow_exception(failure);
    }
    TaskGroup watchers;
    watchers.spawn("waiting for signals", stop_on_signal());
    watchers.spawn("watching the socket", stop_when_unreachable());
    log::info("cubbyd {} is ready, as process {}", version(), ::getpid());
    on_ready();

    while (!stopping_) co_await stop_requested_.wait();
    stop_signals_.close();
    if (socket_events_) socket_events_->close();
    co_await watchers.join();
    // New clients find no socket, wait for our lock, and start the next daemon.
    ::unlinkat(home_.get(), home::kSocket, 0);
    co_await wind_down();
  }

 private:
  Task<> open_up() {
    if (plan_.status)
      status_server_.listen(std::move(plan_.status), std::make_shared<api::StatusApi>(*api_, node_),
                            kMaxProbes);
    co_await node_.start();
    if (plan_.link)
      link_server_.listen(std::move(plan_.link), dispatcher_.link_handler(), share_of_descriptors(4, 8192));
    local_server_.listen(listen_unix(home_.get(), home::kSocket, SOCK_STREAM), dispatcher_.local_handler(),
                         share_of_descriptors(4, 8192));
    if (plan_.listener) listen_remotely();
    try {
      if (exists(AT_FDCWD, port_file_)) listen_on_loopback();
    } catch (const Error& error) {
      log::failure("serving E2B's clients", error);  // the next `e2b env` tries again
    }
  }

  Task<> wind_down() {
    node_.stop();
    if (node_.has_remote() && !has_lost_home_) co_await fleet::save_unrecorded(engine_);
    co_await engine_.stop_all();
    co_await node_.shut_down(/*flushes=*/!has_lost_home_);
    for (http::Server* server : servers()) co_await server->stop(1s);
    co_await e2b_.shut_down();
    co_await engine_.shut_down();
  }

  std::vector<http::Server*> servers() {
    std::vector all{&local_server_, &remote_server_, &link_server_, &inside_server_, &status_server_};
    for (http::Server& local : loopback_servers_) all.push_back(&local);
    return all;
  }

  void listen_remotely() {
    const bool is_exposed = !plan_.remote.tls && !local_endpoint(plan_.listener.get()).address.is_loopback();
    log::info("listening on {}{}", plan_.url(),
              is_exposed ? "; keys and secrets cross the network in the clear" : "");
    serve_on(remote_server_, std::move(plan_.listener), plan_.remote);
  }

  std::string listen_on_loopback() {
    if (stopping_) fail(Errc::unavailable, "the daemon is stopping");
    if (loopback_servers_.empty()) {
      for (Fd& listener : gateway::listen_on_loopback(port_file_, "the URLs from `cubby e2b env`"))
        serve_on(loopback_servers_.emplace_back(), std::move(listener), {});
    }
    return fmt::format("http://127.0.0.1:{}", port_);
  }

  std::string domain_at(std::uint16_t port) const {
    return plan_.remote.domain.empty() ? host_and_port("localhost", port) : plan_.remote.domain;
  }

  void serve_on(http::Server& server, Fd listener, api::RemoteSettings settings) {
    port_ = local_endpoint(listener.get()).port;
    settings.domain = domain_at(port_);
    const api::RemoteApi::Apis apis{engine_.keys(), callers_, dispatcher_};
    server.listen(std::move(listener), std::make_shared<api::RemoteApi>(apis, std::move(settings)),
                  plan_.max_remote);
  }

  void request_stop(std::string_view why) {
    if (!std::exchange(stopping_, true)) log::info("stopping, because {}", why);
    stop_requested_.notify();
  }

  Task<> stop_on_signal() {
    co_await stop_signals_.readable();
    request_stop("of a signal");
  }

  // When the home is deleted, nobody could ever reach this daemon again, even to stop it.
  Task<> stop_when_unreachable() {
    Fd events(check(::inotify_init1(IN_CLOEXEC), "watch the socket"));
    check(::inotify_add_watch(events.get(), fd_path(home_.get()).c_str(), IN_DELETE | IN_MOVED_FROM),
          "watch the socket");
    Stream& stream = socket_events_.emplace(std::move(events));
    std::array<char, 4096> ignored{};
    while (co_await stream.read_some(ignored) > 0) {
      has_lost_home_ = has_lost_home_ || !exists(home_.get(), home::kSocket);
      if (has_lost_home_) request_stop("its socket was deleted");
    }
  }

  Plan plan_;
  Fd home_;
  Stream stop_signals_;
  std::optional<Stream> socket_events_;
  engine::Engine engine_;
  fleet::Node node_;
  std::shared_ptr<api::NativeApi> api_;
  std::string port_file_;
  std::uint16_t port_ = 0;  // of the listener that was opened last
  api::Callers callers_;
  api::mcp::OverHttp mcp_;
  api::e2b::Api e2b_;
  api::Dispatcher dispatcher_;
  http::Server local_server_;
  http::Server link_server_;
  http::Server status_server_;
  std::list<http::Server> loopback_servers_;
  http::Server inside_server_;
  http::Server remote_server_;
  Condition stop_requested_;
  bool stopping_ = false;
  bool has_lost_home_ = false;
};

}  // namespace

void serve(const std::string& home, const Config& config, const std::function<void()>& on_ready) {
  // Without root, the daemon is about to give up its right to a low port, and to files of other groups.
  Plan plan(config);
  Fd stop_signals = catch_stop_signals();
  const std::unique_ptr<isolation::Tiers> tiers = isolation::open_tiers(
      {.home = home, .blanks = config.blanks, .defaults = config.default_limits, .microvm = config.microvm});
  std::optional<Daemon> daemon;
  try {
    daemon.emplace(home, std::move(plan), *tiers, std::move(stop_signals));
    run_to_completion(daemon->run(on_ready));
  } catch (const Error&) {
    run_to_completion(tiers->shut_down());
    throw;
  }
  run_to_completion(tiers->shut_down());
  log::info("stopped");
}

}  // namespace cubby::daemon
