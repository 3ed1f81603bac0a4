#include "image/host_image.hpp"

#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/walk.hpp"
#include "image/host_etc.hpp"

namespace cubby::image {
namespace {

// Links into /usr on most systems, and directories of their own on a few.
constexpr std::array kProgramDirs{"/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"};
constexpr std::array kPackageDatabases{"/var/lib/dpkg", "/var/lib/rpm", "/var/lib/pacman"};
// Raise it when what is built here changes. That ends the processes of sandboxes that hibernate on it.
constexpr std::string_view kRecipe = "2";

// Installing, removing or configuring software changes one of these.
constexpr std::array kWitnesses{
    "/var/lib/dpkg/status", "/var/lib/rpm",      "/var/lib/pacman/local", "/usr/bin",   "/usr/local/bin",
    "/etc/ld.so.cache",     "/etc/alternatives", "/etc/ssl/certs",        "/etc/passwd"};

bool is_real_directory(const char* path) {
  const auto status = stat_at(AT_FDCWD, path);
  return status && S_ISDIR(status->st_mode);
}

std::string take_fingerprint(IdRange ids) {
  std::string facts = fmt::format("{} {} {}", kRecipe, ids.first, ids.count);
  for (const char* path : kWitnesses) {
    if (struct stat status{}; ::stat(path, &status) == 0) {
      facts += fmt::format(" {}:{}.{}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    }
  }
  return fingerprint(facts);
}

Image describe(const std::string& directory, std::string fingerprint) {
  const std::string generation = join_path(directory, fingerprint);
  Image image{.fingerprint = std::move(fingerprint)};
  image.parts.push_back({.name = "root", .target = "/", .layers = {{.path = generation + "/root"}}});
  const auto add_host_directory = [&](const char* path) {
    if (!is_real_directory(path)) return;
    Part part{.name = base_name(path), .target = path};
    if (part.target == "/usr") part.layers.push_back({.path = generation + "/usr.mask"});
    part.layers.push_back(
        {.path = fmt::format("{}/{}.skeleton", generation, part.name), .is_skeleton = true});
    part.layers.push_back({.path = path, .from_host = true});
    image.parts.push_back(std::move(part));
  };
  add_host_directory("/usr");
  std::ranges::for_each(kProgramDirs, add_host_directory);
  std::ranges::for_each(kPackageDatabases, add_host_directory);
  return image;
}

void build_root(const RootBuilder& root, const Image& image) {
  for (const char* path : {"dev", "proc", "sys", "run", "home", "mnt", "opt", "srv", "var/cache/debconf",
                           "var/cache/apt/archives/partial", "var/lib/apt/lists/partial", "var/log/apt"}) {
    root.directory(path);
  }
  root.directory("root", 0711);  // `user` must get through to a tool that is mounted there
  root.directory("tmp", 01777);
  root.directory("var/tmp", 01777);
  root.directory("workspace", 0777);
  root.link("var/run", "/run");
  root.link("var/lock", "/run/lock");
  for (const char* path : kProgramDirs) {
    if (!is_real_directory(path)) root.copy_public(path, path + 1);
  }
  for (const Part& part : image.parts) {
    if (part.target != "/") root.directory(part.target.substr(1));
  }
  build_etc(root);
}

// /usr/local/etc is the one place in /usr where a machine keeps its own settings, credentials among them.
void build_usr_mask(const RootBuilder& mask) {
  if (!is_real_directory("/usr/local")) return;
  mask.directory("local/etc");
  const Fd dir = open_dir(mask.fd(), "local/etc");
  // Root's overlays read the first mark, and a user's the second.
  if (::fsetxattr(dir.get(), "trusted.overlay.opaque", "y", 1, 0) == 0) return;
  check(::fsetxattr(dir.get(), "user.overlay.opaque", "y", 1, 0), "set an extended attribute in CUBBY_HOME");
}

// Deep enough for the places where pip, npm and make install things.
void build_skeleton(const RootBuilder& skeleton, const std::string& source) {
  walk(open_dir(AT_FDCWD, source).get(), [&](const WalkEntry& entry) {
    const mode_t mode = entry.status.st_mode;
    if (!S_ISDIR(mode) || (mode & S_IROTH) == 0 || (mode & S_IXOTH) == 0) return false;
    skeleton.directory(entry.path);
    return std::ranges::count(entry.path, '/') < (is_within(entry.path, "local") ? 3 : 1);
  });
}

}  // namespace

HostImage::HostImage(std::string directory, IdRange ids) : directory_(std::move(directory)), ids_(ids) {
  make_dirs(AT_FDCWD, directory_, 0700);
}

std::shared_ptr<const Image> HostImage::current() {
  std::string fingerprint = take_fingerprint(ids_);
  const std::scoped_lock lock(mutex_);
  if (!current_ || current_->fingerprint != fingerprint) {
    Image image = describe(directory_, std::move(fingerprint));
    if (!exists(AT_FDCWD, join_path(directory_, image.fingerprint))) {
      in_context("generate the host image", [&] { generate(image); });
    }
    current_ = std::make_shared<const Image>(std::move(image));
  }
  return current_;
}

void HostImage::generate(const Image& image) const {
  const Fd directory = open_dir(AT_FDCWD, directory_);
  const std::string draft = "draft-" + random_id();
  make_dir(directory.get(), draft, 0700);
  const Rollback discard{[&] { remove_tree(directory.get(), draft); }};
  const Fd layers = open_dir(directory.get(), draft);

  build_root(RootBuilder(layers.get(), "root", ids_), image);
  build_usr_mask(RootBuilder(layers.get(), "usr.mask", ids_));
  for (const Part& part : image.parts) {
    if (part.target != "/") {
      build_skeleton(RootBuilder(layers.get(), part.name + ".skeleton", ids_), part.target);
    }
  }
  // An image that has its name is trusted, after a power cut too.
  check(::syncfs(layers.get()), "sync the image");
  check(::renameat(directory.get(), draft.c_str(), directory.get(), image.fingerprint.c_str()),
        "name the image");
}

void HostImage::remove_old_generations() {
  const std::string kept = take_fingerprint(ids_);
  const Fd directory = open_dir(AT_FDCWD, directory_);
  for (const std::string& name : list_dir(directory.get())) {
    if (name != kept) remove_tree(directory.get(), name);
  }
}

}  // namespace cubby::image
