#include "tree/tar_writer.hpp"

#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <vector>

#include <archive.h>
#include <archive_entry.h>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "base/walk.hpp"

namespace cubby::tree {
namespace {

using Entry = std::unique_ptr<archive_entry, decltype(&archive_entry_free)>;

Entry make_entry(const std::string& path, mode_t mode, timespec modified) {
  Entry entry(archive_entry_new(), archive_entry_free);
  archive_entry_copy_pathname(entry.get(), path.c_str());
  archive_entry_set_mode(entry.get(), mode);
  archive_entry_set_mtime(entry.get(), modified.tv_sec, modified.tv_nsec);
  return entry;
}

void note_data(archive_entry* entry, const decltype(TarEntry::data)& ranges, std::uint64_t size) {
  for (const auto& [start, end] : ranges) {
    archive_entry_sparse_add_entry(entry, static_cast<la_int64_t>(start),
                                   static_cast<la_int64_t>(end - start));
  }
  if (ranges.empty() && size > 0) archive_entry_sparse_add_entry(entry, static_cast<la_int64_t>(size), 0);
}

void note_holes(archive_entry* entry, int file, std::uint64_t size) {
  decltype(TarEntry::data) ranges;
  each_data_range(file, 0, size,
                  [&](std::uint64_t start, std::uint64_t end) { ranges.emplace_back(start, end); });
  note_data(entry, ranges, size);
  ::lseek(file, 0, SEEK_SET);
}

}  // namespace

class TarWriter::Impl {
 public:
  Impl(Sink sink, Fidelity fidelity) : sink_(std::move(sink)), is_root_(fidelity == Fidelity::root) {
    expect(archive_write_set_format_pax(tar_.get()));
    // Names are bytes: without this, libarchive would convert them from the locale's character set.
    expect(archive_write_set_format_option(tar_.get(), "pax", "hdrcharset", "BINARY"));
    expect(archive_write_set_bytes_per_block(tar_.get(), static_cast<int>(buffer_.size())));
    expect(archive_write_set_bytes_in_last_block(tar_.get(), 1));
    expect(archive_write_open(tar_.get(), this, nullptr, emit, nullptr));
  }

  // Freeing would otherwise pad the open entry and end the archive, as if it were whole.
  ~Impl() {
    sink_ = nullptr;
    // Freeing alone leaks the buffer of an archive that has failed.
    archive_write_close(tar_.get());
    tar_.reset();
  }

  void add(int dir, const std::string& name, const struct stat& status, const std::string& path) {
    const Entry entry = make_entry(path, status.st_mode, status.st_mtim);
    note_owner(entry.get(), status.st_uid, status.st_gid);
    if (is_root_ && S_ISDIR(status.st_mode)) note_attributes(entry.get(), open_dir(dir, name).get());
    if (S_ISREG(status.st_mode)) {
      add_file(entry.get(), dir, name, status, path);
    } else if (S_ISLNK(status.st_mode)) {
      archive_entry_copy_symlink(entry.get(), read_link(dir, name).c_str());
      expect(archive_write_header(tar_.get(), entry.get()));
    } else if (S_ISDIR(status.st_mode) || S_ISFIFO(status.st_mode)) {
      expect(archive_write_header(tar_.get(), entry.get()));
    }
  }

  void add(const TarEntry& given, const std::function<void(const Sink&)>& contents) {
    const Entry entry = make_entry(given.path, given.mode, given.modified);
    note_owner(entry.get(), given.uid, given.gid);
    const bool has_contents = S_ISREG(given.mode) && given.hard_link.empty();
    if (S_ISLNK(given.mode)) archive_entry_copy_symlink(entry.get(), given.symlink.c_str());
    if (!given.hard_link.empty()) archive_entry_copy_hardlink(entry.get(), given.hard_link.c_str());
    if (has_contents) {
      archive_entry_set_size(entry.get(), static_cast<la_int64_t>(given.size));
      if (!is_root_) note_data(entry.get(), given.data, given.size);
    }
    for (const auto& [name, value] : given.attributes) {
      if (keeps(name)) {
        archive_entry_xattr_add_entry(entry.get(), name.c_str(), value.data(), value.size());
      }
    }
    expect(archive_write_header(tar_.get(), entry.get()));
    if (!has_contents) return;
    contents(
        [&](std::string_view data) { expect(archive_write_data(tar_.get(), data.data(), data.size())); });
  }

  void finish() { expect(archive_write_close(tar_.get())); }

 private:
  bool keeps(std::string_view attribute) const {
    return is_root_ ? is_kept_attribute(attribute) : is_portable_attribute(attribute);
  }

  void note_owner(archive_entry* entry, std::uint32_t uid, std::uint32_t gid) const {
    if (!is_root_) return;
    archive_entry_set_uid(entry, uid);
    archive_entry_set_gid(entry, gid);
  }

