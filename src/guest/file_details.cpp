// The operations that deal in all of a file's details: its owner's name, where it leads, and its attributes.
#include <sys/xattr.h>

#include <algorithm>
#include <array>

#include <climits>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "base/walk.hpp"
#include "guest/account.hpp"
#include "guest/file_operations.hpp"
#include "wire/guest_frames.hpp"

namespace cubby::guest {
namespace {

constexpr std::size_t kMaxAttributes = 64_KiB;

std::vector<std::string> attribute_names(const std::string& path, std::string_view prefix) {
  static std::array<char, XATTR_LIST_MAX> list;
  const ssize_t size = std::max<ssize_t>(::listxattr(path.c_str(), list.data(), list.size()), 0);
  std::vector<std::string> names;
  for (const std::string_view name : split({list.data(), static_cast<std::size_t>(size)}, '\0')) {
    if (name.starts_with(prefix)) names.emplace_back(name);
  }
  return names;
}

std::vector<wire::Attribute> read_attributes(const std::string& path) {
  static std::array<char, XATTR_SIZE_MAX> value;
  std::vector<wire::Attribute> attributes;
  std::size_t total = 0;
  for (const std::string& name : attribute_names(path, "user.")) {
    const ssize_t size = ::getxattr(path.c_str(), name.c_str(), value.data(), value.size());
    if (size < 0) continue;
    total += name.size() + static_cast<std::size_t>(size);
    if (total > kMaxAttributes) break;
    attributes.push_back({.name = name, .value = {value.data(), static_cast<std::size_t>(size)}});
  }
  return attributes;
}

void emit_details(const Names& names, int dir, const std::string& name, const std::string& shown,
                  const struct stat& status) {
  const std::string path = dir == AT_FDCWD ? name : join_path(fd_path(dir), name);
  wire::FileInfo info = info_of(dir, name, status);
  info.path = shown;
  info.owner = names.user(status.st_uid);
  info.group = names.group(status.st_gid);
  info.attributes = read_attributes(path);
  if (struct stat target{}; S_ISLNK(status.st_mode) && ::stat(path.c_str(), &target) == 0) {
    info.final_mode = target.st_mode;
    std::array<char, PATH_MAX> real{};
    if (::realpath(path.c_str(), real.data()) != nullptr) info.final_path = real.data();
  }
  emit_record(info);
}

}  // namespace

void survey(const std::string& path, unsigned depth, std::string_view left_out) {
  const Names names;
  if (depth == 0) return emit_details(names, AT_FDCWD, path, path, must_stat(path, AT_SYMLINK_NOFOLLOW));
  if (!S_ISDIR(must_stat(path, 0).st_mode)) fail(Errc::invalid_argument, "{} is not a directory", path);
  walk(open_dir(AT_FDCWD, path).get(), [&](const WalkEntry& entry) {
    const std::string shown = join_path(path, entry.path);
    if (entry.path.size() >= PATH_MAX || shown == left_out) return false;
    emit_details(names, entry.parent, entry.name, shown, entry.status);
    return S_ISDIR(entry.status.st_mode) && std::ranges::count(entry.path, '/') + 1 < depth;
  });
}

void overwrite(const std::string& path, const std::string& prefix, std::span<const std::string> attributes) {
  if (const auto existing = stat_at(AT_FDCWD, path, 0)) require_regular(*existing, path);
  make_dirs(AT_FDCWD, dir_name(path), 0755);
  const Fd file = open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK, 0644);
  for (const std::string& old : attribute_names(fd_path(file.get()), prefix))
    check(::fremovexattr(file.get(), old.c_str()), "remove an attribute of {}", path);
  for (const std::string& attribute : attributes) {
    const auto [name, value] = cut(attribute, '=');
    check(::fsetxattr(file.get(), (prefix + std::string(name)).c_str(), value.data(), value.size(), 0),
          "set the attribute {} of {}", name, path);
  }
  copy_upload(file.get(), path);
}

}  // namespace cubby::guest
