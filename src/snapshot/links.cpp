#include "snapshot/links.hpp"

#include <unistd.h>

#include <array>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/random.hpp"

namespace cubby::snapshot {

using store::Entry;

// NOLINTNEXTLINE(misc-no-recursion): store::kMaxTreeDepth bounds it
void each_link(const store::ObjectSource& objects, const Entry& entry, const std::string& path,
               const std::function<void(const std::string&, const Entry&)>& visit) {
  if (entry.link == 0) return;
  if (!entry.is_directory()) return visit(path, entry);
  const store::Directory directory(objects, &entry);
  for (std::size_t i = 0; i < directory.pages().size(); ++i) {
    if (!directory.pages()[i].has_links) continue;
    for (const Entry& child : directory.page(i)) {
      if (child.link != 0) each_link(objects, child, fmt::format("{}/{}", path, child.name), visit);
    }
  }
}

void join_links(const store::ObjectSource& objects, const store::Hash& tree, const tree::MountedRoot& files,
                bool spares_programs) {
  constexpr std::size_t kMaxNames = 1000;
  constexpr std::uint64_t kMaxBytes = 64_MiB;
  std::map<std::uint64_t, std::vector<std::string>> groups;
  std::size_t names = 0;
  std::uint64_t bytes = 0;
  const auto gather = [&](const std::string& path, const Entry& entry) {
    const bool is_first = !groups.contains(entry.link);
    if (is_first && (names >= kMaxNames || bytes + entry.size > kMaxBytes)) return;
    groups[entry.link].push_back(path);
    bytes += is_first ? entry.size : 0;
    ++names;
  };
  const Entry root = store::root_of(objects, tree);
  const store::Directory top(objects, root.link != 0 ? &root : nullptr);
  for (const Entry* entry : top.entries()) {
    const std::string& name = entry->name;
    if (spares_programs && (name == "usr" || name == "bin" || name == "sbin" || name == "lib")) continue;
    each_link(objects, *entry, "/" + name, gather);
  }

  for (const auto& [link, paths] : groups) {
    const Fd first = files.open(dir_name(paths[0]));
    for (const std::string& path : std::span(paths).subspan(1)) {
      const Fd dir = files.open(dir_name(path));
      if (!first || !dir) continue;
      const std::array<timespec, 2> times{timespec{.tv_nsec = UTIME_OMIT}, stat_fd(dir.get()).st_mtim};
      const std::string fresh = ".cubby-" + random_id();
      check(::linkat(first.get(), base_name(paths[0]).c_str(), dir.get(), fresh.c_str(), 0), "link {}", path);
      check(::renameat(dir.get(), fresh.c_str(), dir.get(), base_name(path).c_str()), "link {}", path);
      check(::utimensat(dir.get(), ".", times.data(), 0), "set the time of {}", dir_name(path));
    }
  }
}

}  // namespace cubby::snapshot
