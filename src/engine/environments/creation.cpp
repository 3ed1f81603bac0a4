#include "engine/environments/creation.hpp"

#include "async/together.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "blueprint/inference.hpp"
#include "build/pull.hpp"
#include "engine/environments/diagnosis.hpp"
#include "engine/environments/health.hpp"
#include "engine/environments/history.hpp"
#include "engine/environments/init.hpp"
#include "engine/environments/logs.hpp"
#include "engine/environments/mock_service.hpp"
#include "engine/environments/room.hpp"
#include "engine/first_files.hpp"

namespace cubby::engine {
namespace {

using blueprint::Service;

constexpr const char* kAnotherFailed = "another service has failed to start";

// What can be known of its sandbox without its image.
sandbox::Settings settings_for(const Service& service, const Materials& materials) {
  sandbox::Settings settings = materials.settings;
  settings.env = service.env;
  settings.default_user = service.user;
  settings.limits = service.limits.over(settings.limits);
  if (service.isolation) settings.isolation = service.isolation;
  sandbox::NetworkSettings asked{.secrets = service.secrets};
  for (const std::string& rule : service.allow) {
    if (!rule.starts_with('@')) asked.rules.push_back(gateway::Rule::parse(rule, gateway::Rule::Kind::world));
  }
  settings.network.add(asked);
  return settings;
}

void check_request(Engine& engine, const std::string& owner, const Service& service,
                   const Materials& materials) {
  const sandbox::Settings settings = settings_for(service, materials);
  engine.keys().rights_of(owner).check_settings(settings, engine.default_limits());
  engine.check_secrets(owner, settings.network);
  engine.choose_tier(owner, settings.isolation);
  const auto require = [&](bool is_asked, bool is_there, std::string_view key) {
    if (is_asked && !is_there && materials.problem.empty())
      fail(Errc::invalid_argument, "it has `{}`, and the request has no materials for that", key);
  };
  require(service.build.has_value(), !materials.image.empty(), "build");
  require(!service.copy.empty(), materials.copy.has_value(), "copy");
  require(service.wants_dependencies, !materials.dependencies.empty(), "deps");
  for (const std::string& rule : service.allow)
    require(rule.starts_with('@'), settings.network.presets.contains(rule.substr(1)),
            "allow: " + printable(rule));
}

ServicePlan plan_for(const Service& service) {
  ServicePlan plan{.name = service.name,
                   .image = service.image,
                   .port = service.port,
                   .is_exposed = service.is_exposed,
                   .inferred = service.inferred,
                   .health_command = service.health.command,
                   .health_path = service.health.path,
                   .health_timeout_ms = static_cast<std::uint64_t>(service.health.timeout.count()),
                   .is_postgres = service.is_postgres};
  for (const auto& dependency : service.depends_on) plan.depends_on.push_back(dependency.first);
  if (!service.mock) return plan;
  plan.mock_id = random_id();
  plan.options = service.mock->options;
  plan.options.data.clear();
  plan.hosts = service.mock->hosts;
  plan.memory = service.mock->bundle.size();
  return plan;
}

// Gives it the service's command, if that or its image has one.
void declare_command(NewSandbox& request, const Service& service) {
  const image::Config none;
  const image::Config& config = request.image ? request.image->use.config : none;
  const blueprint::Words front = service.entrypoint.value_or(config.entrypoint);
  const bool is_idle = service.command ? service.command->empty() && (!service.entrypoint || front.empty())
                                       : front.empty() && (service.entrypoint || config.command.empty());
  if (is_idle) return;
  sandbox::Command command{.argv = service.command.value_or(blueprint::Words()),
                           .directory = service.directory};
  complete_run(request, service.entrypoint, command);
  request.settings.services.push_back({.name = service.name,
                                       .command = sandbox::with_defaults(request.settings, command),
                                       .port = service.port,
                                       .since = wall_now()});
}

// Of all that decides the files after init. The names of its peers do not, since a service that has talked to
// one is not cached.
std::string cache_key(const NewSandbox& request, const Service& service, const store::Hash& files,
                      const std::string& ground) {
  sandbox::Settings settings = request.settings;
  settings.network = {};
  settings.labels.clear();
  for (sandbox::Service& own : settings.services) own.since = {};
  std::vector<std::string> parts{"service 1",
                                 files.hex(),
                                 ground,
                                 sandbox::to_stored(settings),
                                 service.is_postgres ? "postgres" : "",
                                 join(service.allow, " "),
                                 join(service.secrets, " ")};
  for (const blueprint::Init& init : service.init)
    parts.insert(parts.end(), {init.type == blueprint::Init::Type::sql ? "sql" : "shell", init.script,
                               init.may_be_cached ? "" : "never"});
  return build::step_key(parts);
}

class Creation {
 public:
  Creation(Environments& all, build::Order order, NewEnvironment request)
      : all_(all), engine_(all.engine()), order_(std::move(order)), request_(std::move(request)) {}

