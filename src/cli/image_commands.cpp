// image pull, import, build, ls and rm.
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "base/walk.hpp"
#include "cli/client.hpp"
#include "cli/docker_login.hpp"
#include "cli/images.hpp"
#include "cli/progress.hpp"
#include "cli/requests.hpp"
#include "wire/image_name.hpp"

namespace cubby::cli {
namespace {

wire::ImageName parse_name(const std::string& given) {
  wire::ImageName name;
  as_usage([&] { name = wire::ImageName::parse(given); });
  return name;
}

std::string image_target(const std::string& name) {
  parse_name(name);
  return "/v1/images/" + percent_encode(name);
}

// Whoever owns the directory stands for root, as when a user has unpacked it.
void send_directory(const std::string& path, Connection& connection) {
  tree::TarWriter tar(
      [&](std::string_view part) {
        connection.add(part);
        connection.flush();
      },
      tree::Fidelity::root);
  const Fd top = open_dir(AT_FDCWD, path);
  const struct stat owner = stat_fd(top.get());
  walk(top.get(), [&](const WalkEntry& entry) {
    struct stat status = entry.status;
    if (status.st_uid == owner.st_uid) status.st_uid = 0;
    if (status.st_gid == owner.st_gid) status.st_gid = 0;
    tar.add(entry.parent, entry.name, status, entry.path);
    return status.st_dev == owner.st_dev;
  });
  tar.finish();
  connection.end_body();
}

std::string find_dockerfile(const Arguments& arguments) {
  if (const auto given = arguments.find("--file")) return *given;
  for (const char* name : {"Dockerfile", "dockerfile", "Containerfile"}) {
    if (std::string path = join_path(arguments.get("DIR"), name); exists(AT_FDCWD, path)) return path;
  }
  fail(Errc::not_found, "there is no Dockerfile in {}; --file names another", arguments.get("DIR"));
}

Json dockerfile_request(const Arguments& arguments, const std::string& path) {
  constexpr std::size_t kLimit = 1_MiB;
  Json request{{"dockerfile", bytes(path == "-" ? read_all(STDIN_FILENO, kLimit, "stdin")
                                                : read_file(AT_FDCWD, path, kLimit))}};
  if (const auto target = arguments.find("--target")) request["target"] = text(*target);
  for (const std::string& assignment : arguments.all("--build-arg")) {
    const auto [name, value] = cut(assignment, '=');
    const char* own = name.size() == assignment.size() ? std::getenv(assignment.c_str()) : nullptr;
    if (name.size() < assignment.size() || own != nullptr)
      request["arguments"][text(std::string(name))] = text(own != nullptr ? own : std::string(value));
  }
  return request;
}

Project context_of(const std::string& directory, const std::string& dockerfile) {
  const std::string own = dockerfile + ".dockerignore";
  const std::string path = exists(AT_FDCWD, own) ? own : join_path(directory, ".dockerignore");
  return {.directory = directory, .docker_ignore = read_file_if_exists(AT_FDCWD, path, 1_MiB).value_or("")};
}

}  // namespace

Json pull_image(const std::string& name) {
  Json request{{"name", name}};
  if (Json login = find_login(parse_name(name).registry); !login.is_null())
    request["login"] = std::move(login);
  Connection connection("POST", "/v1/images/pull", kAcceptsProgress);
  connection.add(request.dump());
  connection.end_body();
  return follow_progress(connection);
}

void ensure_image(const std::string& name) {
  if (name == wire::kHostImage) return;
  try {
    Connection connection("GET", image_target(name));
    connection.end_body();
    connection.read_all();
  } catch (const Error& error) {
    if (error.code() != Errc::not_found) throw;
    say("pulling " + parse_name(name).text());
    pull_image(name);
  }
}

int image_pull_command(const Arguments& arguments) {
  print_result(pull_image(arguments.get("REF")), arguments.has("--json"), "name");
  return 0;
}

int image_import_command(const Arguments& arguments) {
  const std::string& path = arguments.get("PATH");
  parse_name(arguments.get("REF"));
  const Fd file = path == "-" ? duplicate(STDIN_FILENO) : open_at(AT_FDCWD, path, O_RDONLY);
  Connection connection(
      "POST", fmt::format("/v1/images/import?name={}&select={}", percent_encode(arguments.get("REF")),
                          percent_encode(arguments.find("--select").value_or(""))));
  const Json image = in_context("import " + path, [&] {
    S_ISDIR(stat_fd(file.get()).st_mode) ? send_directory(path, connection)
                                         : connection.send_file(file.get(), path);
    return Json::parse(connection.read_all());
  });
  print_result(image, arguments.has("--json"), "name");
  return 0;
}

Json build_image(const Arguments& arguments) {
  const auto tag = arguments.find("--tag");
  if (!tag) throw UsageError("give the image a name with -t");
  parse_name(*tag);
  open_dir(AT_FDCWD, arguments.get("DIR"));
  const std::string path = find_dockerfile(arguments);
  Json request = dockerfile_request(arguments, path);
  add_limits(request, arguments);
  Json plain = request;
  plain.erase("limits");
  const std::vector<std::string> images =
      in_context(path, [&] { return call("POST", "/v1/images/plan", plain); }).at("images");
  for (const std::string& image : images)
    arguments.has("--pull") ? void(pull_image(image)) : ensure_image(image);

  request["name"] = *tag;
  if (arguments.has("--no-cache")) request["no_cache"] = true;
  if (const Json network = network_request(arguments, images); !network.empty()) request["network"] = network;
  const Project context = context_of(arguments.get("DIR"), path);
  const bool must_upload = offer_project(list_project(context), {}, request);
  Connection connection("POST", "/v1/images/build",
                        fmt::format("Content-Type: {}\r\n{}", wire::kStreamMediaType, kAcceptsProgress));
  connection.add_frame(wire::FrameKind::request, request.dump());
  if (must_upload) upload_project(context, connection);
  connection.end_body();
  try {
    return follow_progress(connection, arguments.has("--quiet"));
  } catch (const Error& error) {
    if (!std::string_view(error.what()).starts_with("line ")) throw;
    fail(error.code(), "{}: {}", path, error.what());
  }
}

int image_build_command(const Arguments& arguments) {
  print_result(build_image(arguments), arguments.has("--json"), "name");
  return 0;
}

int image_ls_command(const Arguments& arguments) {
  const auto row = [](const Json& image) -> Row {
    const std::string digest = image.at("digest").is_string() ? image.at("digest").get<std::string>() : "-";
    return {image.at("name"), format_size(image.at("size")), short_time(image.at("created")),
            digest.substr(0, 19)};
  };
  print_list(call("GET", "/v1/images"), arguments.has("--json"), {"IMAGE", "SIZE", "CREATED", "DIGEST"}, row);
  return 0;
}

int image_rm_command(const Arguments& arguments) {
  return for_each_name(arguments, "REF", [](const std::string& name) {
    call("DELETE", image_target(name));
    return Json{{"name", name}, {"removed", true}};
  });
}

}  // namespace cubby::cli
