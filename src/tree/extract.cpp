#include "tree/extract.hpp"

#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <vector>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "tree/tar_reader.hpp"

namespace cubby::tree {
namespace {

using Times = std::array<timespec, 2>;

Times times_of(const TarEntry& entry) {
  return {timespec{.tv_nsec = UTIME_OMIT}, entry.modified};
}

class Extraction {
 public:
  Extraction(const Source& source, int destination, const ExtractOptions& options)
      : tar_(source), destination_(destination), options_(options) {}

  void run() {
    std::uint64_t bytes = 0;
    for (std::uint64_t count = 0; const auto entry = tar_.next();) {
      if (++count > options_.max_entries) {
        fail(Errc::too_large, "the archive has more than {} entries", options_.max_entries);
      }
      // As disk_usage counts it.
      bytes += std::clamp<std::uint64_t>(entry->stored_size(), 512, kMaxSize);
      if (bytes > options_.max_bytes) {
        fail(Errc::no_space, "the files go over the disk limit of {}", format_size(options_.max_bytes));
      }
      create(*entry, confine(entry->path));
    }
    // Last, and deepest first: a directory's mode may forbid writing to it, and its contents change its time.
    for (const auto& [path, wanted] : directories_ | std::views::reverse) {
      const Fd dir = open_at(parent_of(path), base_name(path), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
      give_away(dir.get(), "", path);
      check(::futimens(dir.get(), wanted.second.data()), "set the time of {}", path);
      check(::fchmod(dir.get(), wanted.first), "set the mode of {}", path);
    }
  }

 private:
  // A name from the archive as a plain relative path; empty for the destination itself.
  std::string confine(const std::string& name) const {
    std::vector<std::string> parts;
    for (const std::string_view part : split(name, '/')) {
      if (part == "..") {
        fail(Errc::invalid_argument, "archive entry {} leads out of its target", in_quotes(name));
      }
      if (!part.empty() && part != ".") parts.emplace_back(part);
    }
    if (parts.size() > options_.max_depth) {
      fail(Errc::too_large, "archive entry {} is more than {} levels deep", in_quotes(name),
           options_.max_depth);
    }
    if (!options_.top.empty()) {
      if (parts.empty() || parts.front() != options_.top) {
        fail(Errc::invalid_argument, "archive entry {} is not part of {}", in_quotes(name), options_.top);
      }
      parts.front() = options_.rename_top;
    }
    return join(parts, "/");
  }

  // Before the mode is set, since this clears the setuid bit.
  void give_away(int dir, const std::string& name, const std::string& path) const {
    if (!options_.owner) return;
    check(::fchownat(dir, name.c_str(), options_.owner->first, options_.owner->second,
                     AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH),
          "set the owner of {}", path);
  }

  Fd open_parent(const std::string& path) const {
    Fd dir = duplicate(destination_);
    const std::string parents = dir_name(path);
    if (parents == ".") return dir;
    for (const std::string_view part : split(parents, '/')) {
      const std::string name(part);
      const auto open = [&] {
        return ::openat(dir.get(), name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
      };
      int next = open();
      if (next < 0 && errno == ENOENT && make_dir(dir.get(), name, 0755)) {
        give_away(dir.get(), name, path);
        next = open();
      }
      dir.reset(check(next, "enter {} on the way to {}", name, path));
    }
    return dir;
  }

  // Entries of one directory come together, and no entry replaces a directory, so one handle serves them all.
  int parent_of(const std::string& path) {
    if (std::string parents = dir_name(path); !parent_ || parents != parent_path_) {
      parent_ = open_parent(path);
      parent_path_ = std::move(parents);
    }
    return parent_.get();
  }

  void create(const TarEntry& entry, const std::string& path) {
    if (path.empty()) return;
    const mode_t mode = entry.mode & (options_.keep_setuid ? 07777U : 01777U);
    const int dir = parent_of(path);
    const std::string name = base_name(path);
    const mode_t type = entry.mode & S_IFMT;

    if (type == S_IFDIR) {
      if (const auto found = make_dir(dir, name, 0700) ? std::nullopt : stat_at(dir, name);
          found && !S_ISDIR(found->st_mode)) {
        fail(Errc::conflict, "cannot replace {} with a directory", path);
      }
      directories_[path] = {mode, times_of(entry)};
      return;
    }
    if (type != S_IFREG && type != S_IFLNK && type != S_IFIFO) return;

    const auto existing = stat_at(dir, name);
    const bool replacing = existing.has_value();
    if (const mode_t old = existing ? existing->st_mode & S_IFMT : type;
        old != type && old != S_IFREG && old != S_IFLNK) {
      fail(Errc::conflict, "cannot replace {}, which is a directory, device, FIFO or socket", path);
    }
    const std::string fresh = replacing ? ".cubby-" + random_id() : name;
    Rollback discard{[&] { ::unlinkat(dir, fresh.c_str(), 0); }};
    if (!entry.hard_link.empty()) {
      const std::string original = confine(entry.hard_link);
      check(::linkat(open_parent(original).get(), base_name(original).c_str(), dir, fresh.c_str(), 0),
            "link {} to {}", path, original);
    } else if (type == S_IFREG) {
      write_contents(entry, dir, fresh, mode, path);
    } else {
      check(type == S_IFIFO ? ::mkfifoat(dir, fresh.c_str(), mode)
                            : ::symlinkat(entry.symlink.c_str(), dir, fresh.c_str()),
            "create {}", path);
      give_away(dir, fresh, path);
      check(::utimensat(dir, fresh.c_str(), times_of(entry).data(), AT_SYMLINK_NOFOLLOW),
            "set the time of {}", path);
    }
    // Renaming one hard link onto another does nothing, so the temporary name is removed even on success.
    if (replacing) {
      check(::renameat(dir, fresh.c_str(), dir, name.c_str()), "replace {}", path);
    } else {
      discard.dismiss();
    }
  }

  void write_contents(const TarEntry& entry, int dir, const std::string& name, mode_t mode,
                      const std::string& path) {
    const Fd file(
        check(::openat(dir, name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "create {}", path));
    const std::uint64_t needed = entry.stored_size();
    if (struct statvfs space{}; needed > 1_MiB && ::fstatvfs(file.get(), &space) == 0 && space.f_blocks > 0 &&
                                needed > space.f_bavail * space.f_frsize) {
      fail(Errc::no_space, "{} needs {}, which is more than the free space", path, format_size(needed));
    }
    std::uint64_t written = 0;
    tar_.read([&](std::uint64_t offset, std::string_view data) {
      write_at(file.get(), offset, data, path);
      written = offset + data.size();
    });
    if (written < entry.size)
      check(::ftruncate(file.get(), static_cast<off_t>(entry.size)), "write {}", path);

    for (const auto& [key, value] : entry.attributes) {
      // As with cp -a, a file system that has no attributes is no error.
      if (is_portable_attribute(key)) ::fsetxattr(file.get(), key.c_str(), value.data(), value.size(), 0);
    }
    give_away(file.get(), "", path);
    check(::fchmod(file.get(), mode), "set the mode of {}", path);
    check(::futimens(file.get(), times_of(entry).data()), "set the time of {}", path);
  }

  TarReader tar_;
  int destination_;
  const ExtractOptions& options_;
  Fd parent_;
  std::string parent_path_;
  std::map<std::string, std::pair<mode_t, Times>> directories_;
};

}  // namespace

void extract(const Source& source, int destination, const ExtractOptions& options) {
  Extraction(source, destination, options).run();
}

}  // namespace cubby::tree
