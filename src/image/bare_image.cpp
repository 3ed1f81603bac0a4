#include "image/bare_image.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/walk.hpp"

namespace cubby::image {

std::shared_ptr<const Image> open_bare_image(const std::string& directory, IdRange ids) {
  const std::string path = fmt::format("{}/{}", directory, ids.first);
  if (!exists(AT_FDCWD, path)) {
    const std::string draft = directory + "/draft";
    make_dirs(AT_FDCWD, directory, 0700);
    remove_tree(AT_FDCWD, draft);
    const RootBuilder root(AT_FDCWD, draft, ids);
    for (const auto& [name, mode] : kBareDirectories) root.directory(name, mode);
    for (const char* name : kSuppliedInEtc) root.link(join_path("etc", name), join_path(kSuppliedDir, name));
    // It is trusted once it has its name, and syncfs would wait for all else that is being written.
    for (const char* name : {"etc", "."}) check(::fsync(open_dir(root.fd(), name).get()), "sync an image");
    check(::rename(draft.c_str(), path.c_str()), "name an image");
  }
  const Part part{.name = "root", .target = "/", .layers = {{.path = path}}};
  return std::make_shared<const Image>(Image{.fingerprint = std::string(kBareFingerprint), .parts = {part}});
}

}  // namespace cubby::image
