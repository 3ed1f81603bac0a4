#include "api/errands.hpp"

#include <nlohmann/json.hpp>

#include "api/e2b/loan.hpp"
#include "api/e2b/ports.hpp"
#include "api/mcp/over_http.hpp"
#include "document/json.hpp"
#include "wire/stream_frames.hpp"

namespace cubby::api {
namespace {

using fleet::Errand;
using fleet::Kind;
using fleet::Subject;
using Look = Purpose::Look;
using Group = fleet::Commons::Group;
using nlohmann::json;

constexpr std::size_t kMaxNeeds = 64;

const json& member(const json& object, const char* name) {
  static const json none;
  return object.is_object() && object.contains(name) ? object[name] : none;
}

std::string text(const json& object, const char* name) {
  return member(object, name).is_string() ? object[name].get<std::string>() : "";
}

json parse(std::string_view body) {
  return document::nests_deeper(body, kMaxJsonDepth) ? json()
                                                     : json::parse(body, nullptr, /*allow_exceptions=*/false);
}

// All of the body, or the first frame of a stream.
Task<std::string> peek_request(http::Exchange& exchange, std::size_t limit = kMaxJsonSize) {
  if (!exchange.head().get("content-type").starts_with(wire::kStreamMediaType))
    co_return co_await exchange.peek(limit);
  wire::StreamFrameReader frames;
  for (std::size_t fed = 0;;) {
    const std::string_view start = co_await exchange.peek(fed + 1);
    if (start.size() == fed) co_return "";
    frames.feed(start.substr(std::exchange(fed, start.size())));
    if (auto frame = frames.next()) co_return std::move(frame->payload);
  }
}

// Copied folders, installs and the steps of builds are caches of one node, so all of an owner's go to the
// same.
bool uses_caches(std::string_view body) {
  return body.find("\"archive_key\"") != std::string_view::npos ||
         body.find("\"dependencies\"") != std::string_view::npos;
}

void need_volumes(Errand& errand, const std::string& owner, const json& volumes) {
  if (!volumes.is_array() || volumes.size() > kMaxNeeds) return;
  for (const json& volume : volumes)
    errand.needs.push_back(Subject::named(Kind::volume, owner, text(volume, "name")));
}

void need_space(Errand& errand, const std::string& owner, const std::string& space) {
  try {
    sandbox::check_name(space);
    errand.needs.push_back(Subject::named(Kind::space, owner, space));
  } catch (const Error&) {
    return;
  }
}

// Templates and images that are not here, or cannot be, have no layers to prefer.
store::Hash tree_called(engine::Engine& engine, const std::string& owner, const std::string& name,
                        bool may_be_template) {
  try {
    if (name.empty()) return {};
    if (may_be_template && name.find('/') == std::string::npos) {
      if (const auto own = engine.templates().find(owner, engine::TemplateName::parse(name)))
        return own->record.tree;
    }
    const build::ImagePtr image = engine.library().find(owner, name);
    return image ? image->record.tree : store::Hash();
  } catch (const Error&) {
    return {};
  }
}

void read_creation(engine::Engine& engine, Purpose& purpose, const std::string& body, bool is_run) {
  const json whole = parse(body);
  const json& request = is_run ? member(whole, "sandbox") : whole;
  Errand& errand = purpose.errand;
  errand.is_new = true;
  if (uses_caches(body)) errand.affinity = purpose.owner;
  errand.tree = tree_called(engine, purpose.owner, text(request, "image"), /*may_be_template=*/false);
  need_volumes(errand, purpose.owner, member(request, "volumes"));
  need_space(errand, purpose.owner, text(request, "space"));
}

// `first` is the sandbox that a tool uses unless it is told another. In a project, it goes in front of other
// names.
void read_tool_call(Purpose& purpose, const json& message, const std::string& first, bool is_project) {
  const std::string tool = text(member(message, "params"), "name");
  if (text(message, "method") != "tools/call" || tool == "list" || tool == "env_list") return;
  const json& arguments = member(member(message, "params"), "arguments");
  const Kind kind = member(arguments, "environment").is_string() ? Kind::environment : Kind::sandbox;
  std::string given = text(arguments, kind == Kind::environment ? "environment" : "sandbox");
  if (tool == "create") given = text(arguments, "name");
  if (given.empty()) given = first;
  Errand& errand = purpose.errand;
  if (is_project && given != first)
    errand.subjects.push_back(Subject::named(kind, purpose.owner, fmt::format("{}-{}", first, given)));
  errand.subjects.push_back(Subject::named(kind, purpose.owner, given));
  errand.is_new = tool == "create" || given == first;
  if (is_project) errand.affinity = purpose.owner;
}

// E2B's API has only the sandboxes that it made, and only by their ids.
bool is_lent(const fleet::Summary& summary, const std::string& id) {
  return summary.name.kind == Kind::sandbox && summary.id == id && !summary.sandboxes.empty() &&
         sandbox::from_stored(summary.sandboxes[0].settings).lease;
}

// The id of what an earlier request with that Idempotency-Key has made, on any node.
Task<std::string> made_once(engine::Engine& engine, std::string owner, std::string once) {
  if (once.empty()) co_return "";
  const std::vector<engine::SandboxPtr> all = co_await engine.list_everywhere(owner);
  for (const engine::SandboxPtr& sandbox : all) {
    if (const auto loan = e2b::Loan::of(*sandbox); loan && loan->once == once) co_return sandbox->record().id;
  }
  co_return "";
}

Look look_of(const std::string& method, bool is_the_thing_itself) {
  if (!is_the_thing_itself) return Look::none;
  if (method == "DELETE") return Look::remove;
  return method == "GET" ? Look::show : Look::none;
}

}  // namespace

Task<Purpose> purpose_of_native(engine::Engine& engine, http::Exchange& exchange, std::string owner,
                                bool is_in_fleet) {
  const std::string& method = exchange.head().method;
  const http::Request request(exchange.head());
  std::vector<std::string> path = request.path;
  const std::size_t size = path.size();
  path.resize(std::max<std::size_t>(size, 5));
  const std::string& group = path[1];
  Purpose purpose{.owner = owner, .explains = true};
  Errand& errand = purpose.errand;
  if (path[0] != "v1") co_return purpose;
  if ((group == "sandboxes" || group == "environments") && size > 2) {
    purpose.kind = group == "sandboxes" ? Kind::sandbox : Kind::environment;
    errand.subjects.push_back(Subject::named(purpose.kind, owner, path[2]));
    purpose.look = look_of(method, size == 3);
  } else if (group == "state" && size > 2 && method == "PUT") {
    need_space(errand, owner, path[2]);
  } else if ((group == "state" || group == "volumes") && size > 2) {
    errand.subjects.push_back(Subject::named(group == "state" ? Kind::space : Kind::volume, owner, path[2]));
  } else if (group == "remote" && (path[4] == "push" || (path[4] == "pull" && is_in_fleet))) {
    errand.subjects.push_back(Subject::named(engine::parse_kind(path[2]), owner, path[3]));
    errand.only_looks = path[4] == "push";
    purpose.explains = false;
  } else if (method == "POST" && (group == "sandboxes" || group == "run" || group == "repeat")) {
    read_creation(engine, purpose, co_await peek_request(exchange), group != "sandboxes");
  } else if (method == "POST" && (group == "environments" || group == "import")) {
    errand.is_new = true;
    if (group != "import") {
      const std::string body = co_await peek_request(exchange);
      if (uses_caches(body) || body.size() >= kMaxJsonSize) errand.affinity = owner;
    }
  } else if (method == "POST" && group == "mcp") {
    const json sent = parse(co_await peek_request(exchange, mcp::kMaxProjectMessage));
    read_tool_call(purpose, parse(text(sent, "message")), text(member(sent, "project"), "sandbox"),
                   /*is_project=*/true);
    purpose.explains = false;
  } else if (method == "PUT" && group == "pools") {
    errand.subjects.push_back(
        Subject::named(Kind::sandbox, owner, text(parse(co_await peek_request(exchange)), "from")));
  } else if (group == "copies" || group == "dependencies" ||
             (method == "POST" && (group == "images" || path[2] == "interpreter"))) {
    errand.affinity = owner;
    const RoutedCall call{.exchange = exchange, .request = request};
    if (const auto near = call.query("near")) {
      const auto [kind, name] = cut(*near, '/');
      errand.subjects.push_back(Subject::named(engine::parse_kind(kind), owner, name));
    }
  }
  if (method == "GET") co_return purpose;
  if (group == "keys" || group == "secrets" || (group == "e2b" && size == 2))
    purpose.changes = Group::credentials;
  if (group == "images" || group == "pools" || path[2] == "interpreter") purpose.changes = Group::assets;
  co_return purpose;
}

Task<Purpose> purpose_of_mcp(http::Exchange& exchange, std::string owner) {
  Purpose purpose{.owner = std::move(owner)};
  if (exchange.head().method == "POST")
    read_tool_call(purpose, parse(co_await peek_request(exchange)), "mcp", /*is_project=*/false);
  co_return purpose;
}

Task<Purpose> purpose_of_e2b(engine::Engine& engine, http::Exchange& exchange, std::string domain,
                             Turnstile& searches) {
  const http::Head& head = exchange.head();
  Purpose purpose;
  Errand& errand = purpose.errand;
  if (const auto target = e2b::Target::of(head, domain)) {
    errand.subjects.push_back({.id = target->sandbox});
    errand.admits = [&engine, &exchange, wanted = *target](const fleet::Summary& summary) {
      return is_lent(summary, wanted.sandbox) &&
             e2b::would_admit(engine, exchange, wanted, sandbox::from_stored(summary.sandboxes[0].settings));
    };
    co_return purpose;
  }
  const http::Request request(head);
  const RoutedCall call{.exchange = exchange, .request = request};
  std::vector<std::string> path = request.path;
  if (path[0] == "v2" || path[0] == "v3") path.erase(path.begin());
  const std::size_t size = path.size();
  path.resize(std::max<std::size_t>(size, 3));
  if (path[0] == "files" && call.query("signature")) {
    if (std::string id = co_await e2b::signed_sandbox(engine, call, searches); !id.empty())
      errand.subjects.push_back({.id = std::move(id)});
    co_return purpose;
  }
  // Only who has shown a key, or a token that came from one, has anything fetched.
  const std::optional<e2b::Tenant> tenant = e2b::tenant_of(engine, call);
  if (!tenant) co_return purpose;
  purpose.owner = tenant->owner;
  if (size > 1 && (path[0] == "sandboxes" || path[0] == "volumes" || path[0] == "volumecontent")) {
    errand.subjects.push_back(
        Subject::named(path[0] == "sandboxes" ? Kind::sandbox : Kind::volume, purpose.owner, path[1]));
    if (path[0] == "sandboxes")
      errand.admits = [id = path[1]](const fleet::Summary& summary) { return is_lent(summary, id); };
    if (path[0] == "sandboxes" && size == 2 && head.method == "DELETE") purpose.look = Look::remove;
    purpose.writes_volume = path[0] == "volumecontent" && head.method != "GET";
  } else if (path[0] == "sandboxes" && head.method == "POST") {
    const json wanted = parse(co_await peek_request(exchange));
    errand.is_new = true;
    errand.affinity = head.get("idempotency-key");
    const std::string earlier = co_await made_once(engine, purpose.owner, printable(errand.affinity));
    if (!earlier.empty()) errand.subjects.push_back({.id = earlier});
    errand.tree = tree_called(engine, purpose.owner, text(wanted, "templateID"), /*may_be_template=*/true);
    need_volumes(errand, purpose.owner, member(wanted, "volumeMounts"));
  } else if (path[0] == "templates") {
    errand.affinity = purpose.owner;
    errand.needs_room = false;  // a build is asked after where it began
  }
  if (path[0] == "templates" || path[2] == "snapshots") purpose.changes = Group::assets;
  if (path[0] == "secrets" && head.method != "GET") purpose.changes = Group::credentials;
  co_return purpose;
}

}  // namespace cubby::api
