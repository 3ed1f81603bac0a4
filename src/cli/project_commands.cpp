// apply and sync.
#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/commit_exchange.hpp"
#include "cli/folder_update.hpp"
#include "cli/requests.hpp"
#include "cli/session.hpp"

namespace cubby::cli {
namespace {

// One folder's side of a round trip.
struct Trip {
  Trip(const Arguments& arguments, bool goes_in);
  // Sends the folder as it is now, to `route`.
  Connection send(const std::string& route, Json request) const;

  std::string sandbox;
  Project project;
  ProjectListing listing;
  std::optional<CommitExchange> commits;
};

Trip::Trip(const Arguments& arguments, bool goes_in) {
  const Json found = call("GET", sandbox_target(arguments.get("NAME")));
  sandbox = found.at("name");
  if (const Json& stored = found.at("project"); !stored.is_null()) {
    project = {.directory = exact_bytes(stored, "directory"),
               .include = stored.at("include"),
               .exclude = stored.at("exclude")};
  }
  const std::string copied = project.directory;
  project.directory = arguments.find("DIR").value_or(project.directory);
  if (project.directory.empty()) {
    throw UsageError(fmt::format("no folder was copied into {}, so name one as DIR", sandbox));
  }
  project.directory = real_path(project.directory);
  open_dir(AT_FDCWD, project.directory);
  if (goes_in && !copied.empty() && copied != project.directory &&
      (is_within(project.directory, copied) || is_within(copied, project.directory))) {
    fail(Errc::invalid_argument, "/workspace is a copy of {}, not of {}; leave DIR out", copied,
         project.directory);
  }
  if (GitRepository::bare(project.directory)) {
    fail(Errc::invalid_argument, "{} is a bare repository; give a working tree", project.directory);
  }
  project.with_repositories = false;
  project.heeds_commits = goes_in;
  listing = list_project(project);
  for (const std::string& note : listing.notes) say(note);
  if (auto repository = GitRepository::at(project.directory))
    commits.emplace(std::move(*repository), sandbox);
}

Connection Trip::send(const std::string& route, Json request) const {
  request.update({{"folder", bytes(project.directory)},
                  {"ignored", bytes(listing.ignored)},
                  {"included", bytes(listing.included)}});
  const bool uploads = offer_project(listing, {.near = "sandbox/" + sandbox}, request);
  Connection connection("POST", sandbox_target(sandbox) + route, stream_headers(/*wants_json=*/true));
  connection.add_frame(wire::FrameKind::request, request.dump());
  if (uploads) upload_project(project, connection);
  connection.end_body();
  connection.await_success();
  return connection;
}

void report(const Arguments& arguments, const Json& changes, const std::optional<std::string>& branch,
            std::string_view news) {
  if (arguments.has("--json"))
    return print_json({{"changed", changes}, {"branch", branch ? Json(*branch) : Json()}});
  std::string lines;
  for (const Json& change : changes) lines += change_line(read_change(change));
  print(lines);
  if (branch) say(fmt::format("{} {}", news, *branch));
  if (!branch && changes.empty()) say("there is nothing new");
}

}  // namespace

int apply_command(const Arguments& arguments) {
  const bool is_dry = arguments.has("--dry-run");
  const Trip trip(arguments, /*goes_in=*/false);
  const auto commit = trip.commits ? trip.commits->find_incoming() : std::nullopt;
  Connection connection = trip.send("/apply", {{"dry_run", is_dry}});

  FrameSource frames(connection);
  Json listed = Json::array();
  Json result;
  std::string pending;
  const Source archive = [&](std::span<char> buffer) {
    while (pending.empty() && result.is_null()) {
      wire::StreamFrame frame = frames.next();
      if (frame.kind == wire::FrameKind::archive) pending = std::move(frame.payload);
      if (frame.kind == wire::FrameKind::out) listed.push_back(Json::parse(frame.payload));
      if (frame.kind == wire::FrameKind::result) result = Json::parse(frame.payload);
    }
    const std::size_t count = pending.copy(buffer.data(), buffer.size());
    pending.erase(0, count);
    return count;
  };
  FolderUpdate update(trip.project.directory, trip.listing);
  if (!is_dry) update.stage(archive);
  for (std::array<char, 1024> padding{}; archive(padding) > 0;) {
  }

  std::vector<Change> changes;
  for (const Json& change : listed) changes.push_back(read_change(change));
  update.check(changes);
  if (!is_dry) {
    if (commit && trip.commits) trip.commits->receive(*commit);
    update.commit(changes);
    call("POST", sandbox_target(trip.sandbox) + "/applied",
         {{"folder", bytes(trip.project.directory)}, {"checkpoint", result.at("checkpoint")}});
  }
  report(arguments, listed, commit && trip.commits ? std::optional(trip.commits->branch()) : std::nullopt,
         is_dry ? "the sandbox's commits would go to the branch" : "the sandbox's commits are on the branch");
  return 0;
}

int sync_command(const Arguments& arguments) {
  const Trip trip(arguments, /*goes_in=*/true);
  const Json result = Json::parse(trip.send("/sync", Json::object()).read_all());
  report(arguments, result.at("changed"),
         trip.commits && trip.listing.has_history ? trip.commits->send() : std::nullopt,
         "the sandbox has this machine's commits as");
  if (result.contains("changed_omitted"))
    say(fmt::format("{} more paths changed", result.at("changed_omitted").dump()));
  return 0;
}

}  // namespace cubby::cli
