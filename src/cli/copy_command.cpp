// cp. Files travel as a tar stream, and the end that receives it decides where they may land.
#include <unistd.h>

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "cli/connection.hpp"
#include "tree/extract.hpp"
#include "tree/tar_writer.hpp"

namespace cubby::cli {
namespace {

struct Remote {
  std::string sandbox;
  std::string path;
  std::optional<std::string> user;
  std::optional<std::string> checkpoint;

  std::string target(std::string_view route, const std::string& at) const {
    return fmt::format("{}/{}?path={}{}{}", sandbox_target(sandbox), route, percent_encode(at),
                       user ? "&user=" + percent_encode(*user) : "",
                       checkpoint ? "&at=" + percent_encode(*checkpoint) : "");
  }

  // Nothing if it does not exist. A missing sandbox is found out by the next call.
  std::optional<Json> stat(const std::string& at) const {
    try {
      return call("GET", target("files/stat", at));
    } catch (const Error& error) {
      if (error.code() != Errc::not_found) throw;
      return std::nullopt;
    }
  }
};

// A local path with a colon in it is written with a slash before the colon, as ./a:b.
std::optional<Remote> as_remote(const Arguments& arguments, std::string_view side, bool may_be_service) {
  const std::string& text = arguments.get(side);
  const auto [name, path] = cut(text, ':');
  const auto [sandbox, checkpoint] = cut(name, '@');
  const bool is_service =
      may_be_service && std::ranges::count(sandbox, '/') == 1 && sandbox.find_first_of("./") > 0;
  if (name.empty() || name.size() == text.size() ||
      (sandbox.find('/') != std::string_view::npos && !is_service)) {
    return std::nullopt;
  }
  if (path == "~" || path.starts_with("~/")) {
    throw UsageError("`~` is not expanded in a sandbox's path; write /root or /home/user");
  }
  const bool is_past = sandbox.size() < name.size();
  if (is_past && side == "DST") throw UsageError("a checkpoint cannot be changed; copy to NAME:PATH");
  return Remote{.sandbox = std::string(sandbox),
                .path = path.empty() ? "." : std::string(path),
                .user = arguments.find("--user"),
                .checkpoint = is_past ? std::optional<std::string>(checkpoint) : std::nullopt};
}

struct Placement {
  std::string directory;
  std::string name;  // "." to copy a directory's contents
};

// The rules of cp: into DST if that is a directory, and otherwise as DST.
Placement place(const std::string& source, bool source_is_directory, const std::string& destination,
                bool into_directory) {
  if (into_directory) {
    const std::string name = base_name(source);
    return {.directory = destination, .name = name == ".." ? "." : name};
  }
  if (destination.ends_with('/') && !source_is_directory) {
    fail(Errc::not_found, "there is no directory {}", destination);
  }
  return {.directory = dir_name(destination), .name = base_name(destination)};
}

// One file's bytes, with nothing else of the file.
void stream_in(int source, const Remote& remote) {
  Connection connection("PUT", remote.target("files", remote.path));
  connection.send_file(source, "the source");
  connection.read_all();
}

void stream_out(const Remote& remote) {
  Connection connection("GET", remote.target("files", remote.path));
  connection.end_body();
  for (std::string part = connection.read(); !part.empty(); part = connection.read()) print(part);
}

Placement copy_in(const std::string& source, const Remote& remote) {
  const auto status = stat_at(AT_FDCWD, source);
  if (!status) fail(Errc::not_found, "there is no file {}", source);
  call("GET", sandbox_target(remote.sandbox));
  const auto existing = remote.stat(remote.path);
  Placement placement = place(source, S_ISDIR(status->st_mode), remote.path,
                              existing && existing->at("leads_to_directory") == true);
  if (S_ISREG(status->st_mode) && existing && existing->at("type") == "symlink" &&
      placement.directory != remote.path) {
    stream_in(open_at(AT_FDCWD, source, O_RDONLY).get(), remote);
    return placement;
  }

  Connection connection("PUT", remote.target("archive", placement.directory));
  tree::TarWriter tar([&](std::string_view part) {
    connection.add(part);
    connection.flush();
  });
  tar.add_tree(AT_FDCWD, source, placement.name);
  tar.finish();
  connection.end_body();
  connection.read_all();
  return placement;
}

Placement copy_out(const Remote& remote, const std::string& destination) {
  const Json source = call("GET", remote.target("files/stat", remote.path));
  Placement placement =
      place(remote.path, source.at("type") == "directory", destination, is_directory(AT_FDCWD, destination));
  if (is_within(remote.path, "/proc") || is_within(remote.path, "/sys")) {
    fail(Errc::invalid_argument, "the kernel's files have no size to copy; give - as DST to read one");
  }
  // cp would write through it, but an earlier copy out of the sandbox may have put it there.
  if (const auto named = stat_at(AT_FDCWD, destination); named && S_ISLNK(named->st_mode) &&
                                                         source.at("type") != "symlink" &&
                                                         !is_directory(AT_FDCWD, destination)) {
    fail(Errc::conflict, "{} is a symbolic link; name its target, or give - for stdout", destination);
  }
  const std::string top = base_name(remote.path);
  const bool contents_only = top == "." || top == "..";
  Fd directory = open_dir(AT_FDCWD, placement.directory);
  if (contents_only) {
    make_dir(directory.get(), placement.name, 0777);
    directory = open_dir(directory.get(), placement.name);
  }

  Connection connection("GET", remote.target("archive", remote.path));
  connection.end_body();
  std::string pending;
  const auto read = [&](std::span<char> buffer) {
    if (pending.empty()) pending = connection.read();
    const std::size_t count = pending.copy(buffer.data(), buffer.size());
    pending.erase(0, count);
    return count;
  };
  try {
    // The sandbox wrote the archive, so it may not name anything but what was asked for.
    tree::extract(read, directory.get(),
                  contents_only ? tree::ExtractOptions{}
                                : tree::ExtractOptions{.top = top, .rename_top = placement.name});
  } catch (const Error& error) {
    if (error.code() != Errc::unavailable || connection.response().status() != 200) throw;
    fail(Errc::unavailable,
         "the copy of {} broke off: a file in it could not be read or changed meanwhile, or the sandbox "
         "stopped",
         remote.path);
  }
  return placement;
}

}  // namespace

int cp_command(const Arguments& arguments) {
  // ENV/SERVICE:PATH could be a local path, and is one if the other side is a sandbox's.
  const bool may_be_service = !as_remote(arguments, "SRC", false) && !as_remote(arguments, "DST", false);
  const auto from = as_remote(arguments, "SRC", may_be_service);
  const auto to = as_remote(arguments, "DST", may_be_service);
  if (from.has_value() == to.has_value()) {
    throw UsageError(
        "exactly one of SRC and DST must be NAME:PATH; write a local path that has a colon as ./a:b");
  }
  if (arguments.get("SRC").empty() || arguments.get("DST").empty()) throw UsageError("a path is empty");
  if (from && arguments.get("DST") == "-") {
    stream_out(*from);
    return 0;
  }
  Placement placement;
  if (from) placement = copy_out(*from, arguments.get("DST"));
  if (to && arguments.get("SRC") == "-") {
    stream_in(STDIN_FILENO, *to);
    placement = {.directory = to->path, .name = "."};
  } else if (to) {
    placement = copy_in(arguments.get("SRC"), *to);
  }
  if (arguments.has("--json")) {
    print_json({{"path", placement.name == "." ? placement.directory
                                               : join_path(placement.directory, placement.name)}});
  }
  return 0;
}

}  // namespace cubby::cli
