// A sandbox's directories, and changes to them.
#include <sys/stat.h>

#include <algorithm>

#include "api/e2b/loan.hpp"
#include "api/e2b/rpc.hpp"
#include "base/fs.hpp"
#include "base/random.hpp"
#include "engine/file_attributes.hpp"
#include "wire/guest_frames.hpp"

namespace cubby::api::e2b {

// A watch on a directory, and the events that have come of it.
struct Watcher {
  Json take_events() {
    size = 0;
    return std::exchange(events, Json::array());
  }

  engine::Engine* engine = nullptr;
  engine::SandboxPtr sandbox;
  std::string directory;
  bool wants_entries = false;
  std::unique_ptr<sandbox::FileOperation> operation;
  wire::FrameReader records{wire::kMaxMessageFromGuest};
  Json events = Json::array();
  std::size_t size = 0;  // of those, as text
};

namespace {

using wire::Operation;

constexpr std::size_t kMaxListing = 32_MiB;
constexpr std::size_t kMaxWatchers = 64;    // of one sandbox
constexpr std::size_t kMaxWaiting = 1_MiB;  // of a watcher's events

std::string permissions_of(std::uint32_t mode) {
  std::string text = "-rwxrwxrwx";
  for (std::size_t at = 1; at < text.size(); ++at) {
    if ((mode >> (text.size() - 1 - at) & 1U) == 0) text[at] = '-';
  }
  if (S_ISDIR(mode)) text[0] = 'd';
  if (S_ISLNK(mode)) text[0] = 'L';
  return text;
}

Json entry_view(const wire::FileInfo& file) {
  constexpr std::uint64_t kYear10000 = 253'402'300'800'000;
  const std::uint32_t final = file.final_mode != 0 ? file.final_mode : file.mode;
  const char* type = S_ISLNK(final) ? "FILE_TYPE_SYMLINK" : "FILE_TYPE_FILE";
  Json view{{"name", file.name},
            {"type", S_ISDIR(final) ? "FILE_TYPE_DIRECTORY" : type},
            {"path", file.path},
            {"size", std::to_string(std::min(file.size, kMaxSize))},
            {"mode", final & 0777U},
            {"permissions", permissions_of(file.mode)},
            {"owner", file.owner},
            {"group", file.group},
            {"modifiedTime", format_time(WallTime(Millis(std::min(file.modified_ms, kYear10000 - 1))))}};
  if (S_ISLNK(file.mode)) {
    view["isSymlink"] = true;
    view["symlinkTarget"] = file.final_path.empty() ? file.link_target : file.final_path;
  }
  for (const auto& [name, value] : file.attributes) {
    if (name.starts_with(kMetadataPrefix)) view["metadata"][name.substr(kMetadataPrefix.size())] = value;
  }
  return view;
}

// At depth 0, the file itself.
Task<Json> survey(engine::Engine& engine, engine::SandboxPtr sandbox, std::string path, std::uint64_t depth) {
  sandbox::FileRequest request{
      .operation = Operation::survey, .path = path, .options = {std::to_string(depth)}};
  const auto operation = co_await sandbox->start_file_operation(std::move(request));
  wire::FrameReader records(wire::kMaxMessageFromGuest);
  records.feed(co_await operation->read_all(kMaxListing));
  std::vector<wire::FileInfo> files;
  while (const auto record = records.next()) files.push_back(wire::decode<wire::FileInfo>(record->payload));
  if (sandbox->capabilities().has_own_kernel)
    co_await engine::read_attributes(engine, sandbox, std::string(kMetadataPrefix), files);
  Json entries = Json::array();
  for (const wire::FileInfo& file : files) entries.push_back(entry_view(file));
  if (depth == 0 && entries.empty()) fail(Errc::unavailable, "the sandbox did not describe {}", path);
  co_return depth == 0 ? entries[0] : entries;
}

// Null if there is no such file.
Task<Json> describe(engine::Engine& engine, engine::SandboxPtr sandbox, std::string path) {
  try {
    co_return co_await survey(engine, std::move(sandbox), std::move(path), 0);
  } catch (const Error& error) {
    if (error.code() != Errc::not_found) throw;
    co_return Json();
  }
}

// What every call here starts with.
struct Subject {
  JsonInput json;
  Account account;
  std::string path;
};

Task<Subject> subject_of(Call& call, Task<JsonInput> reading, std::string key = "path") {
  JsonInput json = co_await std::move(reading);
  Account account = co_await account_of(call);
  std::string path = account.place(json.text(key));
  co_return Subject{.json = std::move(json), .account = std::move(account), .path = std::move(path)};
}

Task<> reply_with(Call& call, std::string member, std::string path, std::uint64_t depth = 0) {
  Json view;
  view[member] = co_await survey(call.engine, call.inside, std::move(path), depth);
  co_await call.reply(200, line(view));
}

Task<> perform(Call& call, Subject subject, Operation operation, std::string option = "") {
  const auto running = co_await operate(call, subject.account, operation, subject.path, std::move(option));
  co_await running->finish();
}

Task<> stat(Call& call) {
  const Subject subject = co_await subject_of(call, call.read_json());
  co_await reply_with(call, "entry", subject.path);
}

Task<> list_directory(Call& call) {
  Subject subject = co_await subject_of(call, call.read_json());
  const std::uint64_t depth = std::max<std::uint64_t>(subject.json.count("depth", UINT32_MAX).value_or(0), 1);
  co_await reply_with(call, "entries", subject.path, depth);
}

Task<> make_directory(Call& call) {
  const Subject subject = co_await subject_of(call, call.read_json());
  const Json old = co_await describe(call.engine, call.inside, subject.path);
  if (!old.is_null()) {
    fail(old.at("type") == "FILE_TYPE_DIRECTORY" ? Errc::already_exists : Errc::invalid_argument,
         "{} exists already", subject.path);
  }
  co_await perform(call, subject, Operation::make_directory);
  co_await reply_with(call, "entry", subject.path);
}

Task<> move(Call& call) {
  Subject subject = co_await subject_of(call, call.read_json(), "source");
  const std::string destination = subject.account.place(subject.json.require("destination").string());
  co_await perform(call, subject, Operation::move, sandbox::sandbox_path(destination));
  co_await reply_with(call, "entry", destination);
}

Task<> remove(Call& call) {
  Subject subject = co_await subject_of(call, call.read_json());
  // An empty one would stand for the user's whole home.
  if (subject.json.text("path").empty()) fail(Errc::invalid_argument, "the path is empty");
  try {
    co_await perform(call, subject, Operation::remove, std::string(wire::kRecursive));
  } catch (const Error& error) {
    if (error.code() != Errc::not_found) throw;
  }
  co_await call.reply(200, "{}");
}

const char* event_type(const wire::FileEvent& event) {
  switch (event.change) {
    case wire::Change::created:
      return "EVENT_TYPE_CREATE";
    case wire::Change::written:
      return "EVENT_TYPE_WRITE";
    case wire::Change::removed:
      return event.is_move ? "EVENT_TYPE_RENAME" : "EVENT_TYPE_REMOVE";
    case wire::Change::attributes:
      return "EVENT_TYPE_CHMOD";
    default:
      return nullptr;
  }
}

Task<> add_entry(const Watcher& watcher, std::string name, Json& event) {
  Json entry = co_await describe(*watcher.engine, watcher.sandbox, join_path(watcher.directory, name));
  if (!entry.is_null()) event["entry"] = std::move(entry);
}

// Waits for what the guest says next. False at the end of the watch.
Task<bool> gather(Watcher& watcher) {
  const std::string part = co_await watcher.operation->read();
  watcher.records.feed(part);
  while (const auto record = watcher.records.next()) {
    const auto event = wire::decode<wire::FileEvent>(record->payload);
    if (event_type(event) == nullptr || watcher.size >= kMaxWaiting) continue;
    Json view{{"name", event.path}, {"type", event_type(event)}};
    // Looking would resume it.
    if (watcher.wants_entries && event.change != wire::Change::removed &&
        !watcher.sandbox->settings().is_paused) {
      // The file may have changed again, in any way.
      co_await attempt(add_entry(watcher, event.path, view));
    }
    watcher.size += line(view).size();
    watcher.events.push_back(std::move(view));
  }
  co_return !part.empty();
}

// It misses no change that is made after this returns.
Task<std::shared_ptr<Watcher>> start_watching(Call& call, Subject subject) {
  const auto watcher = std::make_shared<Watcher>();
  watcher->engine = &call.engine;
  watcher->sandbox = call.inside;
  watcher->directory = subject.path;
  watcher->wants_entries = subject.json.flag("includeEntry");
  const std::string option(subject.json.flag("recursive") ? wire::kRecursive : "");
  watcher->operation = co_await operate(call, subject.account, Operation::watch, subject.path, option);
  co_await gather(*watcher);
  co_return watcher;
}

Task<> send_changes(Call& call, RpcStream& stream, Watcher& watcher) {
  stream.add({{"start", Json::object()}});
  try {
    for (bool goes_on = true; goes_on; goes_on = co_await gather(watcher)) {
      for (const Json& event : watcher.take_events()) stream.add({{"filesystem", event}});
      co_await stream.flush();
    }
  } catch (const Error&) {
    if (call.engine.has(*call.inside)) throw;
    stream.break_off();
  }
}

Task<> watch_directory(Call& call) {
  RpcStream stream(call.exchange);
  const Subject subject = co_await subject_of(call, stream.only());
  const std::shared_ptr<Watcher> watcher = co_await start_watching(call, subject);
  const std::function<void()> cancel = [&] { watcher->operation->cancel(); };
  const Json keep_alive{{"keepalive", Json::object()}};
  co_await stream.answer(send_changes(call, stream, *watcher), cancel, keep_alive);
}

Task<> keep_gathering(Memory& memory, engine::Engine& engine, std::string id) {
  const std::shared_ptr<Watcher> watcher = memory.watchers.at(id);
  try {
    for (bool goes_on = true; goes_on;) goes_on = co_await gather(*watcher);
  } catch (const Error&) {
    watcher->events.clear();  // its machine has gone
  }
  watcher->operation.reset();
  // Otherwise the directory has, and the last events are still to be fetched.
  if (watcher->events.empty() || !engine.has(*watcher->sandbox)) memory.watchers.erase(id);
}

Task<> create_watcher(Call& call) {
  Memory& memory = call.site.memory;
  const Subject subject = co_await subject_of(call, call.read_json());
  std::shared_ptr<Watcher> watcher = co_await start_watching(call, subject);
  std::erase_if(memory.watchers, [&](const auto& entry) {
    return !entry.second->operation && !call.engine.has(*entry.second->sandbox);
  });
  const auto is_its_own = [&](const auto& entry) { return entry.second->sandbox == call.inside; };
  if (std::cmp_greater_equal(std::ranges::count_if(memory.watchers, is_its_own), kMaxWatchers))
    fail(Errc::conflict, "a sandbox can have {} watchers; stop one", kMaxWatchers);
  const std::string id = random_id();
  memory.watchers[id] = std::move(watcher);
  memory.tasks.spawn("watching a directory", keep_gathering(memory, call.engine, id));
  const std::string view = line({{"watcherId", id}});
  co_await call.reply(200, view);
}

Task<> use_watcher(Call& call, bool removes) {
  JsonInput json = co_await call.read_json();
  auto& watchers = call.site.memory.watchers;
  const auto found = watchers.find(json.text("watcherId"));
  if (found == watchers.end() || found->second->sandbox != call.inside)
    fail(Errc::not_found, "there is no such watcher");
  Watcher& watcher = *found->second;
  const std::string view = removes ? "{}" : line({{"events", watcher.take_events()}});
  if (removes && watcher.operation) watcher.operation->cancel();
  if (removes) watchers.erase(found);
  co_await call.reply(200, view);
}

Task<> get_watcher_events(Call& call) {
  return use_watcher(call, /*removes=*/false);
}

Task<> remove_watcher(Call& call) {
  return use_watcher(call, /*removes=*/true);
}

}  // namespace

std::vector<Route> filesystem_routes() {
  constexpr Proof kInside = Proof::sandbox_token;
  return {{"POST", "/filesystem.Filesystem/Stat", stat, kInside},
          {"POST", "/filesystem.Filesystem/ListDir", list_directory, kInside},
          {"POST", "/filesystem.Filesystem/MakeDir", make_directory, kInside},
          {"POST", "/filesystem.Filesystem/Move", move, kInside},
          {"POST", "/filesystem.Filesystem/Remove", remove, kInside},
          {"POST", "/filesystem.Filesystem/WatchDir", watch_directory, kInside},
          {"POST", "/filesystem.Filesystem/CreateWatcher", create_watcher, kInside},
          {"POST", "/filesystem.Filesystem/GetWatcherEvents", get_watcher_events, kInside},
          {"POST", "/filesystem.Filesystem/RemoveWatcher", remove_watcher, kInside}};
}

}  // namespace cubby::api::e2b
