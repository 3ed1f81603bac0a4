#include <unistd.h>

#include "base/fs.hpp"
#include "base/walk.hpp"
#include "fuzz.hpp"
#include "tree/extract.hpp"

namespace cubby {

void fuzz(std::string_view input) {
  std::string archive(input);
  mend_checksums(archive);
  std::string outer = "/dev/shm/cubby-fuzz-XXXXXX";
  require(::mkdtemp(outer.data()) != nullptr);
  make_dir(AT_FDCWD, outer + "/target", 0700);

  refusal_is_fine([&] { tree::extract(source_of(archive), open_dir(AT_FDCWD, outer + "/target").get()); });

  walk(open_dir(AT_FDCWD, outer).get(), [](const WalkEntry& entry) {
    const mode_t mode = entry.status.st_mode;
    require(is_within(entry.path, "target") && !S_ISCHR(mode) && !S_ISBLK(mode) &&
            (mode & (S_ISUID | S_ISGID)) == 0);
    if (S_ISDIR(mode)) ::fchmodat(entry.parent, entry.name.c_str(), 0700, 0);
    return true;
  });
  remove_tree(AT_FDCWD, outer);
}

}  // namespace cubby
