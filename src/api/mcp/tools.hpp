// What MCP's tools share. tools.json describes them to the model.
//
// No tool takes a rule, a mount or a limit, and a blueprint gets only those of the sandbox that it is in. So
// a model has no way to ask for more than it was given.
#pragma once

#include "api/json_input.hpp"
#include "api/json_output.hpp"
#include "base/rollback.hpp"
#include "engine/engine.hpp"

namespace cubby::engine {
struct ReplayReport;
struct ReplayRequest;
}  // namespace cubby::engine

namespace cubby::api::mcp {

// What one `cubby mcp` serves. Its sandboxes have its id as a label.
struct Project {
  std::string id;
  std::string sandbox;    // the one that a tool uses unless it is told another
  bool is_named = false;  // by the user, who may have made it
  bool has_folder = false;
  bool may_apply = false;
  std::vector<std::string> images;  // that a blueprint may use, besides the sandbox's own
  // Digests of its flags: those that a sandbox keeps for life, and those of the network.
  std::string settings;
  std::string rules;
  sandbox::Environment env;
  std::optional<sandbox::NetworkSettings> network;  // once a Need has asked for it
};

// Only `cubby mcp` can read its machine's files and settings. It does this step, and sends the message again.
struct Need : std::exception {
  Need(std::string what, std::string name, std::map<std::string, std::string> wanted = {})
      : step(std::move(what)), sandbox(std::move(name)), labels(std::move(wanted)) {}

  std::string step;  // create, network, sync or apply
  std::string sandbox;
  std::map<std::string, std::string> labels;
};

struct Caller {
  void cancel();

  engine::Engine& engine;
  std::string owner;
  std::optional<Project> project;  // without one, it has all of its owner's sandboxes
  // What each step that was needed has said. Under "failure" is why one could not be done.
  std::map<std::string, std::string> done;
  bool is_cancelled = false;
  std::function<void()> on_cancel;
};

// While the result lives, cancelling the call calls off the order.
inline auto tie(Caller& caller, const build::Order& order) {
  caller.on_cancel = [feed = order.feed] { feed->cancel(); };
  if (caller.is_cancelled) order.feed->cancel();
  return Rollback([&caller] { caller.on_cancel = nullptr; });
}

struct Result {
  std::string text;
  Json structured;
  Json image;  // an item of content
  bool is_error = false;
};

struct Use {
  Caller& caller;
  JsonInput arguments;
  std::vector<std::string> notes;  // go in front of the result

  // The one that the argument `sandbox` names, or else the default, which is made when it is first needed.
  Task<engine::SandboxPtr> sandbox();
  // The same, with the changes that the user has made to the folder since.
  Task<engine::SandboxPtr> synced_sandbox();
  // Throws if the project's flags no longer allow it, and takes away the rules that they no longer give.
  Task<> hold_to_flags(engine::SandboxPtr sandbox) const;
  // What a name that the model gives stands for.
  std::string full_name(const std::string& given) const;
  // Throws if the project cannot have that many more sandboxes.
  void check_room(std::size_t count) const;
  // Both, for a new sandbox.
  std::string new_name(const std::string& given) const;
  std::map<std::string, std::string> labels(const engine::Sandbox* parent = nullptr) const;
  // A path in the sandbox, made absolute.
  static std::string place(const engine::Sandbox& sandbox, const std::string& path);
  // How the user gets its changes; empty if it has no folder.
  std::string apply_line(const engine::Sandbox& sandbox) const;
  // The same as a line of a result, after a line break.
  std::string apply_hint(const engine::Sandbox& sandbox) const;
};

// The `.git/` that a path is in, which a model is shown instead of git's own files; otherwise empty.
std::string git_directory_of(const std::string& path);

// A replay's arguments, and its result.
engine::ReplayRequest replay_request(Use& use);
Result replay_result(const engine::ReplayReport& report);

using Tools = std::map<std::string_view, Task<Result> (*)(Use&)>;
Tools sandbox_tools();
Tools job_tools();
Tools file_tools();
Tools history_tools();
Tools environment_tools();

}  // namespace cubby::api::mcp
