#include "guest/determinism/listings.hpp"

#include <dirent.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.hpp"
#include "base/fs.hpp"

namespace cubby::guest::determinism {
namespace {

// Those that were read to the end are kept a while for seekdir.
constexpr std::size_t kMostRead = 32;
constexpr std::size_t kMostListings = 1024;

}  // namespace

std::uint32_t Listings::add(int dir, const FileNumbers& numbers) {
  const std::string path = read_link(AT_FDCWD, fd_path(dir));
  Listing listing;
  alignas(dirent64) static std::array<char, 32768> buffer;
  while (const ssize_t size = check(::getdents64(dir, buffer.data(), buffer.size()), "list {}", path)) {
    for (const char* at = buffer.data(); at < buffer.data() + size;) {
      const auto* record = reinterpret_cast<const dirent64*>(at);
      const std::string name = at + offsetof(dirent64, d_name);
      listing.entries.push_back({.name = name,
                                 .inode = numbers.number_for(normal_path(join_path(path, name))),
                                 .type = record->d_type});
      at += record->d_reclen;
    }
  }
  std::ranges::sort(listing.entries, {}, [](const Entry& entry) {
    return std::pair<bool, std::string_view>(entry.name != "." && entry.name != "..", entry.name);
  });
  make_room();
  if (listing.entries.size() >= kEnd - next_) {
    listings_.clear();
    next_ = 1;
  }
  const std::uint32_t first =
      std::exchange(next_, next_ + static_cast<std::uint32_t>(listing.entries.size()) + 1);
  listings_[first] = std::move(listing);
  return first;
}

void Listings::make_room() {
  const auto is_read = [](const auto& entry) { return entry.second.is_read; };
  if (static_cast<std::size_t>(std::ranges::count_if(listings_, is_read)) > kMostRead) {
    listings_.erase(std::ranges::find_if(listings_, is_read));
  }
  if (listings_.size() > kMostListings) listings_.erase(listings_.begin());
}

Listings::Part Listings::read(std::uint32_t position, std::size_t room, bool is_old_format) {
  auto found = listings_.upper_bound(position);
  if (found == listings_.begin() ||
      position - std::prev(found)->first > std::prev(found)->second.entries.size()) {
    throw_os_error(ESTALE, "go on with a listing");
  }
  auto& [first, listing] = *--found;
  Part part;
  for (std::uint32_t index = position - first; index < listing.entries.size(); ++index) {
    const Entry& entry = listing.entries[index];
    std::string record((offsetof(dirent64, d_name) + entry.name.size() + 8) / 8 * 8, '\0');
    if (part.records.size() + record.size() > room) {
      if (part.records.empty()) throw_os_error(EINVAL, "fit a name into the buffer");
      part.next = first + index;
      return part;
    }
    const dirent64 head{.d_ino = entry.inode,
                        .d_off = first + index + 1,
                        .d_reclen = static_cast<unsigned short>(record.size())};
    std::memcpy(record.data(), &head, offsetof(dirent64, d_type));
    // The old format has the type last.
    entry.name.copy(record.data() + (is_old_format ? offsetof(dirent64, d_type) : offsetof(dirent64, d_name)),
                    entry.name.size());
    record[is_old_format ? record.size() - 1 : offsetof(dirent64, d_type)] = static_cast<char>(entry.type);
    part.records += record;
  }
  listing.is_read = true;
  return part;
}

}  // namespace cubby::guest::determinism
