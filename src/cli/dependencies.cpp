// --deps.
#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "cli/images.hpp"
#include "cli/presets/preset.hpp"
#include "cli/progress.hpp"
#include "cli/requests.hpp"

namespace cubby::cli {
namespace {

Json ask(const Project& project, const Json& request, const std::string& near) {
  Connection connection("POST",
                        near.empty() ? "/v1/dependencies" : "/v1/dependencies?near=" + percent_encode(near),
                        fmt::format("Content-Type: {}\r\n{}", wire::kStreamMediaType, kAcceptsProgress));
  connection.add_frame(wire::FrameKind::request, request.dump());
  if (request.contains("archive")) upload_project(project, connection);
  connection.end_body();
  return follow_progress(connection);
}

}  // namespace

std::vector<std::string> installed_packages(const std::string& directory) {
  std::vector<std::string> patterns{"node_modules"};
  const Fd top = open_dir(AT_FDCWD, directory);
  const auto note = [&](const std::string& path) {
    if (!exists(top.get(), path + "/pyvenv.cfg")) return false;
    patterns.push_back("/" + path);
    return true;
  };
  for (const std::string& name : list_dir(top.get())) {
    if (!is_directory(top.get(), name) || note(name)) continue;
    for (const char* usual : {".venv", "venv", "env"}) note(join_path(name, usual));
  }
  return patterns;
}

std::string install_dependencies(const Project& project, Json request, const std::string& near) {
  // A preset is worked out by asking its index, which a cached run must not do.
  request["dry_run"] = true;
  const Json known = ask(project, request, near);
  if (known.at("id").is_string()) return known.at("id");

  request.erase("dry_run");
  if (request.contains("archive_key")) request.erase("archive");
  for (const std::string name : known.at("presets"))
    request["network"]["presets"][name] = expand_preset(name, {request.value("image", "host")});
  return ask(project, request, near).at("id");
}

}  // namespace cubby::cli