  Task<EnvironmentPtr> run();
  bool has_run_init() const { return has_run_init_; }

 private:
  Task<> draw_up();
  Task<> start_all();
  Task<> find_image(Service& service, Member& member);
  Task<> start(const Service& service, Member& member);
  Task<> initialize(const Service& service, Member& member, std::string key);
  Task<> await(Member& member, Check check);
  Task<> watch(Member& member, Task<> step);
  Task<> keep_failure();

  Environments& all_;
  Engine& engine_;
  build::Order order_;
  NewEnvironment request_;
  EnvironmentPtr environment_ = std::make_shared<Environment>();
  std::map<std::string, build::ImagePtr> images_;
  std::optional<Finding> failure_;
  bool has_run_init_ = false;
};

Task<> Creation::draw_up() {
  Environment& environment = *environment_;
  environment.record = {.id = random_id(),
                        .owner = order_.owner,
                        .name = request_.name.empty() ? request_.blueprint.name : request_.name,
                        .created = wall_now()};
  environment.plan = {.blueprint = request_.blueprint.name,
                      .project = request_.project,
                      .ttl_ms = static_cast<std::uint64_t>(request_.ttl.value_or(Millis(0)).count())};
  std::map<std::string, std::string> documents;
  std::map<std::string, mock::State> states;
  for (Service& service : request_.blueprint.services) {
    environment.members.push_back({.plan = plan_for(service), .is_prepared = service.mock.has_value()});
    if (!service.mock) {
      in_context("service " + service.name,
                 [&] { check_request(engine_, order_.owner, service, request_.materials[service.name]); });
      continue;
    }
    blueprint::Mock& described = *service.mock;
    documents[service.name] = std::move(described.bundle);
    const auto seed = [&] { return mock::first_state(*described.spec, described.options); };
    states[service.name] = co_await all_.workers().run(seed);
  }
  environment.documents = co_await store_texts(engine_.vault(), std::move(documents));
  environment.mocks = co_await store_states(engine_.vault(), std::move(states));
}

Task<> Creation::find_image(Service& service, Member& member) {
  const Materials& materials = request_.materials[service.name];
  const std::string name = service.build ? materials.image : service.image;
  build::ImagePtr& image = images_[service.name] =
      name.empty() ? nullptr : engine_.library().find(order_.owner, name);
  std::string problem = materials.problem;
  try {
    if (!image && !name.empty() && problem.empty() && request_.may_pull)
      image = co_await build::find_or_pull(engine_.library(), order_, name);
  } catch (const Error& error) {
    problem = error.what();
  }
  if (!image && !name.empty()) {
    throw StartFailure(
        {.cause = "missing_image",
         .message = fmt::format("there is no image {}", name),
         .evidence = {problem.empty() ? "it is not on this machine, and is not pulled for an agent"
                                      : problem},
         .fix = fmt::format("Check the name, or get the image with `cubby image pull {0}`, `cubby image "
                            "import PATH {0}` or `cubby image build DIR -t {0}`.",
                            name)});
  }
  if (!problem.empty()) {
    throw StartFailure(
        {.cause = "build_failed",
         .message = "its files could not be prepared",
         .evidence = {problem},
         .fix = "Mend its `build`, `copy`, `deps` or `allow`, and create the environment again."});
  }
  if (image) blueprint::infer_from_image(service, image->use.config);
  service.image = name;
  member.plan = plan_for(service);
  if (service.port == 0 && (service.is_exposed || !service.health.path.empty()))
    fail(Errc::invalid_argument, "it needs a `port`, since its image has no EXPOSE");
}

Task<> Creation::await(Member& member, Check check) {
  const Wait wait{.check = check, .on_delay = [&](const std::string& problem) {
                    order_.feed->say(fmt::format("{}: waiting, since {}", member.plan.name, problem));
                  }};
  co_await await_health(*environment_, member, wait);
}

Task<> Creation::initialize(const Service& service, Member& member, std::string key) {
  const SandboxPtr sandbox = member.sandbox;
  has_run_init_ = true;
  co_await await(member, Check::is_up);
  if (service.is_postgres) co_await make_forks_cheap(member);
  const std::string connections = co_await count_connections(sandbox);
  for (const blueprint::Init& init : service.init) co_await run_init(*environment_, member, init);
  // A server that it has called may keep the result in memory, as PostgreSQL does not.
  const bool may_have_server = !service.is_postgres && !sandbox->settings().services.empty();
  const std::string connections_after = co_await count_connections(sandbox);
  if (may_have_server && (connections.empty() || connections_after != connections)) co_return;
  if (request_.recording || !std::ranges::all_of(service.init, &blueprint::Init::may_be_cached)) co_return;

  // What it has done to another service, or learnt from outside, is in no copy of its files.
  const auto is_traffic = [](const gateway::Record& record) {
    return record.verdict == gateway::Record::Verdict::allowed;
  };
  if (member.was_called_early || std::ranges::any_of(sandbox->network().log(), is_traffic)) co_return;
  // A database that has been shut down starts without recovery.
  if (service.is_postgres) co_await sandbox->stop();
  const sandbox::Moment moment = co_await sandbox->save();
  const build::Library::Step step{.tree = moment.tree};
  co_await engine_.library().remember(order_.owner, key, step);
}

Task<> Creation::start(const Service& service, Member& member) {
  Environment& environment = *environment_;
  sandbox::Vault& vault = engine_.vault();
  const Materials& materials = request_.materials[service.name];
  NewSandbox request{.owner = order_.owner,
                     .name = environment.sandbox_name(member),
                     .settings = settings_for(service, materials),
                     .image = images_[service.name],
                     .dependencies = materials.dependencies,
                     .copy = materials.copy};
  if (request.copy) request.copy->user = service.user;
  request.settings.recording = request_.recording;
  const FirstFiles files = co_await gather_first_files(engine_.library(), request, request.settings);
  if (!service.directory.empty()) request.settings.directory = service.directory;
  declare_command(request, service);
  request.settings.network.peers = environment.peers_of(member);

  const bool has_init = !service.init.empty() || service.is_postgres;
  const auto fingerprint = [&] { return vault.image_of(request.settings.ground())->fingerprint; };
  const std::string ground = co_await vault.workers().run(fingerprint);
  const std::string key = cache_key(request, service, files.tree.hash(), ground);
  std::optional<build::Library::Step> cached;
  // Steps that were not run would give all later ones other places in the recording.
  if (has_init && request_.uses_cache && !request_.recording)
    cached = co_await engine_.library().recall(order_.owner, key);
  const store::Pin tree = cached ? cached->tree : files.tree;
  const auto lease = vault.layers().lease(tree.hash());
  if (cached) co_await vault.make_layers_on(tree.hash(), files.tree);
  request.tree = tree;
  member.plan.is_from_cache = cached.has_value();

  const auto is_prepared = [&](const std::string& name) { return environment.get(name).is_prepared; };
  while (environment.interruption.empty() && !std::ranges::all_of(member.plan.depends_on, is_prepared))
    co_await environment.changed.wait();
  environment.check_uninterrupted();
  member.sandbox = co_await engine_.create(std::move(request));
  if (has_init && !cached) co_await initialize(service, member, key);
  co_await await(member, Check::whole);
  member.is_prepared = true;
  environment.changed.notify();
  order_.feed->say(fmt::format("{}: ready{}", service.name, cached ? ", with its init from the cache" : ""));
}

// The first service to fail stops the others.
Task<> Creation::watch(Member& member, Task<> step) {
  Finding finding;
  try {
    co_return co_await std::move(step);
  } catch (const StartFailure& failure) {
    finding = failure.finding();
  } catch (const Error& error) {
    finding = {.cause = member.sandbox ? "unhealthy" : "not_started",
               .message = error.what(),
               .fix = "Mend that, and create the environment again."};
  }
  if (!environment_->interruption.empty()) co_return;
  finding.service = member.plan.name;
  failure_ = std::move(finding);
  environment_->interrupt(kAnotherFailed);
}

Task<> Creation::start_all() {
  std::vector<Task<>> searches;
  std::vector<Task<>> starts;
  for (Service& service : request_.blueprint.services) {
    Member& member = environment_->get(service.name);
    if (service.mock) {
      member.mock->use(service.mock->spec);
      continue;
    }
    searches.push_back(watch(member, find_image(service, member)));
    starts.push_back(watch(member, start(service, member)));
  }
  co_await together(std::move(searches));
  if (environment_->interruption.empty()) co_await together(std::move(starts));
  if (failure_) co_return co_await keep_failure();
  environment_->check_uninterrupted();

  co_await weigh(engine_.vault(), *environment_);
  std::vector<store::EnvironmentCheckpoint> first;
  // With no init, starting again from the first files is the same as creating it again.
  if (has_run_init_)
    first.push_back(
        (co_await capture(all_, environment_, /*with_memory=*/false, /*is_explicit=*/true)).checkpoint);
  if (first.empty()) first.push_back(co_await origin_of(environment_));
  first[0].kind = store::Checkpoint::Kind::create;
  first[0].label = kFirstLabel;
  environment_->plan.head = first[0].id;
  co_await all_.save(environment_, std::move(first));
}

Task<> Creation::keep_failure() {
  Finding failure = failure_.value_or(Finding());
  const Member& failed = environment_->get(failure.service);
  std::vector<Finding> findings = co_await diagnose(environment_);
  const std::vector<store::JobRecord> runs = co_await runs_of(failed);
  if (failure.evidence.empty() && !runs.empty()) {
    const std::shared_ptr<sandbox::Job> job = co_await failed.sandbox->journal().find(runs.back().id);
    failure.evidence = co_await last_lines(failed.sandbox, job);
  }
  // The diagnosis may know better why it is not healthy.
  const auto its_own = std::ranges::find(findings, failure.service, &Finding::service);
  if (its_own != findings.end()) std::rotate(findings.begin(), its_own, its_own + 1);
  const bool is_explained = failure.cause == "unhealthy" && !findings.empty() &&
                            findings[0].service == failure.service &&
                            (findings[0].cause == "crash_loop" || findings[0].cause == "out_of_memory" ||
                             findings[0].cause == "port_not_listening");
  if (!is_explained) findings.insert(findings.begin(), failure);

  std::vector<Task<>> stops;
  for (const Member& member : environment_->members) {
    if (member.sandbox) stops.push_back(member.sandbox->stop());
  }
  co_await attempt(together(std::move(stops)));
  environment_->plan.failure = std::move(findings);
  co_await all_.save(environment_);
  if (environment_->interruption == kAnotherFailed) environment_->interruption.clear();
}

Task<EnvironmentPtr> Creation::run() {
  if (request_.ttl && request_.ttl->count() <= 0) fail(Errc::invalid_argument, "the ttl must be 1ms or more");
  co_await draw_up();
  const std::string& name = environment_->record.name;
  const EnvironmentPtr old = all_.find(order_.owner, name);
  if (old && old->record.name == name && !old->plan.failure.empty() &&
      (request_.project.empty() || old->plan.project == request_.project))
    co_await all_.remove(old);
  const Roaming::Use reserved = co_await all_.reserve(order_.owner, name);
  order_.feed->keep_going();
  all_.admit(environment_);
  order_.feed->on_cancel = [&] { environment_->interrupt("the creation was called off"); };
  const Rollback unwatch{[&] { order_.feed->on_cancel = nullptr; }};

  auto turn = co_await environment_->turns.enter();
  const std::exception_ptr mishap = co_await attempt(start_all());
  turn.reset();
  if (mishap || !environment_->interruption.empty()) {
    co_await attempt(all_.remove(environment_));
    if (mishap) std::rethrow_exception(mishap);
    environment_->check_uninterrupted();
  }
  if (environment_->plan.failure.empty()) co_return environment_;
  const Finding& first = environment_->plan.failure.front();
  fail(Errc::unavailable, "service {} did not start: {}{}{}\n{}\n`cubby env diagnose {}` says more",
       first.service, first.message, first.evidence.empty() ? "" : "\n  ", join(first.evidence, "\n  "),
       first.fix, name);
}

}  // namespace

Task<EnvironmentPtr> create_environment(Environments& all, build::Order order, NewEnvironment request) {
  const bool is_recorded = request.recording != nullptr;
  Creation creation(all, std::move(order), std::move(request));
  const EnvironmentPtr environment = co_await creation.run();
  // A replay starts the services from those files, so the recorded run must too.
  if (is_recorded && creation.has_run_init()) co_await restore(all, environment, kFirstLabel);
  co_return environment;
}

}  // namespace cubby::engine
