#include "isolation/gvisor/bundle.hpp"

#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "isolation/container/boot_steps.hpp"
#include "isolation/container/staging.hpp"
#include "isolation/gvisor/network.hpp"
#include "isolation/gvisor/warden.hpp"
#include "isolation/run_directories.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::isolation {
namespace {

using nlohmann::json;

json process(const MachineSpec& spec) {
  // A container's, but for raw sockets. The guest keeps the last to itself.
  const json capabilities{
      "CAP_CHOWN",       "CAP_DAC_OVERRIDE", "CAP_FOWNER",   "CAP_FSETID",           "CAP_KILL",
      "CAP_SETGID",      "CAP_SETUID",       "CAP_SETPCAP",  "CAP_NET_BIND_SERVICE", "CAP_SYS_CHROOT",
      "CAP_AUDIT_WRITE", "CAP_SETFCAP",      "CAP_SYS_ADMIN"};
  json limits = json::array();
  const auto limit = [&](const char* type, std::uint64_t soft, std::uint64_t hard) {
    limits.push_back({{"type", type}, {"soft", soft}, {"hard", hard}});
  };
  limit("RLIMIT_CORE", 0, 0);
  limit("RLIMIT_NOFILE", 65536, 1'048'576);
  if (spec.limits.pids) limit("RLIMIT_NPROC", *spec.limits.pids, *spec.limits.pids);
  return {{"args", {join_path(image::kSuppliedDir, "cubby-guest"), wire::kOwnKernel}},
          {"cwd", "/"},
          {"user", {{"uid", 0}, {"gid", 0}}},
          {"rlimits", limits},
          {"capabilities",
           {{"bounding", capabilities}, {"effective", capabilities}, {"permitted", capabilities}}}};
}

// gVisor sees through the mounts beneath its root, except where its own /run covers them.
json mounts_of(const MachineSpec& spec) {
  json mounts = json::array();
  const auto add = [&](const std::string& target, const char* type, const std::vector<std::string>& options) {
    mounts.push_back(
        {{"destination", target}, {"type", type}, {"source", kBundleRoot + target}, {"options", options}});
  };
  const auto size = [&](std::uint64_t parts) {
    return fmt::format("size={}", spec.limits.memory.value_or(4_GiB) / parts);
  };
  add("/run", "tmpfs", {"mode=755", size(8)});
  add("/dev/shm", "tmpfs", {"mode=1777", size(2)});
  add(image::kSuppliedDir, "bind", {"rbind"});
  for (const Mount& mount : spec.mounts) {
    if (is_within(mount.guest, "/run")) add(mount.guest, "bind", {"rbind"});
  }
  // runsc ignores it. With none, it would put /tmp in memory, and so out of every checkpoint.
  add("/tmp", "unmounted", {});
  return mounts;
}

std::string list_run_directories(int root, id_t first_id) {
  std::string list = fmt::format("{}:0:0:/run/lock{}", 01777, '\0');
  each_run_directory(root, [&](const WalkEntry& entry) {
    list += fmt::format("{}:{}:{}:/run/{}{}", entry.status.st_mode & 07777U, entry.status.st_uid - first_id,
                        entry.status.st_gid - first_id, entry.path, '\0');
  });
  return list;
}

}  // namespace

void make_bundle(const Host& host, const Process& warden, const MachineSpec& spec,
                 const std::vector<PendingMount>& mounts, const std::vector<Fd>& programs) {
  const id_t root_id = host.identity.ids.first;
  const std::string owner = std::to_string(root_id);
  const Fd run =
      new_mount("tmpfs", {{"mode", "755"}, {"size", "16m"}, {"uid", owner}, {"gid", owner}}, kPlain);
  const json config{{"ociVersion", "1.0.0"},
                    {"root", {{"path", kBundleRoot}}},
                    {"hostname", spec.hostname},
                    {"process", process(spec)},
                    {"mounts", mounts_of(spec)},
                    {"linux", {{"namespaces", {{{"type", "network"}, {"path", "/proc/self/ns/net"}}}}}}};

  const Visit visit(warden, root_id);
  write_file(AT_FDCWD, join_path(kBundle, "config.json"), config.dump());
  const int root = mounts.at(0).mount.get();
  const std::string directories = list_run_directories(root, root_id);
  attach_mount(root, AT_FDCWD, kBundleRoot);
  for (const char* name : {"proc", "sys", "dev"}) fixed_mount_point(root, name);
  attach_mount(run.get(), fixed_mount_point(root, "run").get(), "");
  make_dirs(run.get(), "cubby/bin", 0755);
  const Fd supplied = open_dir(run.get(), "cubby");
  supply_files(supplied.get(), spec, kGateway.address);
  write_file(supplied.get(), base_name(wire::kRunDirectories), directories);
  bind_file(programs.at(0).get(), supplied.get(), "cubby-guest");
  bind_file(programs.at(1).get(), supplied.get(), "bin/cubby");
  attach_beneath_root(mounts);
}

}  // namespace cubby::isolation
