#include "isolation/microvm/kernel.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include <archive.h>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/memory_file.hpp"
#include "base/text.hpp"
#include "base/walk.hpp"
#include "isolation/container/network.hpp"
#include "isolation/programs.hpp"
#include "tree/archive_input.hpp"
#include "wire/codec.hpp"

namespace cubby::isolation {
namespace {

constexpr std::size_t kMaxImage = 1_GiB;
// Any of them may be built in. Older kernels ask for crc32c by name, and so list no need of it.
constexpr std::array kNeeded{"virtio_mmio", "virtio_console", "fuse",           "crc32c_generic",
                             "nf_tables",   "nft_tproxy",     "nft_reject_ipv4"};

// Empty if it is no kernel.
std::string release_in(std::string_view image) {
  constexpr std::size_t kSetup = 0x200;
  std::size_t start = std::string_view::npos;
  if (image.size() > 2 * kSetup && image.substr(kSetup + 2, 4) == "HdrS") {
    start = kSetup + static_cast<std::uint8_t>(image[0x20E]) +
            (std::size_t{256} * static_cast<std::uint8_t>(image[0x20F]));
  } else if (constexpr std::string_view kBanner = "Linux version "; image.starts_with("\177ELF")) {
    start = image.find(kBanner);
    if (start != std::string_view::npos) start += kBanner.size();
  }
  const std::string_view release = start < image.size() ? cut(image.substr(start, 64), ' ').first : "";
  const auto is_plain = [](char letter) { return letter > ' ' && letter <= '~' && letter != '/'; };
  return std::string(!release.starts_with('.') && std::ranges::all_of(release, is_plain) ? release : "");
}

// It is read once.
std::string release_of(int file, const std::string& build) {
  static std::mutex mutex;
  static std::map<std::string, std::string> known;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = known.try_emplace(build);
  if (is_new) entry->second = release_in(read_file(AT_FDCWD, fd_path(file), kMaxImage));
  return entry->second;
}

std::string module_name(std::string_view text) {
  std::string name(text);
  std::ranges::replace(name, '-', '_');
  return name;
}

std::string read_module(const std::string& path) {
  const Fd file = open_at(AT_FDCWD, path, O_RDONLY);
  const tree::ArchiveInput input([&](std::span<char> buffer) { return read_some(file.get(), buffer, path); },
                                 "a kernel module",
                                 [](archive* reader) {
                                   archive_read_support_filter_gzip(reader);
                                   archive_read_support_filter_xz(reader);
                                   archive_read_support_filter_zstd(reader);
                                   archive_read_support_format_raw(reader);
                                 });
  archive_entry* entry = nullptr;
  input.expect(archive_read_next_header(input.get(), &entry));
  std::string contents;
  std::vector<char> part(64_KiB);
  while (const auto count = input.expect(archive_read_data(input.get(), part.data(), part.size())))
    contents.append(part.data(), static_cast<std::size_t>(count));
  return contents;
}

// An initial file system, in cpio's "newc" format.
class InitialFiles {
 public:
  explicit InitialFiles(const std::optional<std::string>& modules) {
    add(wire::kVmModules, S_IFDIR | 0755U, "");
    if (!modules) return;
    walk(open_dir(AT_FDCWD, *modules).get(), [&](const WalkEntry& entry) {
      if (const std::size_t end = entry.name.find(".ko"); end != std::string::npos)
        paths_[module_name(entry.name.substr(0, end))] = join_path(*modules, entry.path);
      return true;
    });
  }

  void add(std::string_view name, mode_t mode, std::string_view contents) {
    const auto append = [&](std::string_view bytes) {
      archive_.append(bytes).resize((archive_.size() + 3) / 4 * 4);
    };
    append(fmt::format("070701{:08x}{:08x}{:016x}{:08x}{:08x}{:08x}{:032x}{:08x}{:08x}{}{}", ++count_, mode,
                       0, 1, 0, contents.size(), 0, name.size() + 1, 0, name, '\0'));
    append(contents);
  }

  // After those that it names as its needs.
  void add_module(const std::string& name) {  // NOLINT(misc-no-recursion): each is taken once
    const auto found = paths_.extract(name);
    if (!found) return;
    const std::string contents = read_module(found.mapped());
    constexpr std::string_view kNeeds("\0depends=", 9);
    if (const std::size_t at = contents.find(kNeeds); at != std::string::npos) {
      for (const std::string_view need : split(contents.c_str() + at + kNeeds.size(), ','))
        add_module(module_name(need));
    }
    add(fmt::format("{}/{:03}-{}", wire::kVmModules, count_, name), S_IFREG | 0444U, contents);
  }

  Fd finish() {
    add("TRAILER!!!", 0, "");
    return memory_file(archive_);
  }

 private:
  std::map<std::string, std::string> paths_;
  std::string archive_;
  unsigned count_ = 0;
};

}  // namespace

Kernel::Kernel(const std::string& path)
    : file_(in_context("the kernel", [&] { return open_at(AT_FDCWD, path, O_PATH); })) {
  const struct stat status = stat_fd(file_.get());
  if (S_ISREG(status.st_mode) && static_cast<std::size_t>(status.st_size) <= kMaxImage) {
    build_ = build_of(file_.get());
    release_ = release_of(file_.get(), build_);
  }
  if (release_.empty())
    fail(Errc::invalid_argument, "{} is not a Linux kernel; give a bzImage or a vmlinux", printable(path));
  for (const char* place : {"../usr/lib", "../lib", "lib"}) {
    const std::string directory = fmt::format("{}/{}/modules/{}", dir_name(path), place, release_);
    if (is_directory(AT_FDCWD, directory)) modules_ = real_path(directory);
  }
}

Fd Kernel::image() const {
  return memory_file(read_file(AT_FDCWD, fd_path(file_.get()), kMaxImage));
}

Fd Kernel::initial_files(const std::string& init) const {
  InitialFiles files(modules_);
  for (const char* name : kNeeded) files.add_module(name);
  files.add("init", S_IFREG | 0555U, init);
  files.add(wire::kVmNetwork, S_IFREG | 0444U, wire::encode(wire::VmNetwork{.steps = describe_network()}));
  return files.finish();
}

}  // namespace cubby::isolation
