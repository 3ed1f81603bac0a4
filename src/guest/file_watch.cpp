#include <sys/inotify.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "base/fs.hpp"
#include "base/walk.hpp"
#include "guest/file_operations.hpp"
#include "wire/guest_frames.hpp"

namespace cubby::guest {
namespace {

using wire::Change;

class Watch {
 public:
  Watch(std::string root, bool recursive) : root_(std::move(root)), recursive_(recursive) {}

  void run() {
    const int root_watch = check(add(""), "watch {}", root_);
    if (recursive_) add_beneath("", /*announce=*/false);
    emit(Change::ready, "");
    std::vector<char> buffer(64_KiB);
    while (directories_.contains(root_watch)) {
      const std::size_t size = read_some(inotify_.get(), buffer, "file events");
      for (std::size_t at = 0; at < size;) {
        inotify_event event{};
        std::memcpy(&event, &buffer[at], sizeof event);
        at += sizeof event;
        handle(event, event.len > 0 ? &buffer[at] : "");
        at += event.len;
      }
    }
  }

 private:
  int add(const std::string& directory) {
    constexpr std::uint32_t kEvents = IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | IN_ONLYDIR;
    const int watch = ::inotify_add_watch(inotify_.get(), join_path(root_, directory).c_str(), kEvents);
    if (watch >= 0) directories_[watch] = directory;
    if (watch < 0 && errno == ENOSPC) {
      fail(Errc::too_large, "{} has more directories than the host's fs.inotify.max_user_watches", root_);
    }
    return watch;
  }

  // What a new directory gained before its watch began has raised no event, hence `announce`.
  void add_beneath(const std::string& directory, bool announce) {
    const Fd dir(::open(join_path(root_, directory).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!dir) return;
    walk(dir.get(), [&](const WalkEntry& entry) {
      const std::string path = join_path(directory, entry.path);
      if (announce) emit(Change::created, path);
      return S_ISDIR(entry.status.st_mode) && add(path) >= 0;
    });
  }

  void forget(const std::string& directory) {
    std::erase_if(directories_, [&](const auto& entry) {
      if (!is_within(entry.second, directory)) return false;
      ::inotify_rm_watch(inotify_.get(), entry.first);
      return true;
    });
  }

  void handle(const inotify_event& event, const char* name) {
    const auto has = [&](std::uint32_t bits) { return (event.mask & bits) != 0; };
    if (has(IN_Q_OVERFLOW)) emit(Change::overflow, "");
    if (has(IN_IGNORED)) directories_.erase(event.wd);
    const auto directory = directories_.find(event.wd);
    if (directory == directories_.end() || *name == '\0') return;

    const std::string path = join_path(directory->second, name);
    if (has(IN_CREATE | IN_MOVED_TO)) {
      emit(Change::created, path);
      if (recursive_ && has(IN_ISDIR) && add(path) >= 0) add_beneath(path, /*announce=*/true);
    } else if (has(IN_DELETE | IN_MOVED_FROM)) {
      emit(Change::removed, path, has(IN_MOVED_FROM));
      if (has(IN_ISDIR) && has(IN_MOVED_FROM)) forget(path);
    } else {
      emit(has(IN_MODIFY) ? Change::written : Change::attributes, path);
    }
  }

  static void emit(Change change, const std::string& path, bool is_move = false) {
    emit_record(wire::FileEvent{.change = change, .path = path, .is_move = is_move});
  }

  std::string root_;
  bool recursive_;
  Fd inotify_{check(::inotify_init1(IN_CLOEXEC), "start a watch")};
  std::map<int, std::string> directories_;
};

}  // namespace

void watch_directory(const std::string& path, bool recursive) {
  Watch(path, recursive).run();
}

}  // namespace cubby::guest
