#include "guest/determinism/file_numbers.hpp"

#include <algorithm>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "guest/determinism/stream.hpp"

namespace cubby::guest::determinism {
namespace {

// Past this many we start afresh, and a renamed file gets a new number.
constexpr std::size_t kMostRemembered = 500'000;

// JavaScript holds no more than 53 bits exactly.
std::uint64_t as_inode(std::uint64_t hash) {
  return (hash >> 12U) | 2U;
}

}  // namespace

FileNumbers::FileNumbers(const std::vector<std::string>& shared) {
  const std::string mounts = read_file(AT_FDCWD, "/proc/self/mounts");
  for (const std::string_view line : split(mounts, '\n')) {
    const auto fields = words(line);  // SOURCE PATH TYPE OPTIONS
    if (fields.size() < 4) continue;
    const bool holds_files = fields[2] == "overlay" || fields[2] == "tmpfs";
    mounts_[std::string(fields[1])] = holds_files && fields[3].starts_with("rw") ? Home::own : Home::made_up;
  }
  for (const std::string& path : shared) {
    std::erase_if(mounts_, [&](const auto& mount) { return is_within(mount.first, path); });
  }
  for (const std::string& path : shared) mounts_[path] = Home::shared;
}

FileNumbers::Entry FileNumbers::find(const struct stat& status, const std::function<std::string()>& path) {
  const auto found = known_.find(id_of(status));
  if (found != known_.end() && (!found->second.is_removed || status.st_nlink == 0)) return found->second;
  const std::string name = path();
  const auto mount =
      std::ranges::find_if(mounts_, [&](const auto& entry) { return is_within(name, entry.first); });
  // The kernel's names for pipes and the like hold the real number.
  const bool has_name = name.starts_with('/') && mount != mounts_.end();
  Entry entry{.inode = has_name && status.st_nlink > 0 ? number_for(name) : as_inode(scramble(++nameless_)),
              .device = 1};
  if (has_name) {
    entry.device = 2 + static_cast<std::uint32_t>(mix(0, mount->first) % 0xF'FFF0);
    entry.home = mount->second;
  }
  if (known_.size() >= kMostRemembered) known_.clear();
  return known_[id_of(status)] = entry;
}

// A directory that is retired takes with it the numbers of all that was in it.
std::uint64_t FileNumbers::number_for(std::string_view path) const {
  std::uint64_t plain = 0;
  std::uint64_t hash = 0;
  for (const std::string_view name : split(path, '/')) {
    plain = mix(plain, name);
    const auto retired = retirements_.find(plain);
    hash = mix(hash ^ plain, retired == retirements_.end() ? 0 : retired->second);
  }
  return as_inode(hash);
}

void FileNumbers::retire(std::string_view path) {
  std::uint64_t plain = 0;
  for (const std::string_view name : split(path, '/')) plain = mix(plain, name);
  if (retirements_.size() >= kMostRemembered) {
    retirements_.clear();
    known_.clear();
  }
  ++retirements_[plain];
}

void FileNumbers::note_removed(const struct stat& status) {
  if (const auto found = known_.find(id_of(status)); found != known_.end()) found->second.is_removed = true;
}

}  // namespace cubby::guest::determinism
