#include "snapshot/attributes.hpp"

#include <linux/capability.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <functional>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/text.hpp"
#include "tree/tar_entry.hpp"

namespace cubby::snapshot {
namespace {

using store::Entry;

constexpr id_t kNobody = 65534;
constexpr std::string_view kCapabilities = "security.capability";

id_t to_sandbox(id_t id, image::IdRange ids) {
  return id - ids.first < ids.count ? id - ids.first : kNobody;
}

// A sandbox with fewer ids than the one that made the checkpoint gives those files to its root.
id_t to_host(id_t id, image::IdRange ids) {
  return ids.first + (id < ids.count ? id : 0);
}

bool is_acl(std::string_view name) {
  return name == "system.posix_acl_access" || name == "system.posix_acl_default";
}

std::string with_acl_ids(std::string acl, const std::function<id_t(id_t)>& map) {
  posix_acl_xattr_entry entry{};
  for (std::size_t at = sizeof(posix_acl_xattr_header); at + sizeof entry <= acl.size(); at += sizeof entry) {
    std::memcpy(&entry, &acl[at], sizeof entry);
    if (entry.e_tag == ACL_USER || entry.e_tag == ACL_GROUP) entry.e_id = map(entry.e_id);
    std::memcpy(&acl[at], &entry, sizeof entry);
  }
  return acl;
}

// On disk they name the root that they hold for, which must be the sandbox's and never the host's.
std::string with_capability_root(const std::string& value, std::optional<id_t> root) {
  vfs_ns_cap_data data{};
  std::memcpy(&data, value.data(), std::min(value.size(), sizeof data));
  data.magic_etc =
      (data.magic_etc & VFS_CAP_FLAGS_EFFECTIVE) | (root ? VFS_CAP_REVISION_3 : VFS_CAP_REVISION_2);
  data.rootid = root.value_or(0);
  return {reinterpret_cast<const char*>(&data), root ? XATTR_CAPS_SZ_3 : XATTR_CAPS_SZ_2};
}

// `path` is followed only if it is a descriptor's.
std::vector<std::string> kept_names(const std::string& path, bool follow) {
  const auto list = follow ? ::listxattr : ::llistxattr;
  std::vector<std::string> names;
  if (list(path.c_str(), nullptr, 0) <= 0) return names;
  std::string text(XATTR_LIST_MAX, '\0');
  text.resize(static_cast<std::size_t>(std::max<ssize_t>(list(path.c_str(), text.data(), text.size()), 0)));
  for (const std::string_view name : split(text, '\0')) {
    if (tree::is_kept_attribute(name)) names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

std::vector<store::Attribute> read_attributes(const std::string& path, image::IdRange ids) {
  std::vector<store::Attribute> attributes;
  for (std::string& name : kept_names(path, /*follow=*/false)) {
    std::array<char, XATTR_SIZE_MAX> buffer;
    const ssize_t size = ::lgetxattr(path.c_str(), name.c_str(), buffer.data(), buffer.size());
    if (size < 0) continue;
    std::string value(buffer.data(), static_cast<std::size_t>(size));
    if (is_acl(name)) value = with_acl_ids(value, [&](id_t id) { return to_sandbox(id, ids); });
    if (name == kCapabilities) value = with_capability_root(value, std::nullopt);
    attributes.push_back({.name = std::move(name), .value = std::move(value)});
  }
  return attributes;
}

std::array<timespec, 2> times_of(const Entry& entry) {
  return {timespec{.tv_nsec = UTIME_OMIT}, entry.modified()};
}

}  // namespace

Entry describe(int dir, const std::string& name, const struct stat& status, image::IdRange ids) {
  Entry entry{.name = name,
              .mode = status.st_mode,
              .uid = to_sandbox(status.st_uid, ids),
              .gid = to_sandbox(status.st_gid, ids),
              .modified_s = static_cast<std::uint64_t>(status.st_mtim.tv_sec),
              .modified_ns = static_cast<std::uint32_t>(status.st_mtim.tv_nsec)};
  if (entry.is_file()) entry.size = static_cast<std::uint64_t>(status.st_size);
  if (entry.is_symlink()) entry.text = read_link(dir, name);
  if (entry.is_file() || entry.is_directory()) {
    entry.attributes = read_attributes(join_path(fd_path(dir), name.empty() ? "." : name), ids);
  }
  return entry;
}

void set_attributes(int file, const Entry& entry, image::IdRange ids) {
  // A change of owner clears the setuid bit and the capabilities.
  check(::fchown(file, to_host(entry.uid, ids), to_host(entry.gid, ids)), "set the owner of {}", entry.name);
  for (const auto& [name, stored] : entry.attributes) {
    if (!tree::is_kept_attribute(name) || name.find('\0') != std::string::npos) continue;
    std::string value = stored;
    if (is_acl(name)) value = with_acl_ids(value, [&](id_t id) { return to_host(id, ids); });
    if (name == kCapabilities) value = with_capability_root(value, ids.first);
    check(::fsetxattr(file, name.c_str(), value.data(), value.size(), 0), "set {} of {}", name, entry.name);
  }
  check(::fchmod(file, entry.mode & 07777U), "set the mode of {}", entry.name);
  check(::futimens(file, times_of(entry).data()), "set the time of {}", entry.name);
}

void set_attributes(int dir, const std::string& name, const Entry& entry, image::IdRange ids) {
  const Fd node = open_at(dir, name, O_PATH | O_NOFOLLOW);
  if ((stat_fd(node.get()).st_mode & S_IFMT) != (entry.mode & S_IFMT)) {
    fail(Errc::conflict, "{} was replaced while it was being written", entry.name);
  }
  check(::fchownat(node.get(), "", to_host(entry.uid, ids), to_host(entry.gid, ids), AT_EMPTY_PATH),
        "set the owner of {}", entry.name);
  if (!entry.is_symlink()) {
    check(::chmod(fd_path(node.get()).c_str(), entry.mode & 07777U), "set the mode of {}", entry.name);
  }
  check(::utimensat(dir, name.c_str(), times_of(entry).data(), AT_SYMLINK_NOFOLLOW), "set the time of {}",
        entry.name);
}

void clear_attributes(int file) {
  for (const std::string& name : kept_names(fd_path(file), /*follow=*/true))
    ::fremovexattr(file, name.c_str());
}

bool has_same_time(const Entry& a, const Entry& b) {
  return a.modified_s == b.modified_s && a.modified_ns == b.modified_ns;
}

bool looks_alike(const Entry& a, const Entry& b) {
  if (std::tie(a.mode, a.uid, a.gid, a.attributes) != std::tie(b.mode, b.uid, b.gid, b.attributes))
    return false;
  return a.is_directory() ||
         (has_same_time(a, b) && a.size == b.size && (!a.is_symlink() || a.text == b.text));
}

}  // namespace cubby::snapshot
