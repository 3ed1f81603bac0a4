#include "base/durable.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "base/fs.hpp"

namespace cubby {

void write_durably(const std::string& path, std::string_view data) {
  const std::string draft = path + ".new";
  const Fd file = open_at(AT_FDCWD, draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0600);
  write_all(file.get(), data, path);
  check(::fsync(file.get()), "sync {}", path);
  check(::rename(draft.c_str(), path.c_str()), "write {}", path);
  check(::fsync(open_dir(AT_FDCWD, dir_name(path)).get()), "sync {}", path);
}

}  // namespace cubby
