#include "cli/mcp_exchange.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/fs.hpp"
#include "base/memory_file.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/requests.hpp"
#include "wire/image_name.hpp"

namespace cubby::cli {
namespace {

constexpr std::size_t kMaxListed = 50;
constexpr int kMaxSteps = 8;

std::string digest_of(const Arguments& flags, std::initializer_list<const char*> options) {
  Json given = Json::object();
  for (const char* option : options) {
    if (flags.has(option)) given[option] = flags.all(option);
  }
  return fingerprint(given.dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::string name_for(const std::string& directory) {
  constexpr std::size_t kMaxStem = 12;
  std::string stem = to_lower(base_name(directory));
  std::erase_if(stem,
                [](char letter) { return (letter < 'a' || letter > 'z') && (letter < '0' || letter > '9'); });
  return fmt::format("mcp-{}{}{}", stem.substr(0, kMaxStem), stem.empty() ? "" : "-",
                     fingerprint(directory).substr(0, 6));
}

// What a command of ours prints as JSON.
Json result_of(int (*command)(const Arguments&), const std::string& sandbox, const std::string& folder) {
  const Fd printed = memory_file();
  check(::dup2(printed.get(), STDOUT_FILENO), "keep a result");
  command({.given = {{"NAME", {sandbox}}, {"DIR", {folder}}, {"--json", {"true"}}}});
  return Json::parse(read_file(AT_FDCWD, fd_path(printed.get()), 1_GiB));
}

std::string describe_trip(const Json& result, std::string_view of_files, std::string_view of_commits) {
  const Json& changes = result.at("changed");
  std::vector<std::string> parts;
  for (std::size_t at = 0; at < std::min(changes.size(), kMaxListed); ++at)
    parts.push_back(fmt::format("{} {}", changes[at].at("change").get<std::string>(),
                                changes[at].at("path").get<std::string>()));
  if (changes.size() > kMaxListed) parts.push_back(fmt::format("and {} more", changes.size() - kMaxListed));
  std::string text = parts.empty() ? "" : fmt::format("{}: {}.", of_files, join(parts, ", "));
  if (result.at("branch").is_string())
    text += fmt::format("{}{} {}.", text.empty() ? "" : " ", of_commits, result["branch"].get<std::string>());
  return text;
}

// Calls that come at once take turns at the folder, and one that is cancelled does not leave it half written.
std::string travel(const std::string& step, const std::string& sandbox, const std::string& folder) {
  const Fd lock = open_dir(AT_FDCWD, folder);
  ::flock(lock.get(), LOCK_EX);
  if (step == "apply") {
    sigset_t ending;
    ::sigemptyset(&ending);
    ::sigaddset(&ending, SIGTERM);
    ::sigprocmask(SIG_BLOCK, &ending, nullptr);
    const std::string text = describe_trip(result_of(apply_command, sandbox, folder),
                                           "Applied to the user's folder", "The commits are on the branch");
    return text.empty() ? "The user's folder has all of it already." : text;
  }
  try {
    return describe_trip(result_of(sync_command, sandbox, folder), "The user has changed the project",
                         "The user's commits are here as");
  } catch (const Error& error) {
    // The model needs its tools in order to mend that.
    constexpr const char* kWayOut =
        ". If you take back your own change to those paths, with `undo` and its `paths`, the next call "
        "brings "
        "the user's version, and you can make yours on that";
    return fmt::format("The user's latest edits are not in the sandbox: {}{}", error.what(),
                       error.code() == Errc::conflict ? kWayOut : "");
  }
}

}  // namespace

McpExchange::McpExchange(Arguments flags) : flags_(std::move(flags)) {
  if (flags_.has("--allow-apply") && !flags_.has("--copy")) throw UsageError("--allow-apply needs --copy");
  check_sandbox_options(flags_);
  const std::string directory = real_path(flags_.find("--copy").value_or("."));
  open_dir(AT_FDCWD, directory);
  if (flags_.has("--copy")) flags_.given["--copy"] = {directory};
  const std::optional<std::string> name = flags_.find("--name");
  project_ = {{"id", fingerprint(fmt::format("{} {}", name.value_or(""),
                                             flags_.has("--copy") || !name ? directory : ""))},
              {"sandbox", name ? printable(*name) : name_for(directory)},
              {"named", name.has_value()},
              {"folder", flags_.has("--copy")},
              {"apply", flags_.has("--allow-apply")},
              {"settings",
               digest_of(flags_, {"--image", "--copy", "--include", "--exclude", "--deps", "--tool",
                                  "--mount", "--volume", "--state", "--memory", "--cpus", "--pids", "--disk",
                                  "--isolation", "--pool", "--deterministic", "--seed", "--record"})},
              {"rules", digest_of(flags_, {"--allow", "--allow-private", "--route", "--secret"})}};
  for (const std::string& image : flags_.all("--allow-image"))
    as_usage([&] {
      project_["images"].push_back(image == wire::kHostImage ? image : wire::ImageName::parse(image).text());
    });
  // Each command gets them, so they can change from one server to the next.
  add_environment(project_, flags_);
  for (const char* option : {"--env", "--env-file"}) flags_.given.erase(option);
}

void McpExchange::create(const Json& need) const {
  try {
    create_sandbox(flags_, {{"name", need.at("sandbox")}, {"labels", need.at("labels")}});
  } catch (const Error& error) {
    if (error.code() != Errc::already_exists) throw;  // another call was first
  }
}

std::string McpExchange::answer(const std::string& message) const {
  Json request{{"message", bytes(message)}, {"project", project_}, {"done", Json::object()}};
  for (int steps = 0; steps < kMaxSteps; ++steps) {
    const Json answer =
        call_on(Fd(), "POST", "/v1/mcp", request.dump(-1, ' ', false, Json::error_handler_t::replace));
    if (!answer.contains("need"))
      return answer.at("reply").is_null() ? "" : answer["reply"].get<std::string>();
    const Json& need = answer["need"];
    const std::string step = need.at("step");
    try {
      request["done"][step] = "";
      if (step == "create") {
        create(need);
      } else if (step == "network") {
        request["project"]["network"] = network_request(flags_, {flags_.find("--image").value_or("host")});
      } else if (flags_.has(step == "apply" ? "--allow-apply" : "--copy")) {
        request["done"][step] = travel(step, need.at("sandbox"), flags_.get("--copy"));
      }
    } catch (const Error& error) {
      request["done"]["failure"] = error.what();
    }
  }
  fail(Errc::unavailable, "the sandbox keeps changing; try again");
}

}  // namespace cubby::cli
