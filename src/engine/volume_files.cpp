#include "engine/volume_files.hpp"

#include <unistd.h>

#include <algorithm>

#include <climits>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/units.hpp"
#include "base/walk.hpp"

namespace cubby::engine {
namespace {

constexpr std::size_t kMaxEntries = 100'000;
constexpr id_t kNobody = 65534;

std::string normal(const std::string& path) {
  if (path.size() >= PATH_MAX) fail(Errc::invalid_argument, "the path is too long");
  return normal_path("/" + path);
}

std::string last_name(const std::string& path) {
  return path == "/" ? "." : base_name(path);
}

VolumeFiles::Attributes or_else(VolumeFiles::Attributes given, mode_t mode) {
  return {.uid = given.uid.value_or(0), .gid = given.gid.value_or(0), .mode = given.mode.value_or(mode)};
}

}  // namespace

Fd VolumeFiles::parent_of(const std::string& path) const {
  return open_in_root(root_.get(), dir_name(path), O_RDONLY | O_DIRECTORY);
}

VolumeFiles::Entry VolumeFiles::entry_at(int dir, const std::string& name, std::string path,
                                         struct stat status) const {
  for (id_t* id : {&status.st_uid, &status.st_gid})
    *id = *id - ids_.first < ids_.count ? *id - ids_.first : kNobody;
  return {.path = std::move(path),
          .status = status,
          .link_target = S_ISLNK(status.st_mode) ? read_link(dir, name) : ""};
}

// `file` may be only a path, but not a link.
void VolumeFiles::apply(int file, const Attributes& attributes, const std::string& path) const {
  const auto ours = [&](std::optional<id_t> id) {
    if (id >= ids_.count) fail(Errc::invalid_argument, "sandboxes here have no id {}", *id);
    return id ? ids_.first + *id : static_cast<id_t>(-1);
  };
  check(::fchownat(file, "", ours(attributes.uid), ours(attributes.gid), AT_EMPTY_PATH),
        "set the owner of {}", path);
  if (attributes.mode)
    check(::chmod(fd_path(file).c_str(), *attributes.mode & 01777U), "set the mode of {}", path);
}

VolumeFiles::Entry VolumeFiles::describe(const std::string& given) const {
  const std::string path = normal(given);
  const Fd parent = parent_of(path);
  const auto status = stat_at(parent.get(), last_name(path));
  if (!status) fail(Errc::not_found, "the volume has no {}", path);
  return entry_at(parent.get(), last_name(path), path, *status);
}

std::vector<VolumeFiles::Entry> VolumeFiles::list(const std::string& given, std::size_t depth) const {
  const std::string path = normal(given);
  std::vector<Entry> entries;
  walk(open_in_root(root_.get(), path, O_RDONLY | O_DIRECTORY).get(), [&](const WalkEntry& entry) {
    if (entries.size() == kMaxEntries) fail(Errc::too_large, "{} has over {} entries", path, kMaxEntries);
    entries.push_back(entry_at(entry.parent, entry.name, normal(join_path(path, entry.path)), entry.status));
    return S_ISDIR(entry.status.st_mode) && std::cmp_less(std::ranges::count(entry.path, '/') + 1, depth);
  });
  return entries;
}

void VolumeFiles::read(const std::string& path, const Sink& sink) const {
  const Fd found = open_in_root(root_.get(), normal(path), O_PATH);
  if (!S_ISREG(stat_fd(found.get()).st_mode)) fail(Errc::invalid_argument, "{} is not a regular file", path);
  const Fd file = open_at(AT_FDCWD, fd_path(found.get()), O_RDONLY);
  std::vector<char> buffer(64_KiB);
  while (const std::size_t count = read_some(file.get(), buffer, path)) sink({buffer.data(), count});
}

VolumeFiles::Entry VolumeFiles::write(const std::string& given, const Source& source,
                                      const Attributes& attributes, bool force, std::uint64_t room) const {
  const std::string path = normal(given);
  if (force) make_directory(dir_name(path), {.uid = attributes.uid, .gid = attributes.gid}, force);
  const Fd parent = parent_of(path);
  const std::string name = last_name(path);
  if (const auto old = stat_at(parent.get(), name); old && (!force || S_ISDIR(old->st_mode)))
    fail(Errc::already_exists, "{} exists already{}", path,
         S_ISDIR(old->st_mode) ? ", as a directory" : "; `force` replaces it");

  const std::string draft = ".cubby-" + random_id();
  const Fd file = open_at(parent.get(), draft, O_WRONLY | O_CREAT | O_EXCL, 0600);
  Rollback discard{[&] { ::unlinkat(parent.get(), draft.c_str(), 0); }};
  std::vector<char> buffer(64_KiB);
  while (const std::size_t count = source(buffer)) {
    if (count > room) fail(Errc::no_space, "the volume would be over its limit");
    room -= count;
    write_all(file.get(), {buffer.data(), count}, path);
  }
  apply(file.get(), or_else(attributes, 0644), path);
  check(::fsync(file.get()), "sync {}", path);
  check(::renameat(parent.get(), draft.c_str(), parent.get(), name.c_str()), "write {}", path);
  discard.dismiss();
  return describe(path);
}

VolumeFiles::Entry VolumeFiles::make_directory(const std::string& given, const Attributes& attributes,
                                               bool force) const {
  const std::string path = normal(given);
  for (std::size_t end = force ? 0 : path.size() - 1; end != std::string::npos;) {
    end = force ? path.find('/', end + 1) : std::string::npos;
    const std::string part = path.substr(0, end);
    const Fd parent = parent_of(part);
    if (::mkdirat(parent.get(), last_name(part).c_str(), 0700) == 0) {
      apply(open_at(parent.get(), last_name(part), O_PATH | O_DIRECTORY | O_NOFOLLOW).get(),
            or_else(attributes, 0755), part);
    } else if (errno != EEXIST || !force) {
      check(-1, "make {}", part);
    }
  }
  open_in_root(root_.get(), path, O_PATH | O_DIRECTORY);
  return describe(path);
}

VolumeFiles::Entry VolumeFiles::change(const std::string& path, const Attributes& attributes) const {
  apply(open_in_root(root_.get(), normal(path), O_PATH).get(), attributes, path);
  return describe(path);
}

void VolumeFiles::remove(const std::string& given) const {
  const std::string path = describe(given).path;
  if (path == "/") fail(Errc::invalid_argument, "the volume's root goes only with the volume");
  remove_tree(parent_of(path).get(), base_name(path));
}

std::uint64_t VolumeFiles::size() const {
  return disk_usage(root_.get());
}

}  // namespace cubby::engine
