#include "isolation/container/host.hpp"

#include <sys/socket.h>

#include <set>

#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace cubby::isolation {
namespace {

// In the home: every cgroup root that a daemon has made and not removed, one on each line.
constexpr const char* kCgroupList = "cgroups";

// Removes the roots that earlier daemons left, as far as they are empty, and returns the rest.
std::set<std::string> sweep_cgroups(int home) {
  const std::string listed = read_file_if_exists(home, kCgroupList).value_or("");
  std::set<std::string> left;
  for (const std::string_view line : split(listed, '\n')) {
    if (base_name(line).starts_with("cubby-") && !remove_cgroup_root(std::string(line))) left.emplace(line);
  }
  return left;
}

CgroupRoots take_over_cgroups(const std::string& home_path, int home) {
  std::set<std::string> all = sweep_cgroups(home);
  CgroupRoots roots = prepare_cgroup_roots("cubby-" + fingerprint(home_path));
  for (const std::string& root : roots.distinct()) all.insert(root);
  write_file(home, kCgroupList, join({all.begin(), all.end()}, "\n"));
  return roots;
}

}  // namespace

Host::Host(HostSettings given, const Surroundings& observed)
    : settings(std::move(given)),
      surroundings(observed),
      home(open_dir(AT_FDCWD, settings.home)),
      cgroups(take_over_cgroups(settings.home, home.get())),
      inheritance(inherit_from_keeper(home.get())),
      identity(enter_daemon_namespaces(inheritance.user_namespace)),
      keeper(home.get(), inheritance),
      programs(settings.home + "/bin"),
      mounts(settings.home, identity, settings.blanks) {
  const char* version = cgroups.unified ? "v2" : "v1";
  capabilities = {.cgroups = cgroups.directories.empty() ? "none" : version,
                  .rootless = identity.rootless,
                  .single_id = identity.single_id,
                  .disk_quota = mounts.has_disk_quota(),
                  .splits_links = identity.rootless};
  for (const auto& [controller, problem] : cgroups.problems) {
    capabilities.unenforceable[controller == "cpu" ? "cpus" : controller] =
        fmt::format("{}; {}", problem, cgroup_advice(cgroups.unified, surroundings));
  }
}

Newborn Host::clone(const Cgroup& cgroup, const std::string& plan, std::vector<Fd> gifts) {
  Fd unified_cgroup;
  for (const std::string& directory : cgroup.directories()) {
    if (cgroups.unified) {
      unified_cgroup = open_dir(AT_FDCWD, directory);
    } else {
      gifts.push_back(open_at(AT_FDCWD, directory + "/tasks", O_WRONLY));
    }
  }
  auto [control, theirs] = make_socket_pair(SOCK_SEQPACKET);
  Newborn newborn{.control = std::move(control)};
  std::tie(newborn.pid, newborn.process) = keeper.clone(theirs.get(), unified_cgroup.get());
  theirs.reset();
  write_id_maps(newborn.pid, identity.uid_map, identity.gid_map);

  std::vector<int> fds;
  fds.reserve(gifts.size());
  for (const Fd& gift : gifts) fds.push_back(gift.get());
  send_packet(newborn.control.get(), plan, fds);
  return newborn;
}

std::shared_ptr<Holding> Host::hold(Holding holding) {
  auto held = std::make_shared<Holding>(std::move(holding));
  keeper.hold(held);
  return held;
}

Confinement Host::confinement_for(const MachineSpec& spec) const {
  const bool writes_to_host = !std::ranges::all_of(spec.mounts, &Mount::read_only);
  return writes_to_host && !identity.rootless ? Confinement::no_privileged_files : Confinement::standard;
}

void Host::close() {
  // If the daemon gave up before taking them over, the survivors are for the next one.
  if (inheritance.holdings.empty()) keeper.retire();
  for (const std::string& root : cgroups.distinct()) remove_cgroup_root(root);
  sweep_cgroups(home.get());
}

Packet await_packet(int control) {
  if (!wait_readable(control, std::chrono::minutes(5)))
    fail(Errc::unavailable, "a sandbox's runtime has not answered for five minutes");
  return receive_packet(control);
}

void remove_old_cgroups(int home) {
  sweep_cgroups(home);
}

}  // namespace cubby::isolation
