#include "api/mcp/protocol.hpp"

#include <algorithm>
#include <array>

#include "api/embedded.hpp"
#include "base/log.hpp"
#include "base/version.hpp"

namespace cubby::api::mcp {
namespace {

constexpr std::string_view kStateless = "2026-07-28";
constexpr auto kWithHandshake =
    std::to_array<std::string_view>({"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"});
constexpr const char* kRevisionKey = "io.modelcontextprotocol/protocolVersion";
constexpr const char* kCapabilitiesKey = "io.modelcontextprotocol/clientCapabilities";
constexpr int kCacheMillis = 60'000;

const Json& catalog() {
  static const Json parsed = Json::parse(mcp_tools());
  return parsed;
}

Json all_revisions() {
  Json all = kWithHandshake;
  all.insert(all.begin(), Json(kStateless));
  return all;
}

Json server_info() {
  return {{"name", "cubby"}, {"title", "Cubby"}, {"version", version()}};
}

Json introduction(const Caller& caller) {
  const Json& texts = catalog().at("instructions");
  std::string text = texts.at("always");
  if (caller.project && caller.project->has_folder)
    text += " " + texts.at(caller.project->may_apply ? "folder_with_apply" : "folder").get<std::string>();
  return {{"capabilities", {{"tools", Json::object()}}}, {"instructions", text}};
}

Json tools_for(const Caller& caller) {
  Json tools = Json::array();
  for (Json tool : catalog().at("tools")) {
    if (tool.at("name") == "apply" && !(caller.project && caller.project->may_apply)) continue;
    Json& schema = tool.at("inputSchema");
    schema.update({{"type", "object"}, {"additionalProperties", false}});
    Json& properties = schema.at("properties");
    if (caller.project) properties.erase("image");
    if (properties.contains("sandbox") && properties["sandbox"].is_null())
      properties["sandbox"] = catalog().at("sandbox");
    if (tool.contains("outputSchema")) tool["outputSchema"] = catalog().at("job");
    tools.push_back(std::move(tool));
  }
  return tools;
}

Task<Result> use_tool(Use& use, const Json& tool) {
  static const Tools handlers = [] {
    Tools all = sandbox_tools();
    for (const Tools& group : {job_tools(), file_tools(), history_tools(), environment_tools()})
      all.insert(group.begin(), group.end());
    return all;
  }();
  try {
    for (const auto& property : tool.at("inputSchema").at("properties").items())
      use.arguments.find(property.key());
    use.arguments.expect_no_more();
    if (use.caller.done.contains("failure")) fail(Errc::conflict, "{}", use.caller.done.at("failure"));
    co_return co_await handlers.at(tool.at("name").get<std::string>())(use);
  } catch (const Error& error) {
    if (error.code() == Errc::internal) log::failure("a tool", error);
    co_return Result{.text = error.what(), .is_error = true};
  }
}

// A tool's failure is a result, so that the model sees it. Null if there is no such tool.
Task<Json> call_tool(Caller& caller, JsonInput parameters) {
  const Json tools = tools_for(caller);
  const auto tool = std::ranges::find(tools, Json(parameters.require("name").string()),
                                      [](const Json& one) { return one.at("name"); });
  if (tool == tools.end()) co_return Json();
  Use use{.caller = caller, .arguments = parameters.find("arguments").value_or(JsonInput::parse("")).alone()};
  Result result = co_await use_tool(use, *tool);
  for (const std::string& note : use.notes) result.text.insert(0, fmt::format("[{}]\n", note));
  Json view{{"content", Json::array({{{"type", "text"}, {"text", result.text}}})},
            {"isError", result.is_error}};
  if (!result.image.is_null()) view["content"].push_back(std::move(result.image));
  if (result.structured.is_null()) co_return view;
  if (!use.notes.empty()) result.structured["notes"] = use.notes;
  view["structuredContent"] = std::move(result.structured);
  co_return view;
}

// Null if there is no such method.
Json plain_result(const Caller& caller, Message& message) {
  const bool is_stateless = !message.revision.empty();
  Json result;
  if (message.method == "tools/list") result = {{"tools", tools_for(caller)}};
  if (message.method == "server/discover") {
    result = introduction(caller);
    result["supportedVersions"] = all_revisions();
  }
  if (is_stateless) {
    if (!result.is_null()) result.update({{"ttlMs", kCacheMillis}, {"cacheScope", "private"}});
    return result;
  }
  if (message.method == "ping") return Json::object();
  if (message.method != "initialize") return result;
  const std::string asked = message.parameters.text("protocolVersion");
  result = introduction(caller);
  result.update({{"protocolVersion", has_handshake(asked) ? std::string_view(asked) : kWithHandshake[0]},
                 {"serverInfo", server_info()}});
  return result;
}

void read_meta(Message& message) {
  JsonInput meta = message.parameters.find("_meta").value_or(JsonInput::parse(""));
  if (!meta.find(kRevisionKey) && message.method != "server/discover") return;
  message.revision = meta.require(kRevisionKey).string();
  if (message.revision == kStateless) meta.require(kCapabilitiesKey).members();
}

}  // namespace

bool has_handshake(std::string_view revision) {
  return std::ranges::count(kWithHandshake, revision) > 0;
}

Answer Message::refuse(Fault fault, std::string_view why, unsigned status, const Json& data) const {
  Json error{{"code", static_cast<int>(fault)}, {"message", why}};
  if (!data.is_null()) error["data"] = data;
  return {.status = status, .text = line({{"jsonrpc", "2.0"}, {"id", id}, {"error", error}})};
}

Message Message::parse(std::string_view text) {
  Message message;
  Fault fault = Fault::not_json;
  try {
    if (text.size() > kMaxJsonSize) fail(Errc::too_large, "a message can have {}", format_size(kMaxJsonSize));
    JsonInput json = JsonInput::parse(text);
    fault = Fault::bad_request;
    if (const auto id = json.find("id")) {
      if (!id->raw().is_string() && !id->raw().is_number())
        fail(Errc::invalid_argument, "'id' must be a string or a number");
      message.id = id->raw();
    }
    if (json.text("jsonrpc") != "2.0") fail(Errc::invalid_argument, "'jsonrpc' must be \"2.0\"");
    // A response, though this server asks nothing.
    if (!json.find("method") && (json.raw().contains("result") || json.raw().contains("error"))) return {};
    message.method = json.require("method").string();
    fault = Fault::bad_parameters;
    if (const auto given = json.find("params")) message.parameters = *given;
    read_meta(message);
  } catch (const Error& error) {
    if (fault != Fault::bad_parameters || !message.id.is_null())
      message.refusal = message.refuse(fault, error.what());
  }
  return message;
}

Task<Answer> answer(Caller& caller, Message message) {
  if (message.refusal) co_return *message.refusal;
  if (message.id.is_null()) co_return Answer{.status = 202};
  const bool is_stateless = !message.revision.empty();
  if (is_stateless && message.revision != kStateless) {
    co_return message.refuse(Fault::bad_revision,
                             "this server lacks that revision, or has it only after `initialize`", 400,
                             {{"supported", all_revisions()}, {"requested", message.revision}});
  }
  Json result;
  try {
    if (message.method == "tools/call") {
      result = co_await call_tool(caller, message.parameters);
      if (result.is_null())
        fail(Errc::not_found, "there is no tool {}", in_quotes(message.parameters.text("name")));
    } else {
      result = plain_result(caller, message);
    }
  } catch (const Error& error) {
    co_return message.refuse(Fault::bad_parameters, error.what(), 200);
  }
  if (result.is_null())
    co_return message.refuse(Fault::no_method, "there is no method " + in_quotes(message.method),
                             is_stateless ? 404 : 200);
  if (is_stateless) {
    result["resultType"] = "complete";
    result["_meta"]["io.modelcontextprotocol/serverInfo"] = server_info();
  }
  co_return Answer{.text = line({{"jsonrpc", "2.0"}, {"id", message.id}, {"result", result}})};
}

}  // namespace cubby::api::mcp
