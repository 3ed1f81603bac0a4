// Inode and device numbers that follow from a file's path, as the job first saw it. A file keeps its number
// through renames and links, and a new file at an old path gets another.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

namespace cubby::guest::determinism {

// What tells one file from another to the kernel.
using FileId = std::pair<dev_t, ino_t>;

inline FileId id_of(const struct stat& status) {
  return {status.st_dev, status.st_ino};
}

enum class Home : std::uint8_t {
  own,      // the sandbox's files
  shared,   // a mount of the host's files, or a volume, which is not ours to change
  made_up,  // the kernel's or the runtime's: /proc, pipes, /etc/hostname
};

class FileNumbers {
 public:
  struct Entry {
    std::uint64_t inode = 0;
    std::uint32_t device = 0;
    Home home = Home::made_up;
    bool is_removed = false;
  };

  explicit FileNumbers(const std::vector<std::string>& shared);

  // `path` is asked only for a file that is new to us.
  Entry find(const struct stat& status, const std::function<std::string()>& path);
  std::uint64_t number_for(std::string_view path) const;

  // What had this path has lost it.
  void retire(std::string_view path);
  // The kernel may give the inode to another file, once this one is closed.
  void note_removed(const struct stat& status);
  void forget(const struct stat& status) { known_.erase(id_of(status)); }

 private:
  std::map<std::string, Home, std::greater<>> mounts_;  // so each comes before those that it is within
  std::map<FileId, Entry> known_;
  std::unordered_map<std::uint64_t, std::uint32_t> retirements_;  // by a hash of the path
  std::uint64_t nameless_ = 0;
};

}  // namespace cubby::guest::determinism
