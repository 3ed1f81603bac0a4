// Furnishing a machine's mount namespace from outside. Every call blocks.
#pragma once

#include <vector>

#include "base/process.hpp"
#include "isolation/container/mount_maker.hpp"

namespace cubby::isolation {

// While it lives, this thread is in a machine's mount and host name namespaces, and creates files as its
// root.
class Visit {
 public:
  Visit(const Process& inside, id_t sandbox_root);
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

 private:
  Process daemon_;
};

std::uint64_t mount_id(int fd);
void narrow_cpus(pid_t pid, double cpus);

// The rest need a Visit.
void set_hostname(const MachineSpec& spec);
// Into what is, or will be, image::kSuppliedDir. A sandbox may have been there, so no link is followed.
void supply_files(int dir, const MachineSpec& spec, const Address& name_server);
// A true directory in the root, whatever the sandbox left under that name.
Fd fixed_mount_point(int root, const char* name);
// For one who attaches the mounts in another way. The first is the root, and none need be attached.
void make_mount_points(const std::vector<PendingMount>& mounts);
// The first of the mounts is the root, and is attached already.
void attach_beneath_root(const std::vector<PendingMount>& mounts);

}  // namespace cubby::isolation
