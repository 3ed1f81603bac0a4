#include "isolation/programs.hpp"

#include <sys/mount.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "isolation/container/mounts.hpp"

namespace cubby::isolation {
namespace {

constexpr std::array kNames{"cubby-guest", "cubby"};

// It tells builds apart, and need not resist an adversary.
std::string digest(std::string_view contents) {
  return fmt::format("{:016x}", std::hash<std::string_view>()(contents));
}

std::string own_directory() {
  return dir_name(sibling_program("cubby-keeper"));
}

}  // namespace

Programs::Programs(std::string directory) : directory_(std::move(directory)) {
  std::map<std::string, std::string> contents;
  for (const char* name : kNames)
    build_ += digest(contents[name] = read_file(AT_FDCWD, sibling_program(name), 256_MiB)).substr(0, 10);
  make_dirs(AT_FDCWD, join_path(directory_, build_), 0700);
  const Fd dir = open_dir(AT_FDCWD, join_path(directory_, build_));
  for (const auto& [name, program] : contents) {
    if (read_file_if_exists(dir.get(), name, 256_MiB) == program) continue;
    ::unlinkat(dir.get(), name.c_str(), 0);
    write_file(dir.get(), name, program, 0555);
  }
}

void Programs::require(const std::string& build) const {
  if (build.size() != build_.size() || build.find_first_not_of("0123456789abcdef") != std::string::npos ||
      !exists(AT_FDCWD, join_path(directory_, build))) {
    fail(Errc::unsupported, "it was saved by a build of Cubby that this home has never run");
  }
}

std::vector<Fd> Programs::mounts(const std::string& build) const {
  if (build != build_) require(build);
  std::vector<Fd> mounts;
  for (const char* name : kNames) {
    restrict_mount(
        mounts.emplace_back(clone_mount(AT_FDCWD, fmt::format("{}/{}/{}", directory_, build, name))).get(),
        MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
  }
  return mounts;
}

std::string runtime_path(const std::string& name) {
  return fmt::format("{}/runtimes/{}", own_directory(), name);
}

std::optional<std::string> find_optional_program(const std::string& name) {
  return find_program(name, own_directory());
}

std::optional<std::string> find_runtime(const std::string& name) {
  static const std::string installed = own_directory() + "/runtimes";
  const auto found = find_program(name, installed);
  return found ? found
               : find_program(name, env_var("PATH").value_or("/usr/bin") + ":/usr/local/sbin:/usr/sbin");
}

std::string how_to_install(const std::string& name) {
  const std::string installer = own_directory() + "/install-runtimes";
  return fmt::format(
      "{} is not installed; run `{}{}`", name, ::access(own_directory().c_str(), W_OK) == 0 ? "" : "sudo ",
      shell_join({exists(AT_FDCWD, installer) ? real_path(installer) : "scripts/install-runtimes"}));
}

std::string build_of(int program) {
  static std::mutex mutex;
  static std::map<std::tuple<dev_t, ino_t, std::int64_t>, std::string> known;
  const struct stat status = stat_fd(program);
  const std::scoped_lock lock(mutex);
  std::string& build = known[{status.st_dev, status.st_ino, nanoseconds(status.st_ctim)}];
  if (build.empty()) build = digest(read_file(AT_FDCWD, fd_path(program), 1_GiB));
  return build;
}

std::string describe_cpu() {
  static const std::string description = [] {
    utsname system{};
    ::uname(&system);
    const std::string info = read_file(AT_FDCWD, "/proc/cpuinfo");
    for (const std::string_view line : split(info, '\n')) {
      const auto [key, value] = cut(line, ':');
      if (trim(key) == "flags" || trim(key) == "Features") return fmt::format("{}{}", system.machine, value);
    }
    return std::string(system.machine);
  }();
  return description;
}

void require_cpu(const std::string& wanted, const std::string& present) {
  const std::vector<std::string_view> offered = words(present);
  std::vector<std::string> missing;
  for (const std::string_view feature : words(wanted)) {
    if (std::ranges::count(offered, feature) == 0 && missing.size() < 5)
      missing.push_back(printable(feature));
  }
  if (!missing.empty()) fail(Errc::unsupported, "it needs a CPU with {}", join(missing, ", "));
}

}  // namespace cubby::isolation
