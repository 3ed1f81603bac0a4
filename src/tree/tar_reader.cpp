#include "tree/tar_reader.hpp"

#include <algorithm>
#include <map>

#include <archive.h>
#include <archive_entry.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace cubby::tree {
namespace {

// libarchive keeps all of a sparse file's map in memory.
constexpr std::size_t kMaxHeader = 16_MiB;

std::string or_empty(const char* text) {
  return text != nullptr ? text : "";
}

// No user has the largest id, and the kernel takes it for "no change".
std::uint32_t as_id(la_int64_t id) {
  return static_cast<std::uint32_t>(std::clamp<la_int64_t>(id, 0, UINT32_MAX - 1));
}

void read_ranges(archive_entry* header, TarEntry& entry) {
  if (archive_entry_sparse_reset(header) == 0) entry.data = {{0, entry.size}};
  la_int64_t offset = 0;
  la_int64_t length = 0;
  while (archive_entry_sparse_next(header, &offset, &length) == ARCHIVE_OK) {
    const auto start = static_cast<std::uint64_t>(offset);
    entry.data.emplace_back(start, start + static_cast<std::uint64_t>(length));
  }
}

void read_attributes(archive_entry* header, TarEntry& entry) {
  archive_entry_xattr_reset(header);
  const void* value = nullptr;
  std::size_t size = 0;
  for (const char* name = nullptr; archive_entry_xattr_next(header, &name, &value, &size) == ARCHIVE_OK;) {
    entry.attributes.emplace_back(or_empty(name),
                                  size > 0 ? std::string(static_cast<const char*>(value), size) : "");
  }
  // An archive may have each in two notations.
  const std::map<std::string, std::string> by_name(entry.attributes.begin(), entry.attributes.end());
  entry.attributes.assign(by_name.begin(), by_name.end());
}

}  // namespace

TarReader::TarReader(Source source)
    : input_(
          [this, source = std::move(source)](std::span<char> buffer) {
            const std::size_t count = source(buffer);
            if (header_size_) *header_size_ += count;
            if (header_size_ > kMaxHeader)
              fail(Errc::too_large, "an entry of the tar archive has a header of over {}",
                   format_size(kMaxHeader));
            return count;
          },
          "the tar archive", [](archive* tar) { archive_read_support_format_tar(tar); }) {}

std::optional<TarEntry> TarReader::next() {
  if (size_ > 0) input_.expect(archive_read_data_skip(input_.get()));
  archive_entry* header = nullptr;
  header_size_ = size_ = 0;
  const bool has_ended = input_.expect(archive_read_next_header(input_.get(), &header)) == ARCHIVE_EOF;
  header_size_.reset();
  if (has_ended) return std::nullopt;
  if (archive_entry_pathname(header) == nullptr)
    fail(Errc::invalid_argument, "the archive has an entry with no name");
  TarEntry entry{.path = archive_entry_pathname(header),
                 .uid = as_id(archive_entry_uid(header)),
                 .gid = as_id(archive_entry_gid(header)),
                 .modified = {.tv_sec = archive_entry_mtime(header),
                              .tv_nsec = std::clamp(archive_entry_mtime_nsec(header), 0L, 999'999'999L)},
                 .size = size_ = static_cast<std::uint64_t>(archive_entry_size(header)),
                 .symlink = or_empty(archive_entry_symlink(header)),
                 .hard_link = or_empty(archive_entry_hardlink(header))};
  if (entry.size > kMaxSize) fail(Errc::too_large, "archive entry {} is too large", in_quotes(entry.path));
  entry.mode = (entry.hard_link.empty() ? archive_entry_filetype(header) : S_IFREG) |
               (archive_entry_perm(header) & 07777U);
  read_ranges(header, entry);
  read_attributes(header, entry);
  return entry;
}

void TarReader::read(const std::function<void(std::uint64_t, std::string_view)>& visit) {
  const void* data = nullptr;
  std::size_t size = 0;
  la_int64_t offset = 0;
  std::uint64_t end = 0;
  while (input_.expect(archive_read_data_block(input_.get(), &data, &size, &offset)) != ARCHIVE_EOF) {
    if (size == 0) continue;
    const auto start = static_cast<std::uint64_t>(offset);
    if (start < end || start > size_ || size > size_ - start)
      fail(Errc::invalid_argument, "an entry of the tar archive has data beyond its size");
    visit(start, {static_cast<const char*>(data), size});
    end = start + size;
  }
}

}  // namespace cubby::tree
