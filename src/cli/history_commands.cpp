// checkpoint, history, diff, undo, restore and fork.
#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/autostart.hpp"
#include "cli/changes.hpp"
#include "cli/client.hpp"
#include "cli/graph.hpp"
#include "cli/requests.hpp"

namespace cubby::cli {
namespace {

constexpr int kGreen = 32;
constexpr int kYellow = 33;

// In a sandbox, a relative path starts where the user is.
std::string path_in_sandbox(const std::string& path) {
  if (path.empty()) throw UsageError("--path is empty");
  return is_inside_sandbox() && !path.starts_with('/') ? join_path(real_path("."), path) : path;
}

std::string what_made(const Json& checkpoint) {
  constexpr std::size_t kMaxCommand = 100;
  const std::string kind = checkpoint.at("kind");
  std::string command = checkpoint.at("command").is_null() ? "" : shell_join(checkpoint.at("command"));
  if (command.size() > kMaxCommand) command = command.substr(0, kMaxCommand) + "...";
  command = printable(command);
  if (kind == "command") return "$ " + command;
  if (kind == "progress" && checkpoint.at("key").is_string()) return "began $ " + command;
  if (kind == "progress") return "during $ " + command;
  if (kind == "background" && command.empty()) return "changes outside any job";
  if (kind == "create") return "created";
  if (kind == "fork")
    return "forked from " + printable(checkpoint.at("command").is_null()
                                          ? ""
                                          : checkpoint.at("command").back().get<std::string>());
  return command.empty() ? kind : command;
}

std::string history_line(const Json& checkpoint, const std::string& graph) {
  const bool has_files = checkpoint.at("files") != 0;
  std::string notes;
  if (checkpoint.at("label").is_string()) {
    notes += coloured(fmt::format("({}) ", printable(checkpoint.at("label").get<std::string>())), kGreen);
  }
  if (checkpoint.value("memory", false)) notes += "[memory] ";
  return fmt::format("{}{}  {}Z  {:>4}  {:>6}  {:>8}  {}{}{}\n", graph,
                     coloured(checkpoint.at("id").get<std::string>(), kYellow),
                     checkpoint.at("created").get<std::string>().substr(0, 19),
                     checkpoint.at("exit_code").is_null() ? "" : checkpoint.at("exit_code").dump(),
                     has_files ? checkpoint.at("files").dump() : "",
                     has_files ? format_size(checkpoint.at("bytes")) : "", notes, what_made(checkpoint),
                     checkpoint.at("thinned") == true ? " [thinned]" : "");
}

int go_back(const Arguments& arguments, const std::string& route, Json request) {
  for (const std::string& path : arguments.all("--path"))
    request["paths"].push_back(bytes(path_in_sandbox(path)));
  if (arguments.has("--keep-state")) request["keep_state"] = true;
  if (arguments.has("--files-only")) request["files_only"] = true;
  if (arguments.has("--discard")) request["discard"] = true;
  const Json answer = call("POST", sandbox_target(arguments.get("NAME")) + route, request);
  if (arguments.has("--json")) {
    print_json(answer);
    return 0;
  }
  const Json& target = answer.at("to");
  print(target.at("id").get<std::string>() + "\n");
  const std::string name = is_inside_sandbox() ? "" : arguments.get("NAME") + " ";
  if (const Json& undone = answer.at("undone"); !undone.is_null()) say("took back: " + what_made(undone));
  const std::string left = answer.at("from").at("id");
  const char* what = "the files are";
  if (answer.value("has_processes", false)) what = "the files and processes are";
  if (arguments.has("--path")) what = "those paths are";
  say(fmt::format(
      "{} as at {}{}{}", what, target.at("id").get<std::string>(),
      target.at("label").is_string() ? fmt::format(" ({})", target.at("label").get<std::string>()) : "",
      target.at("id") == left ? ""
                              : fmt::format("; `cubby restore {}{}` returns to what they were", name, left)));
  return 0;
}

}  // namespace

int checkpoint_command(const Arguments& arguments) {
  const Json checkpoint =
      call("POST", sandbox_target(arguments.get("NAME")) + "/checkpoints", checkpoint_request(arguments));
  print_result(checkpoint, arguments.has("--json"), "id");
  return 0;
}

int history_command(const Arguments& arguments) {
  Connection connection("GET", sandbox_target(arguments.get("NAME")) + "/checkpoints");
  connection.end_body();
  const Json history = Json::parse(connection.read_all());
  if (arguments.has("--json")) {
    print_json(history);
  } else {
    std::vector<GraphNode> nodes;
    for (auto at = history.rbegin(); at != history.rend(); ++at) {
      nodes.push_back({.id = at->at("id"),
                       .parent = at->at("parent").is_null() ? "" : at->at("parent").get<std::string>(),
                       .mark = at->at("current") == true ? '@' : '*'});
    }
    const std::vector<GraphRow> rows = draw_graph(nodes);
    std::string lines = fmt::format("{:{}}{:<12}  {:<20}  EXIT   FILES     BYTES  WHAT\n", "",
                                    rows.at(0).node.size(), "CHECKPOINT", "CREATED");
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (!rows[i].join.empty()) lines += rows[i].join + "\n";
      lines += history_line(history.at(rows.size() - 1 - i), rows[i].node);
    }
    print(lines);
  }
  if (const std::string why = connection.response().header("cubby-deferred"); !why.empty()) {
    say("the latest changes are in no checkpoint yet; it is deferred: " + percent_decode(why).value_or(why));
  }
  return 0;
}

int diff_command(const Arguments& arguments) {
  const bool as_patch = arguments.has("--patch");
  if (as_patch && arguments.has("--json")) throw UsageError("--patch and --json do not go together");
  std::string target = fmt::format("{}/diff?patch={}", sandbox_target(arguments.get("NAME")), as_patch);
  if (const auto from = arguments.find("FROM")) target += "&from=" + percent_encode(*from);
  if (const auto to = arguments.find("TO")) target += "&to=" + percent_encode(*to);
  if (const auto path = arguments.find("--path")) target += "&path=" + percent_encode(path_in_sandbox(*path));
  Connection connection("GET", target);
  connection.end_body();
  if (as_patch) {
    for (std::string part = connection.read(); !part.empty(); part = connection.read()) print(part);
  } else if (arguments.has("--json")) {
    print_lines_as_array(connection);
  } else {
    each_batch_of_lines(connection, [](const std::vector<std::string_view>& lines) {
      std::string listing;
      for (const std::string_view line : lines) listing += change_line(read_change(Json::parse(line)));
      print(listing);
    });
  }
  return 0;
}

int undo_command(const Arguments& arguments) {
  return go_back(arguments, "/undo", Json::object());
}

int restore_command(const Arguments& arguments) {
  return go_back(arguments, "/restore", {{"checkpoint", printable(arguments.get("REF"))}});
}

int fork_command(const Arguments& arguments) {
  const std::string& source = arguments.get("NAME[@REF]");
  Json request = fork_request(arguments, source);
  if (const auto tier = tier_option(arguments)) request["isolation"] = *tier;
  print_names(call("POST", sandbox_target(std::string(cut(source, '@').first)) + "/fork", request),
              arguments.has("--json"));
  return 0;
}

}  // namespace cubby::cli