  void add_file(archive_entry* entry, int dir, const std::string& name, const struct stat& status,
                const std::string& path) {
    if (status.st_nlink > 1) {
      const auto [first, is_first] = linked_.try_emplace({status.st_dev, status.st_ino}, path);
      if (!is_first) {
        archive_entry_copy_hardlink(entry, first->second.c_str());
        expect(archive_write_header(tar_.get(), entry));
        return;
      }
    }
    // Non-blocking, in case the file has just been swapped for a FIFO.
    const Fd file(
        check(::openat(dir, name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC), "read {}", path));
    archive_entry_set_size(entry, status.st_size);
    if (status.st_blocks * 512 < status.st_size) {
      note_holes(entry, file.get(), static_cast<std::uint64_t>(status.st_size));
    }
    note_attributes(entry, file.get());
    expect(archive_write_header(tar_.get(), entry));
    for (auto left = static_cast<std::size_t>(status.st_size); left > 0;) {
      const std::size_t count = read_some(file.get(), {buffer_.data(), std::min(left, buffer_.size())}, path);
      if (count == 0) fail(Errc::conflict, "{} shrank while it was being copied; try again", path);
      expect(archive_write_data(tar_.get(), buffer_.data(), count));
      left -= count;
    }
  }

  void note_attributes(archive_entry* entry, int file) {
    const ssize_t size = ::flistxattr(file, buffer_.data(), XATTR_LIST_MAX);
    if (size <= 0) return;
    const std::string names(buffer_.data(), static_cast<std::size_t>(size));
    for (const std::string_view listed : split(names, '\0')) {
      if (!keeps(listed)) continue;
      const std::string name(listed);
      const ssize_t length = ::fgetxattr(file, name.c_str(), buffer_.data(), XATTR_SIZE_MAX);
      if (length < 0) continue;
      archive_entry_xattr_add_entry(entry, name.c_str(), buffer_.data(), static_cast<std::size_t>(length));
    }
  }

  // An exception may not pass through libarchive's C frames, so it waits in `failure_`.
  static la_ssize_t emit(archive* /*tar*/, void* context, const void* data, std::size_t size) {
    auto* self = static_cast<Impl*>(context);
    if (!self->sink_ || self->failure_) return -1;
    try {
      self->sink_({static_cast<const char*>(data), size});
      return static_cast<la_ssize_t>(size);
    } catch (...) {
      self->failure_ = std::current_exception();
      return -1;
    }
  }

  void expect(la_ssize_t result) {
    if (failure_) std::rethrow_exception(failure_);
    if (result >= ARCHIVE_WARN) return;
    const char* reason = archive_error_string(tar_.get());
    fail(Errc::internal, "cannot write the archive: {}", reason != nullptr ? reason : "unknown error");
  }

  Sink sink_;
  bool is_root_;
  std::exception_ptr failure_;
  std::vector<char> buffer_ = std::vector<char>(64_KiB);
  std::map<std::pair<dev_t, ino_t>, std::string> linked_;
  std::unique_ptr<archive, decltype(&archive_write_free)> tar_{archive_write_new(), archive_write_free};
};

TarWriter::TarWriter(Sink sink, Fidelity fidelity)
    : impl_(std::make_unique<Impl>(std::move(sink), fidelity)) {}

TarWriter::~TarWriter() = default;

void TarWriter::add(int dir, const std::string& name, const struct stat& status, const std::string& path) {
  impl_->add(dir, name, status, path);
}

void TarWriter::add_tree(int dir, const std::string& name, const std::string& path) {
  struct stat status{};
  check(::fstatat(dir, name.c_str(), &status, AT_SYMLINK_NOFOLLOW), "read {}", name);
  if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode) || S_ISSOCK(status.st_mode)) {
    fail(Errc::invalid_argument, "{} is a device or a socket, which cannot be copied", name);
  }
  add(dir, name, status, path);
  if (!S_ISDIR(status.st_mode)) return;
  walk(open_dir(dir, name).get(), [&](const WalkEntry& entry) {
    add(entry.parent, entry.name, entry.status, join_path(path, entry.path));
    return true;
  });
}

void TarWriter::add_text(const std::string& path, std::string_view contents) {
  add({.path = path,
       .mode = S_IFREG | 0644,
       .modified = {.tv_sec = std::time(nullptr)},
       .size = contents.size(),
       .data = {{0, contents.size()}}},
      [&](const Sink& sink) { sink(contents); });
}

void TarWriter::add(const TarEntry& entry, const std::function<void(const Sink&)>& contents) {
  impl_->add(entry, contents);
}

void TarWriter::finish() {
  impl_->finish();
}

}  // namespace cubby::tree
