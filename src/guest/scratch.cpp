#include "guest/scratch.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/text.hpp"
#include "base/walk.hpp"

namespace cubby::guest {

void make_run_directories(std::string_view list) {
  for (std::string_view rest : split(list, '\0')) {
    if (rest.empty()) continue;
    const auto number = [&] {
      const auto [field, others] = cut(rest, ':');
      rest = others;
      return parse_number<unsigned>(field).value_or(0);
    };
    const mode_t mode = number();
    const uid_t uid = number();
    const gid_t gid = number();
    const std::string path(rest);
    // One that is there already is a mount, or leads to one.
    if (!make_dir(AT_FDCWD, path, 0700)) continue;
    std::ignore = ::chown(path.c_str(), uid, gid);
    ::chmod(path.c_str(), mode);
  }
}

bool has_scratch_since(std::int64_t time) {
  bool found = false;
  const auto look = [&](const WalkEntry& entry) {
    if (found || entry.path == "cubby" || entry.path == "pts" || S_ISCHR(entry.status.st_mode)) return false;
    found = nanoseconds(entry.status.st_ctim) >= time;
    return S_ISDIR(entry.status.st_mode);
  };
  try {
    for (const char* top : {"/run", "/dev"}) walk(open_dir(AT_FDCWD, top).get(), look);
    for (const char* table : {"/proc/sysvipc/shm", "/proc/sysvipc/sem", "/proc/sysvipc/msg"})
      found = found || std::ranges::count(read_file_if_exists(AT_FDCWD, table).value_or(""), '\n') > 1;
  } catch (const Error&) {
    return true;
  }
  return found;
}

}  // namespace cubby::guest
