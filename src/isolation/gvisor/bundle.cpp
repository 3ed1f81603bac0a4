#include "isolation/gvisor/bundle.hpp"

#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "isolation/container/staging.hpp"
#include "isolation/container/warded_machine.hpp"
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

}  // namespace

void make_bundle(const Host& host, const Process& warden, const MachineSpec& spec,
                 const std::vector<PendingMount>& mounts, const std::vector<Fd>& programs) {
  const id_t root_id = host.identity.ids.first;
  const Fd run = make_run_mount(root_id);
  const json config{{"ociVersion", "1.0.0"},
                    {"root", {{"path", kBundleRoot}}},
                    {"hostname", spec.hostname},
                    {"process", process(spec)},
                    {"mounts", mounts_of(spec)},
                    {"linux", {{"namespaces", {{{"type", "network"}, {"path", "/proc/self/ns/net"}}}}}}};

  const Visit visit(warden, root_id);
  write_file(AT_FDCWD, join_path(kBundle, "config.json"), config.dump());
  const std::string directories = list_run_directories(mounts.at(0).mount.get(), root_id);
  furnish_bundle(spec, mounts, programs, run, kGateway.address);
  write_file(run.get(), join_path("cubby", base_name(wire::kRunDirectories)), directories);
}

}  // namespace cubby::isolation
