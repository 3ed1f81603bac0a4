#include "snapshot/plain_directory.hpp"

#include <fcntl.h>

#include <algorithm>
#include <deque>

#include "base/fs.hpp"
#include "base/walk.hpp"
#include "snapshot/attributes.hpp"
#include "store/contents.hpp"
#include "store/directory.hpp"
#include "tree/mounted_root.hpp"

namespace cubby::snapshot {
namespace {

using store::Entry;

// A write sets a file's times as it begins.
constexpr std::int64_t kLongestWrite = 5'000'000'000;

struct Level {
  Level(const store::ObjectSource& objects, Entry own, const Entry* last)
      : entry(std::move(own)), old(objects, last) {}

  Entry finish(store::ObjectWriter& writer) {
    store::Directory(writer, nullptr).rewrite(writer, std::move(children), entry);
    return std::move(entry);
  }

  Entry entry;
  store::Directory old;
  store::Edits children;
};

// Nothing if it has gone.
std::optional<Entry> describe_if_there(const WalkEntry& found, image::IdRange ids) {
  try {
    return describe(found.parent, found.name, found.status, ids);
  } catch (const Error&) {
    if (const auto now = stat_at(found.parent, found.name); now && now->st_ino == found.status.st_ino) throw;
    return std::nullopt;
  }
}

}  // namespace

Entry PlainDirectory::look(store::ObjectWriter& writer, int directory, image::IdRange ids,
                           const Entry* last) {
  const std::int64_t began = file_clock();
  std::map<std::string, ino_t> directories;
  std::deque<Level> levels;
  levels.emplace_back(writer, describe(directory, "", stat_fd(directory), ids), last);
  const auto close_down_to = [&](std::size_t depth) {
    while (levels.size() > depth) {
      Entry done = levels.back().finish(writer);
      levels.pop_back();
      levels.back().children[std::string(done.name)] = std::move(done);
    }
  };
  walk(directory, [&](const WalkEntry& found) {
    close_down_to(static_cast<std::size_t>(std::ranges::count(found.path, '/')) + 1);
    const mode_t mode = found.status.st_mode;
    std::optional<Entry> entry =
        S_ISCHR(mode) || S_ISBLK(mode) ? std::nullopt : describe_if_there(found, ids);
    if (!entry) return false;
    const Entry* old = levels.back().old.find(found.name);
    if (entry->is_directory()) {
      if (levels.size() == store::kMaxTreeDepth)
        fail(Errc::too_large, "it is more than {} levels deep", levels.size());
      const auto known = directories_.find(found.path);
      directories[found.path] = found.status.st_ino;
      const bool is_same = known != directories_.end() && known->second == found.status.st_ino;
      levels.emplace_back(writer, std::move(*entry), is_same ? old : nullptr);
      return true;
    }
    if (entry->is_file() && old != nullptr && looks_alike(*old, *entry) &&
        nanoseconds(found.status.st_ctim) < looked_) {
      entry = *old;
    } else if (entry->is_file()) {
      const Fd file = tree::open_regular(found.parent, found.name);
      if (!file) return false;
      // A store through a mapping changes a file's times only if it finds its page clean.
      if (writers_ == Writers::any)
        ::sync_file_range(file.get(), 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
      store::store_contents(writer, file.get(), *entry, [] {});
    }
    entry->link = found.status.st_nlink > 1 ? found.status.st_ino : 0;
    levels.back().children[found.name] = std::move(entry);
    return false;
  });
  close_down_to(1);
  Entry root = levels.back().finish(writer);
  looked_ = writers_ == Writers::any ? began - kLongestWrite : began;
  directories_ = std::move(directories);
  return root;
}

}  // namespace cubby::snapshot
