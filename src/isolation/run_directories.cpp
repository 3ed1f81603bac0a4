#include "isolation/run_directories.hpp"

#include "base/error.hpp"
#include "base/fs.hpp"
#include "image/image.hpp"

namespace cubby::isolation {

void each_run_directory(int root, const std::function<void(const WalkEntry&)>& visit) {
  constexpr std::size_t kMaxDirectories = 256;
  constexpr std::size_t kMaxPath = 1024;
  if (const auto status = stat_at(root, "run"); !status || !S_ISDIR(status->st_mode)) return;
  std::size_t count = 0;
  walk(open_without_symlinks(root, "run", O_RDONLY | O_DIRECTORY).get(), [&](const WalkEntry& entry) {
    const bool is_wanted = S_ISDIR(entry.status.st_mode) && entry.path != base_name(image::kSuppliedDir) &&
                           entry.path.size() < kMaxPath && ++count <= kMaxDirectories;
    if (is_wanted && entry.path != "lock") visit(entry);
    return is_wanted;
  });
}

std::string list_run_directories(int root, id_t first_id) {
  std::string list = fmt::format("{}:0:0:/run/lock{}", 01777, '\0');
  each_run_directory(root, [&](const WalkEntry& entry) {
    list += fmt::format("{}:{}:{}:/run/{}{}", entry.status.st_mode & 07777U, entry.status.st_uid - first_id,
                        entry.status.st_gid - first_id, entry.path, '\0');
  });
  return list;
}

}  // namespace cubby::isolation
