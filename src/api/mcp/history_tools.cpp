// Seeing what has changed, and going back.
#include <algorithm>

#include "api/mcp/tools.hpp"
#include "api/native/replay_views.hpp"
#include "engine/past.hpp"

namespace cubby::api::mcp {
namespace {

using engine::SandboxPtr;
using store::Checkpoint;

constexpr std::size_t kMaxDiff = 48_KiB;

std::optional<std::string> optional_text(Use& use, const char* name) {
  const std::string text = use.arguments.text(name);
  return text.empty() ? std::nullopt : std::optional(text);
}

std::string describe(const Checkpoint& checkpoint) {
  const std::string command = printable(shell_join(store::unpack_command(checkpoint.command)).substr(0, 200));
  return fmt::format(
      "{}{} {}{}{}{}", checkpoint.id, checkpoint.label.empty() ? "" : " (" + checkpoint.label + ")",
      command.empty() ? std::string(to_string(checkpoint.kind)) : command,
      checkpoint.kind == Checkpoint::Kind::command ? fmt::format(" [exit code {}]", checkpoint.exit_code)
                                                   : "",
      checkpoint.files > 0 ? fmt::format(" [{} changed]", count_of(checkpoint.files, "path")) : "",
      checkpoint.is_thinned ? " [its files are no longer kept]" : "");
}

Task<Result> checkpoint(Use& use) {
  const std::string label = use.arguments.text("label");
  if (!label.empty()) sandbox::check_label(label);
  const SandboxPtr sandbox = co_await use.sandbox();
  co_await sandbox->check_allowance();
  const Checkpoint made = co_await sandbox->checkpoint(label);
  co_return Result{.text = "Saved " + describe(made)};
}

Task<Result> history(Use& use) {
  const std::uint64_t limit = use.arguments.count("limit", 500).value_or(30);
  const SandboxPtr sandbox = co_await use.sandbox();
  // The last command's may be on its way.
  (co_await sandbox->recorder().turn()).reset();
  const sandbox::Timeline timeline = sandbox->timeline();
  const std::vector<Checkpoint> all = co_await timeline.list();
  const std::size_t skipped = all.size() - std::min<std::size_t>(all.size(), limit);
  std::string text = skipped > 0 ? fmt::format("[{} earlier ones are left out]\n", skipped) : "";
  for (const Checkpoint& one : std::span(all).subspan(skipped))
    text += fmt::format("{}{}\n", describe(one), one.id == sandbox->recorder().head().id ? " <- now" : "");
  co_return Result{.text = text};
}

Task<bool> append_within(std::string& text, std::string part) {
  text += part;
  // A model can do nothing with the body of one. A part may end anywhere in it.
  constexpr std::string_view kBinary = "\nGIT binary patch\n";
  for (std::size_t at = text.find(kBinary); at != std::string::npos; at = text.find(kBinary, at + 1)) {
    const std::size_t body = at + kBinary.size() - 1;
    text.erase(body, std::min(text.find("\ndiff --git ", body), text.rfind('\n')) - body);
  }
  co_return text.size() <= kMaxDiff;
}

Task<Result> diff(Use& use) {
  const bool as_patch = use.arguments.flag("patch");
  const SandboxPtr sandbox = co_await use.sandbox();
  engine::DiffRequest request{.from = optional_text(use, "from"),
                              .to = optional_text(use, "to"),
                              .path = Use::place(*sandbox, use.arguments.text("path", as_patch ? "." : "/"))};
  if (!as_patch) {
    const bool shows_git = !git_directory_of(request.path + "/").empty();
    request.format = [shows_git, last = std::make_shared<std::string>()](snapshot::Change change,
                                                                         const std::string& path) {
      const std::string git = shows_git ? "" : git_directory_of(path);
      if (!git.empty() && std::exchange(*last, git) == git) return std::string();
      if (!git.empty() && git != path) change = snapshot::Change::modified;
      return fmt::format("{} {}\n", to_string(change), printable(git.empty() ? path : git));
    };
  }
  std::string text;
  const Download keep = [&](std::string part) { return append_within(text, std::move(part)); };
  const std::exception_ptr failure =
      co_await attempt(engine::write_diff(use.caller.engine.vault(), sandbox, request, keep));
  if (text.size() > kMaxDiff) {
    text =
        text.substr(0, text.rfind('\n', kMaxDiff)).substr(0, kMaxDiff) + "\n[more is left out; give a path]";
  } else if (failure) {
    std::rethrow_exception(failure);
  }
  co_return Result{.text = text.empty() ? "Nothing differs." : text};
}

Task<Result> go_back(Use& use, std::optional<std::string> reference) {
  const SandboxPtr sandbox = co_await use.sandbox();
  engine::Sandbox::Return request{.reference = std::move(reference)};
  for (const std::string& path : use.arguments.strings("paths"))
    request.paths.push_back(Use::place(*sandbox, path));
  if (request.paths.size() > 1000) fail(Errc::too_large, "there can be 1000 paths");
  const bool is_whole = request.paths.empty();
  engine::Sandbox::Returned returned = co_await sandbox->go_back(request);
  // A sync is no step of the model's, and the next call would only make it again.
  const std::string left = returned.left.id;
  while (returned.undone && returned.undone->kind == Checkpoint::Kind::sync)
    returned = co_await sandbox->go_back(request);
  co_return Result{
      .text = fmt::format("{}{} as at {}\n`restore` with {} returns to what they were.",
                          returned.undone ? fmt::format("Took back {}\n", describe(*returned.undone)) : "",
                          is_whole ? "Every process has ended, and the files are" : "Those paths are",
                          describe(returned.target), left)};
}

Task<Result> undo(Use& use) {
  return go_back(use, std::nullopt);
}

Task<Result> restore(Use& use) {
  return go_back(use, use.arguments.require("checkpoint").string());
}

Task<Result> fork(Use& use) {
  const std::string given = use.arguments.require("name").string();
  const SandboxPtr parent = co_await use.sandbox();
  const std::vector<std::string> names(1, use.new_name(given));
  const std::function<void(sandbox::Settings&)> claim = [&](sandbox::Settings& settings) {
    settings.labels = use.labels(parent.get());
  };
  co_await use.caller.engine.fork(parent, optional_text(use, "checkpoint"), names, claim);
  co_return Result{
      .text = fmt::format(
          "Made {0}, with the files of {1} and no process. Give the other tools sandbox: \"{0}\".", names[0],
          parent->record().name)};
}

Task<Result> replay(Use& use) {
  const engine::ReplayRequest request = replay_request(use);
  const SandboxPtr sandbox = co_await use.sandbox();
  use.check_room(1);
  const build::Order order = use.caller.engine.order(use.caller.owner, /*has_reader=*/false);
  const auto tied = tie(use.caller, order);
  const engine::ReplayReport report =
      co_await engine::replay_sandbox(use.caller.engine, order, sandbox, request);
  co_return replay_result(report);
}

}  // namespace

engine::ReplayRequest replay_request(Use& use) {
  return {.from = optional_text(use, "from"), .ignored = read_ignored(use.arguments)};
}

Result replay_result(const engine::ReplayReport& report) {
  const Json view = replay_view(report);
  return {.text = view.at("summary").get<std::string>() + join(report.warnings, "\n"), .structured = view};
}

Tools history_tools() {
  return {{"checkpoint", checkpoint}, {"history", history}, {"diff", diff},    {"undo", undo},
          {"restore", restore},       {"fork", fork},       {"replay", replay}};
}

}  // namespace cubby::api::mcp
