// Building a template: a client asks for a build, uploads its files, starts it, and polls for its log.
#include <algorithm>

#include "api/e2b/network.hpp"
#include "api/e2b/tokens.hpp"
#include "base/log.hpp"
#include "build/pull.hpp"
#include "build/trees.hpp"
#include "engine/template_making.hpp"
#include "guest/account.hpp"
#include "image/unpack.hpp"

namespace cubby::api::e2b {

struct Build {
  void say(std::string_view message, const char* level = "info");

  std::string owner;
  engine::TemplateBuild request;
  WallTime touched = wall_now();
  std::string_view status = "waiting";
  Json log = Json::array();
  std::size_t log_size = 0;
  Json reason;
};

void Build::say(std::string_view message, const char* level) {
  constexpr std::size_t kMaxLog = 2_MiB;
  if (log_size > kMaxLog) return;
  log_size += message.size() + 200;
  log.push_back({{"timestamp", format_time(wall_now())},
                 {"level", level},
                 {"message", log_size > kMaxLog ? "the rest of the log is left out" : message}});
}

namespace {

using namespace std::chrono_literals;
using Kind = build::TemplateStep::Kind;

constexpr std::size_t kMaxBuilds = 100;  // of one owner
constexpr std::size_t kMaxSteps = 1000;
constexpr auto kBuildMemory = 1h;
// What the SDKs ask for when they are told nothing.
constexpr std::string_view kTheirBase = "e2bdev/base";

// Those that have ended make way first.
void make_room(Memory& memory, const std::string& owner) {
  std::erase_if(memory.builds, [](const auto& entry) {
    return entry.second->status != "building" && wall_now() - entry.second->touched > kBuildMemory;
  });
  std::multimap<WallTime, std::string> ended;
  std::size_t count = 0;
  for (const auto& [id, build] : memory.builds) {
    if (build->owner != owner) continue;
    ++count;
    if (build->status != "building") ended.emplace(build->touched, id);
  }
  if (count < kMaxBuilds) return;
  if (ended.empty()) fail(Errc::unavailable, "{} builds are under way already", kMaxBuilds);
  memory.builds.erase(ended.begin()->second);
}

// Every SDK asks for both, whether or not its user did.
void read_limits(const Call& call, JsonInput& json, Build& build) {
  const auto is_possible = [&](const char* name) {
    const auto& lacks = call.engine.capabilities().unenforceable;
    if (lacks.contains(name)) build.say(fmt::format("it has no {} limit: {}", name, lacks.at(name)), "warn");
    return !lacks.contains(name);
  };
  isolation::Limits& limits = build.request.surroundings.limits;
  if (const auto count = json.count("cpuCount", 1024); count && is_possible("cpus"))
    limits.cpus = static_cast<double>(std::min<std::uint64_t>(*count, cpu_count({})));
  if (const auto size = json.count("memoryMB", UINT32_MAX); size && is_possible("memory"))
    limits.memory = *size << 20U;
  sandbox::check_limits(limits);
}

Task<> request_build(Call& call) {
  JsonInput json = co_await call.read_json();
  const engine::TemplateName name = own_name(json.text(json.find("name") ? "name" : "alias"));
  const auto build = std::make_shared<Build>();
  engine::TemplateBuild& request = build->request;
  build->owner = call.tenant.owner;
  request.name = name.name;
  request.tags = read_tags(json);
  if (!name.tag.empty() || request.tags.empty())
    request.tags.push_back(name.tag.empty() ? engine::kDefaultTag : name.tag);
  read_limits(call, json, *build);
  make_room(call.site.memory, build->owner);
  call.site.memory.builds[request.build] = build;
  const std::string view = line({{"templateID", engine::Template::id_of(build->owner, name.name)},
                                 {"buildID", request.build},
                                 {"names", {name.name}},
                                 {"aliases", {name.name}},
                                 {"tags", request.tags},
                                 {"public", false}});
  co_await call.reply(202, view);
}

std::string upload_key(const std::string& hash) {
  return build::step_key({"upload", hash});
}

Task<> offer_upload(Call& call) {
  const std::string& hash = call.parameters.at("hash");
  const auto known = co_await call.engine.library().recall(call.tenant.owner, upload_key(hash));
  const http::Head& head = call.exchange.head();
  const std::string url = fmt::format(
      "{}://{}/templates/uploads/{}?token={}",
      call.site.is_secure || head.get("x-forwarded-proto") == "https" ? "https" : "http", head.get("host"),
      percent_encode(hash), named_token(call.engine, call.tenant.key, Token::upload, hash));
  const std::string view = line({{"present", known.has_value()}, {"url", url}});
  co_await call.reply(201, view);
}

Task<> take_upload(Call& call) {
  build::Library& library = call.engine.library();
  store::ObjectStore& objects = library.vault().objects();
  const build::Order order = call.order(/*has_reader=*/false);
  build::Library::Step step;
  const std::function<void(const Source&)> read = [&](const Source& source) {
    store::ObjectWriter writer(objects);
    store::TreeEditor tree(writer, store::Hash());
    image::unpack(source, tree, writer,
                  {.max_bytes = library.settings().max_size,
                   .adjust = [](store::Entry& entry) { entry.uid = entry.gid = 0; },
                   .keep_going = [&] { order.feed->keep_going(); }});
    const store::Hash hash = tree.finish(writer);
    writer.commit();
    step.tree = objects.pin(hash);
  };
  const Upload body = [&] { return call.exchange.read(); };
  library.vault().on_garbage();
  co_await feed_reader(body, read);
  co_await build::measure(library.vault(), step.tree, library.settings().max_size);
  co_await library.remember(call.tenant.owner, upload_key(call.parameters.at("hash")), step);
  co_await call.reply(200, "{}");
}

std::shared_ptr<Build> named_build(const Call& call) {
  const auto& builds = call.site.memory.builds;
  const auto found = builds.find(call.parameters.at("build"));
  if (found != builds.end() && found->second->owner == call.tenant.owner) return found->second;
  for (const engine::Template& one :
       call.engine.templates().list(call.tenant.owner, call.parameters.at("template"))) {
    if (one.record.build == call.parameters.at("build"))
      return std::make_shared<Build>(Build{.status = "ready"});
  }
  fail(Errc::not_found, "there is no such build; one that is under way does not outlive the daemon");
}

Task<build::TemplateStep> read_step(const Call& call, JsonInput json) {
  static const std::map<std::string, Kind> kinds{{"run", Kind::run},
                                                 {"copy", Kind::copy},
                                                 {"env", Kind::env},
                                                 {"workdir", Kind::directory},
                                                 {"user", Kind::user}};
  const std::string type = json.require("type").string();
  const auto kind = kinds.find(to_lower(type));
  if (kind == kinds.end()) fail(Errc::unsupported, "a template has no step {}", in_quotes(type));
  build::TemplateStep step{
      .kind = kind->second, .arguments = json.strings("args"), .is_forced = json.flag("force")};
  if (step.kind != Kind::copy) co_return step;
  const auto files = co_await call.engine.library().recall(call.tenant.owner,
                                                           upload_key(json.require("filesHash").string()));
  if (!files) fail(Errc::invalid_argument, "the files of a COPY have not been uploaded");
  step.files = files->tree;
  co_return step;
}

// What a build starts from: a template, or else an image.
struct Origin {
  std::string template_name;
  std::string image;
  image::Login login;
  bool is_forced = false;
};

Origin read_origin(JsonInput& json) {
  Origin origin{.template_name = json.text("fromTemplate"),
                .image = json.text("fromImage"),
                .is_forced = json.flag("force")};
  if (origin.template_name.empty() && (origin.image.empty() || cut(origin.image, ':').first == kTheirBase))
    origin.template_name = engine::kBaseTemplate;
  if (auto registry = json.find("fromImageRegistry")) {
    if (registry->text("type") != "registry")
      fail(Errc::unsupported, "a registry's login must be a user name and a password");
    origin.login = {.user = registry->text("username"), .password = registry->text("password")};
  }
  return origin;
}

Task<engine::Template> open_origin(engine::Engine& engine, build::Order order, Origin origin) {
  if (!origin.template_name.empty()) co_return co_await engine.templates().open(order, origin.template_name);
  build::ImagePtr image = engine.library().find(order.owner, origin.image);
  // One that was built or imported here has no registry to ask.
  if (!image || (origin.is_forced && !image->record.digest.empty()))
    image = co_await build::pull(engine.library(), order, origin.image, origin.login);
  co_return co_await engine.templates().of_image(order.owner, image);
}

Task<> keep_log(std::shared_ptr<Build> build, std::shared_ptr<build::Feed> feed) {
  for (auto events = co_await feed->read(); !events.empty(); events = co_await feed->read()) {
    for (const build::Event& event : events) {
      if (event.kind == build::Event::Kind::layer) continue;
      for (const std::string_view text : split(event.text, '\n')) {
        if (!trim(text).empty()) build->say(text);
      }
    }
  }
}

// Callers tell an unknown user from other failures by E2B's words for it.
std::string explain(const std::vector<build::TemplateStep>& steps, std::size_t number, std::string message) {
  if (number == 0 || number > steps.size() || message.find(guest::kNoSuchUser) == std::string::npos)
    return message;
  const build::TemplateStep& step = steps[number - 1];
  if (step.kind != Kind::run || step.arguments.size() < 2) return message;
  return fmt::format("failed to run command '{}': command failed: unauthenticated: invalid username: '{}'",
                     step.arguments[0], step.arguments[1]);
}

Task<> run_build(engine::Engine& engine, build::Order order, std::shared_ptr<Build> build, Origin origin) {
  TaskGroup logger;
  logger.spawn("logging a build", keep_log(build, order.feed));
  engine::TemplateBuild request = std::exchange(build->request, {});
  const std::size_t count = request.steps.size();
  std::size_t step = 0;
  Json reason;
  try {
    order.feed->say("FROM " + (origin.template_name.empty() ? origin.image : origin.template_name));
    request.base = co_await open_origin(engine, order, origin);
    co_await engine::build_template(engine, order, request, step);
  } catch (const std::exception& error) {
    if (code_of(error) == Errc::internal) log::failure("building a template", error);
    reason = {{"message", explain(request.steps, step, error.what())},
              {"step", step > count ? "finalize" : std::to_string(step)}};
    if (step == 0) reason["step"] = "base";
  }
  order.feed->close();
  co_await logger.join();
  build->status = reason.is_null() ? "ready" : "error";
  build->reason = std::move(reason);
  build->touched = wall_now();
}

Task<> start_build(Call& call) {
  JsonInput json = co_await call.read_json();
  const Origin origin = read_origin(json);
  const std::vector<JsonInput> listed =
      json.find("steps") ? json.require("steps").elements() : std::vector<JsonInput>();
  if (listed.size() > kMaxSteps) fail(Errc::too_large, "a template can have {} steps", kMaxSteps);
  std::vector<build::TemplateStep> steps;
  steps.reserve(listed.size());
  for (const JsonInput& step : listed) steps.push_back(co_await read_step(call, step));
  if (!steps.empty() && origin.is_forced) steps[0].is_forced = true;

  const std::shared_ptr<Build> build = named_build(call);
  if (build->status != "waiting") fail(Errc::conflict, "the build has been started already");
  engine::TemplateBuild& request = build->request;
  request.steps = std::move(steps);
  request.start = json.text("startCmd");
  request.ready = json.text("readyCmd");
  request.surroundings.network = network_of_key(call.tenant);
  const build::Order order = call.order(/*has_reader=*/true);
  build->status = "building";
  call.site.memory.tasks.spawn("building a template", run_build(call.engine, order, build, origin));
  co_await call.reply(202, "");
}

Task<> get_status(Call& call) {
  const std::shared_ptr<Build> build = named_build(call);
  Json view{{"templateID", call.parameters.at("template")},
            {"buildID", call.parameters.at("build")},
            {"status", build->status},
            {"logs", Json::array()},
            {"logEntries", Json::array()}};
  for (std::size_t at = call.query_number("logsOffset", 0, kMaxSize); at < build->log.size(); ++at) {
    view["logEntries"].push_back(build->log[at]);
    view["logs"].push_back(build->log[at].at("message"));
  }
  if (!build->reason.is_null()) view["reason"] = build->reason;
  return call.reply(200, line(view));
}

}  // namespace

std::vector<Route> build_routes() {
  return {{"POST", "/v3/templates", request_build},
          {"POST", "/v2/templates", request_build},
          {"GET", "/templates/{template}/files/{hash}", offer_upload},
          {"PUT", "/templates/uploads/{hash}", take_upload, Proof::upload_token},
          {"POST", "/v2/templates/{template}/builds/{build}", start_build},
          {"GET", "/templates/{template}/builds/{build}/status", get_status}};
}

}  // namespace cubby::api::e2b
