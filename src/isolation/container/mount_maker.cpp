#include "isolation/container/mount_maker.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "isolation/container/mounts.hpp"
#include "isolation/disk_quota.hpp"

namespace cubby::isolation {

MountMaker::MountMaker(std::string home, const Identity& identity, std::size_t spares)
    : home_(std::move(home)),
      identity_(identity),
      has_disk_quota_(!identity.rootless && has_project_quotas(open_dir(AT_FDCWD, home_).get())),
      overlays_(home_, identity),
      // A directory cannot be moved from one quota to another.
      spares_(home_, overlays_, has_disk_quota_ ? 0 : spares) {}

FileSystem MountMaker::make(const MachineSpec& spec) {
  // Shared directories are the likelier to be refused, and making them leaves nothing on disk.
  std::vector<PendingMount> shared;
  for (const Mount& mount : spec.mounts) {
    Fd bind = in_context("mount " + mount.host, [&] { return share(mount); });
    shared.push_back({.target = mount.guest, .mount = std::move(bind), .is_shared = true});
  }
  std::ranges::sort(shared, {}, &PendingMount::target);

  const auto image = spec.image();
  const auto [files, is_new] = open_directory(spec);

  FileSystem system;
  std::vector<Fd> spare;
  // Through a socket in a shared directory, a sandbox could hand its overlays to one that outlives it.
  if (spec.disposable && is_new && spec.layers.empty()) {
    system.loan = spares_.lend(image, files.get(), spec.mounts.empty(), spare);
  }
  for (const image::Part& part : image->parts) {
    Fd overlay = system.loan ? std::move(spare.at(system.mounts.size()))
                             : overlays_.mount(part, files.get(), spec.disposable, spec.layers);
    system.mounts.push_back({.target = part.target, .mount = std::move(overlay)});
  }
  std::ranges::move(shared, std::back_inserter(system.mounts));
  return system;
}

// Also says whether it is new.
std::pair<Fd, bool> MountMaker::open_directory(const MachineSpec& spec) const {
  const bool is_new = make_dir(AT_FDCWD, spec.directory, 0700);
  Fd files = open_dir(AT_FDCWD, spec.directory);
  if (has_disk_quota_ && spec.limits.disk) set_project_quota(files.get(), *spec.limits.disk);
  return {std::move(files), is_new};
}

tree::MountedRoot MountMaker::mount_files(const MachineSpec& spec) {
  const Fd files = open_directory(spec).first;
  const auto image = spec.image();
  tree::MountedRoot root;
  for (const image::Part& part : image->parts) {
    root.parts[part.target] = overlays_.mount(part, files.get(), spec.disposable, spec.layers);
  }
  return root;
}

tree::MountedRoot MountMaker::mount_image(const image::Image& image) {
  tree::MountedRoot root;
  for (const image::Part& part : image.parts) root.parts[part.target] = overlays_.mount_read_only(part);
  return root;
}

int MountMaker::owner_mapping(uid_t uid, gid_t gid) {
  const std::scoped_lock lock(mutex_);
  Fd& mapping = owner_mappings_[{uid, gid}];
  const id_t root = identity_.ids.first;
  if (!mapping) {
    mapping = make_user_namespace(fmt::format("{} {} 1", uid, root), fmt::format("{} {} 1", gid, root));
  }
  return mapping.get();
}

Fd MountMaker::share(const Mount& mount) {
  if (mount.is_volume) {
    Fd bind = clone_mount(AT_FDCWD, mount.host);
    restrict_mount(bind.get(),
                   MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | (mount.read_only ? MOUNT_ATTR_RDONLY : 0));
    return bind;
  }
  if (is_within(home_, mount.host) || is_within(mount.host, home_)) {
    fail(Errc::invalid_argument,
         "it would show CUBBY_HOME ({}), and with it every sandbox; share a narrower directory", home_);
  }
  if (!stat_at(AT_FDCWD, mount.host)) {
    fail(Errc::not_found,
         "it is gone from the host; an empty directory or file there lets the sandbox start");
  }
  // The path had no links when it was checked. One that has since appeared may be a sandbox's doing.
  const Fd source = open_without_symlinks(AT_FDCWD, mount.host, O_PATH);
  const struct stat status = stat_fd(source.get());
  if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) {
    fail(Errc::invalid_argument, "it is neither a directory nor a file");
  }

  Fd bind = clone_mount(source.get(), "", /*recursive=*/true);
  restrict_mount(bind.get(),
                 MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | (mount.read_only ? MOUNT_ATTR_RDONLY : 0));
  // The sandbox's root stands in for the directory's owner, and for nobody else.
  if (!identity_.rootless && !map_mount_ids(bind.get(), owner_mapping(status.st_uid, status.st_gid)) &&
      !mount.read_only) {
    fail(Errc::unsupported,
         "its file system cannot map owners, so the sandbox could not write to it; add :ro, use --copy, or "
         "run Cubby as its owner");
  }
  return bind;
}

}  // namespace cubby::isolation
