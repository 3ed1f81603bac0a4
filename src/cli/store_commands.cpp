// export, import, gc and fsck.
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "cli/requests.hpp"
#include "tree/extract.hpp"

namespace cubby::cli {
namespace {

std::uint64_t download(Connection& connection, int file, const std::string& what) {
  std::uint64_t size = 0;
  try {
    for (std::string part = connection.read(); !part.empty(); part = connection.read()) {
      write_all(file, part, what);
      size += part.size();
    }
  } catch (const Error& error) {
    if (error.code() != Errc::unavailable || error.os_error() != 0) throw;
    fail(error.code(),
         "the export broke off: the daemon stopped, or the store is damaged, which `cubby fsck` shows");
  }
  return size;
}

// A file that is there stays until the new one is whole and synced.
std::uint64_t download_to(Connection& connection, const std::string& given) {
  const auto existing = stat_at(AT_FDCWD, given, 0);
  if (existing && !S_ISREG(existing->st_mode))
    return download(connection, open_at(AT_FDCWD, given, O_WRONLY).get(), given);
  const std::string path = existing ? real_path(given) : given;
  const std::string fresh = join_path(dir_name(path), ".cubby-" + random_id());
  const Fd file(
      check(::open(fresh.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "write {}", path));
  Rollback discard{[&] { ::unlink(fresh.c_str()); }};
  const std::uint64_t size = download(connection, file.get(), path);
  check(::fsync(file.get()), "sync {}", path);
  check(::rename(fresh.c_str(), path.c_str()), "write {}", path);
  discard.dismiss();
  return size;
}

// It would replace the index of a layout that is there.
std::uint64_t download_layout(Connection& connection, const std::string& path) {
  make_dirs(AT_FDCWD, path, 0755);
  const Fd directory = open_dir(AT_FDCWD, path);
  if (!list_dir(directory.get()).empty()) fail(Errc::conflict, "the directory {} is not empty", path);
  std::uint64_t size = 0;
  std::string part;
  const Source source = [&](std::span<char> buffer) {
    if (part.empty()) part = connection.read();
    const std::size_t count = part.copy(buffer.data(), buffer.size());
    part.erase(0, count);
    size += count;
    return count;
  };
  tree::extract(source, directory.get());
  return size;
}

}  // namespace

int export_command(const Arguments& arguments) {
  const std::string& path = arguments.get("FILE");
  if (path.empty()) throw UsageError("FILE is empty");
  if (path == "-" && (arguments.has("--json") || ::isatty(STDOUT_FILENO) != 0)) {
    throw UsageError(
        "with - as FILE, stdout gets the export, so it must be a file or a pipe, and --json cannot be used");
  }
  const bool as_image = arguments.has("--oci");
  const auto [name, reference] = cut(arguments.get("NAME"), '@');
  if (!as_image && !reference.empty())
    throw UsageError("an export has every checkpoint; only --oci takes NAME@REF");
  if (as_image && arguments.has("--memory")) throw UsageError("an OCI image has files, and no memory");
  std::string query = reference.empty() ? "" : "?at=" + percent_encode(reference);
  if (arguments.has("--memory")) query = "?memory=true";
  const bool as_har = arguments.has("--har");
  if (as_har && (as_image || !query.empty())) throw UsageError("--har cannot be used with --oci or --memory");
  const char* route = as_har ? "/har" : "/export";
  Connection connection("GET", sandbox_target(std::string(name)) + (as_image ? "/oci" : route) + query);
  connection.end_body();
  connection.await_success();
  std::uint64_t size = 0;
  if (as_image && (path.ends_with('/') || is_directory(AT_FDCWD, path))) {
    size = download_layout(connection, path);
  } else {
    size = path == "-" ? download(connection, STDOUT_FILENO, "to stdout") : download_to(connection, path);
  }
  if (arguments.has("--json")) print_json({{"path", path}, {"bytes", size}});
  return 0;
}

int import_command(const Arguments& arguments) {
  const std::string& path = arguments.get("FILE");
  const Fd file = path == "-" ? duplicate(STDIN_FILENO) : open_at(AT_FDCWD, path, O_RDONLY);
  std::vector<std::string> query;
  if (const auto name = arguments.find("NAME")) query.push_back("name=" + percent_encode(*name));
  if (const auto tier = tier_option(arguments)) query.push_back("isolation=" + *tier);
  if (arguments.has("--trust-memory")) query.emplace_back("trust_memory=true");
  Connection connection("POST", fmt::format("/v1/import{}{}", query.empty() ? "" : "?", join(query, "&")));
  const Json sandbox = in_context("import " + path, [&] {
    connection.send_file(file.get(), path);
    return Json::parse(connection.read_all());
  });
  print_result(sandbox, arguments.has("--json"), "name");
  return 0;
}

int gc_command(const Arguments& arguments) {
  const Json result = call("POST", arguments.has("--caches") ? "/v1/gc?caches=true" : "/v1/gc");
  if (arguments.has("--json")) {
    print_json(result);
  } else {
    print(fmt::format("thinned {}, and freed {}; the store has {}\n",
                      count_of(result.at("thinned"), "checkpoint"), format_size(result.at("freed_bytes")),
                      format_size(result.at("store_bytes"))));
  }
  return 0;
}

int fsck_command(const Arguments& arguments) {
  const Json result = call("POST", "/v1/fsck");
  const Json& problems = result.at("problems");
  if (arguments.has("--json")) {
    print_json(result);
    return problems.empty() ? 0 : 1;
  }
  for (const Json& problem : problems) {
    std::string place;
    if (problem.at("sandbox").is_string()) {
      place = fmt::format("{}@{}: ", problem.at("sandbox").get<std::string>(),
                          problem.at("checkpoint").get<std::string>());
    }
    if (problem.at("path").is_string()) place += problem.at("path").get<std::string>() + ": ";
    print(printable(place + problem.at("problem").get<std::string>()) + "\n");
  }
  print(fmt::format("checked {} and {}: {}\n", count_of(result.at("checkpoints"), "checkpoint"),
                    count_of(result.at("objects"), "object"),
                    problems.empty() ? "clean" : count_of(problems.size(), "problem")));
  return problems.empty() ? 0 : 1;
}

}  // namespace cubby::cli
