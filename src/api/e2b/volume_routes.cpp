// Volumes, and their files.
#include <algorithm>

#include "api/e2b/loan.hpp"
#include "api/e2b/tokens.hpp"
#include "base/fs.hpp"
#include "engine/volume_files.hpp"

namespace cubby::api::e2b {
namespace {

using engine::VolumeFiles;

constexpr const char* kBytes = "application/octet-stream";

const store::VolumeRecord& named_volume(const Call& call) {
  return call.engine.volumes().get(call.tenant.owner, call.parameters.at("volume"));
}

std::string volume_view(const Call& call, const store::VolumeRecord& volume) {
  return line({{"volumeID", volume.id},
               {"name", volume.name},
               {"token", named_token(call.engine, call.tenant.key, Token::volume, volume.id)}});
}

Task<> create_volume(Call& call) {
  JsonInput json = co_await call.read_json();
  const store::VolumeRecord volume =
      co_await call.engine.create_volume(call.tenant.owner, json.require("name").string());
  co_await call.reply(201, volume_view(call, volume));
}

Task<> list_volumes(Call& call) {
  Json views = Json::array();
  for (const store::VolumeRecord& volume : co_await call.engine.volumes_everywhere(call.tenant.owner))
    views.push_back({{"volumeID", volume.id}, {"name", volume.name}});
  co_await call.reply(200, line(views));
}

Task<> get_volume(Call& call) {
  return call.reply(200, volume_view(call, named_volume(call)));
}

Task<> remove_volume(Call& call) {
  co_await call.engine.remove_volume(named_volume(call));
  co_await call.reply_done();
}

Json entry_view(const VolumeFiles::Entry& entry) {
  const struct stat& status = entry.status;
  const auto time = [](timespec at) {
    constexpr time_t kYear9999 = 253'370'764'800;
    return format_time(
        WallTime(Millis(std::clamp<time_t>(at.tv_sec, 0, kYear9999) * 1000 + at.tv_nsec / 1'000'000)));
  };
  Json view{{"name", base_name(entry.path)},
            {"path", entry.path},
            {"type", "unknown"},
            {"size", status.st_size},
            {"mode", status.st_mode & 07777U},
            {"uid", status.st_uid},
            {"gid", status.st_gid},
            {"atime", time(status.st_atim)},
            {"mtime", time(status.st_mtim)},
            {"ctime", time(status.st_ctim)}};
  if (S_ISREG(status.st_mode)) view["type"] = "file";
  if (S_ISDIR(status.st_mode)) view["type"] = "directory";
  if (S_ISLNK(status.st_mode)) view.update({{"type", "symlink"}, {"target", entry.link_target}});
  return view;
}

VolumeFiles files_of(const Call& call) {
  return {call.engine.volumes().open(named_volume(call)), call.engine.vault().ids()};
}

VolumeFiles::Attributes attributes_from(
    const std::function<std::optional<std::uint64_t>(const char*)>& find) {
  const auto get = [&](const char* name) {
    const auto value = find(name);
    return value ? std::optional(static_cast<id_t>(*value)) : std::nullopt;
  };
  return {.uid = get("uid"), .gid = get("gid"), .mode = get("mode")};
}

VolumeFiles::Attributes queried_attributes(const Call& call) {
  return attributes_from([&](const char* name) {
    return call.query(name) ? std::optional(call.query_number(name, 0, UINT32_MAX)) : std::nullopt;
  });
}

// `work` runs on another thread.
Task<> answer(Call& call, unsigned status,
              std::function<Json(const VolumeFiles&, const std::string& path)> work) {
  const VolumeFiles files = files_of(call);
  const auto run = [&, path = call.required_query("path")] { return line(work(files, path)); };
  std::string view = co_await call.engine.vault().workers().run(run);
  if (status == 204) view.clear();
  co_await call.reply(status, std::move(view));
}

Task<> describe(Call& call) {
  return answer(call, 200, [](const VolumeFiles& files, const std::string& path) {
    return entry_view(files.describe(path));
  });
}

Task<> list(Call& call) {
  return answer(
      call, 200,
      [depth = call.query_number("depth", 1, UINT32_MAX)](const VolumeFiles& files, const std::string& path) {
        Json views = Json::array();
        for (const VolumeFiles::Entry& entry : files.list(path, depth)) views.push_back(entry_view(entry));
        return views;
      });
}

Task<> make_directory(Call& call) {
  return answer(call, 201,
                [attributes = queried_attributes(call), force = call.query_flag("force")](
                    const VolumeFiles& files, const std::string& path) {
                  return entry_view(files.make_directory(path, attributes, force));
                });
}

Task<> change(Call& call) {
  JsonInput json = co_await call.read_json();
  const auto attributes = attributes_from([&](const char* name) { return json.count(name, UINT32_MAX); });
  const auto work = [&](const VolumeFiles& files, const std::string& path) {
    return entry_view(files.change(path, attributes));
  };
  co_await answer(call, 200, work);
}

Task<> remove(Call& call) {
  return answer(call, 204, [](const VolumeFiles& files, const std::string& path) {
    files.remove(path);
    return Json();
  });
}

Task<> read_file(Call& call) {
  const VolumeFiles files = files_of(call);
  const std::function<void(const Sink&)> write = [&, path = call.required_query("path")](const Sink& sink) {
    files.read(path, sink);
  };
  co_await drain_writer(write, call.download(kBytes));
  co_await call.end_download(kBytes);
}

Task<> write_file(Call& call) {
  const VolumeFiles files = files_of(call);
  const bool is_admin = call.engine.keys().rights_of(call.tenant.owner).is_admin();
  const std::uint64_t limit = call.engine.default_limits().disk.value_or(kMaxSize);
  std::string view;
  const std::function<void(const Source&)> read = [&](const Source& source) {
    // A source only ends when an upload is cut short, so the body's own end is what counts.
    const Source whole = [&](std::span<char> buffer) {
      const std::size_t count = source(buffer);
      if (count == 0 && !call.exchange.read_to_end())
        fail(Errc::invalid_argument, "the upload was cut short");
      return count;
    };
    const std::uint64_t room = is_admin ? kMaxSize : limit - std::min(limit, files.size());
    view = line(entry_view(files.write(call.required_query("path"), whole, queried_attributes(call),
                                       call.query_flag("force"), room)));
  };
  const Upload body = [&] { return call.exchange.read(); };
  co_await feed_reader(body, read);
  co_await call.reply(201, std::move(view));
}

}  // namespace

std::vector<Route> volume_routes() {
  constexpr Proof kToken = Proof::volume_token;
  return {{"POST", "/volumes", create_volume},
          {"GET", "/volumes", list_volumes},
          {"GET", "/volumes/{volume}", get_volume},
          {"DELETE", "/volumes/{volume}", remove_volume},
          {"GET", "/volumecontent/{volume}/path", describe, kToken},
          {"PATCH", "/volumecontent/{volume}/path", change, kToken},
          {"DELETE", "/volumecontent/{volume}/path", remove, kToken},
          {"GET", "/volumecontent/{volume}/dir", list, kToken},
          {"POST", "/volumecontent/{volume}/dir", make_directory, kToken},
          {"GET", "/volumecontent/{volume}/file", read_file, kToken},
          {"PUT", "/volumecontent/{volume}/file", write_file, kToken}};
}

}  // namespace cubby::api::e2b
