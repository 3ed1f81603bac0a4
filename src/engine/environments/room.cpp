#include "engine/environments/room.hpp"

#include <sys/statvfs.h>

#include "base/fs.hpp"
#include "base/text.hpp"

namespace cubby::engine {
namespace {

constexpr std::uint64_t kSpareMemory = 256_MiB;
constexpr std::uint64_t kSpareDisk = 64_MiB;
// The least that a service takes, with the kernel's share.
constexpr std::uint64_t kLeastMemory = 4_MiB;
// A database writes a segment of its log as it starts.
constexpr std::uint64_t kDiskOfDatabase = 20_MiB;
constexpr std::uint64_t kDiskOfService = 1_MiB;

// The number after that word in a file, or with no word its first.
std::optional<std::uint64_t> number_in(const std::string& path, std::string_view word = "") {
  const std::string text = read_file_if_exists(AT_FDCWD, path).value_or("");
  const std::vector<std::string_view> all = words(text);
  auto found = word.empty() ? all.begin() : std::ranges::find(all, word);
  if (!word.empty() && found != all.end()) ++found;
  return found == all.end() ? std::nullopt : parse_number<std::uint64_t>(*found);
}

// The machine's, or less if a cgroup above the daemon has a limit. The cache of files can give way.
std::uint64_t available_memory() {
  std::uint64_t available = number_in("/proc/meminfo", "MemAvailable:").value_or(0) * 1_KiB;
  const std::string memberships = read_file(AT_FDCWD, "/proc/self/cgroup");
  for (const std::string_view line : split(memberships, '\n')) {
    const auto [controllers, own] = cut(cut(line, ':').second, ':');
    const bool is_v1 = controllers == "memory";
    if (!is_v1 && !controllers.empty()) continue;
    for (std::string path(own); path.starts_with('/'); path = path == "/" ? "" : dir_name(path)) {
      const std::string group = (is_v1 ? "/sys/fs/cgroup/memory" : "/sys/fs/cgroup") + path;
      const auto limit = number_in(group + (is_v1 ? "/memory.limit_in_bytes" : "/memory.max"));
      const auto used = number_in(group + "/memory.stat", is_v1 ? "total_rss" : "anon");
      const auto shared = number_in(group + "/memory.stat", is_v1 ? "total_shmem" : "shmem");
      if (limit && used)
        available = std::min(available, *limit - std::min(*limit, *used + shared.value_or(0)));
    }
  }
  return available;
}

}  // namespace

Task<> weigh(sandbox::Vault& vault, Environment& environment) {
  for (Member& member : environment.members) {
    const auto machine = member.sandbox ? member.sandbox->machine() : nullptr;
    const auto measure = [&] { return machine->usage().memory; };
    if (machine) member.plan.memory = co_await vault.workers().run(measure);
  }
}

void check_room(const sandbox::Context& context, const Environment& environment, std::size_t count) {
  std::uint64_t memory = 0;
  std::uint64_t disk = 0;
  for (const Member& member : environment.members) {
    if (!member.plan.is_mock()) memory += std::max(member.plan.memory, kLeastMemory);
    disk += member.plan.is_postgres ? kDiskOfDatabase : kDiskOfService;
  }
  const auto require = [&](const char* what, std::uint64_t each, std::uint64_t free, std::uint64_t spare) {
    const std::uint64_t usable = free - std::min(free, spare);
    if (each * count <= usable) return;
    fail(Errc::no_space,
         "there is no room for {} of {}: each takes about {} of {}, and this machine has room for {}; remove "
         "some environments first",
         count_of(count, "more fork"), environment.record.name, format_size(each), what, usable / each);
  };
  struct statvfs space{};
  check(::statvfs(context.directory.c_str(), &space), "examine {}", context.directory);
  require("memory", memory, available_memory(), kSpareMemory);
  require("disk", disk, space.f_bavail * space.f_frsize, kSpareDisk);
}

}  // namespace cubby::engine
