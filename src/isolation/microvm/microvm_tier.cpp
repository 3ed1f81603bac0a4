#include "isolation/microvm/microvm_tier.hpp"

#include <sys/socket.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cmath>
#include <csignal>

#include "base/fs.hpp"
#include "base/log.hpp"
#include "base/memory_file.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/walk.hpp"
#include "isolation/container/boot_steps.hpp"
#include "isolation/container/network.hpp"
#include "isolation/container/staging.hpp"
#include "isolation/microvm/command_line.hpp"
#include "isolation/run_directories.hpp"

namespace cubby::isolation {
namespace {

using namespace std::chrono_literals;

constexpr const char* kKvm = "/dev/kvm";
constexpr const char* kHowToEmulate =
    "to emulate, which is no security boundary, run `cubby daemon stop` and set CUBBY_MICROVM_ACCEL=tcg";
// `modprobe -d` takes it.
constexpr const char* kModulesRoot = "/run/cubby/kernel";
constexpr std::size_t kMaxBooted = 8;

// Its container has no software but the host's /usr.
std::optional<std::string> find_qemu() {
  return find_program("qemu-system-x86_64", "/usr/local/bin:/usr/bin");
}

std::string installed_kernel() {
  return runtime_path("kernel/vmlinuz");
}

// QEMU's user cannot open the host's own, so a daemon that is root makes it another.
Fd mount_of_kvm(const Host& host) {
  if (host.identity.rootless) return clone_mount(AT_FDCWD, kKvm);
  const id_t owner = host.identity.ids.first;
  const Fd devices = new_mount("tmpfs", {{"size", "4k"}}, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
  check(::mknodat(devices.get(), "kvm", S_IFCHR | 0600U,
                  stat_fd(open_at(AT_FDCWD, kKvm, O_PATH).get()).st_rdev),
        "make {}", kKvm);
  check(::fchownat(devices.get(), "kvm", owner, owner, 0), "lend {}", kKvm);
  // Before Linux 6.15, only a part of a mount that is attached somewhere can be cloned.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const std::string place = join_path(host.settings.home, "mnt/kvm");
  make_dirs(AT_FDCWD, place, 0700);
  attach_mount(devices.get(), AT_FDCWD, place);
  const Rollback detach{[&] { ::umount2(place.c_str(), MNT_DETACH); }};
  return clone_mount(devices.get(), "kvm");
}

// The sandbox's limits are kept by its own kernel. These hold whatever that does. The warden needs memory
// for each file that the machine knows.
Limits limits_of_qemu(const Shape& shape, const Limits& wanted) {
  return {
      .memory = shape.memory + shape.memory / 2 + 384_MiB, .cpus = wanted.cpus, .pids = 128U + shape.cpus};
}

// The oldest go first, and those that a dead daemon left unfinished.
void make_room(int directory) {
  std::vector<std::pair<std::int64_t, std::string>> by_age;
  for (const std::string& name : list_dir(directory))
    by_age.emplace_back(
        name.starts_with('.') ? 0 : nanoseconds(stat_fd(open_dir(directory, name).get()).st_mtim), name);
  std::ranges::sort(by_age);
  for (std::size_t left = by_age.size(); const auto& [used, name] : by_age) {
    if (left-- < kMaxBooted && used != 0) break;
    // It loses its name first, so that half of one is never taken for whole.
    const std::string rubbish = "." + random_id();
    check(::renameat(directory, name.c_str(), directory, rubbish.c_str()), "remove a booted machine");
    remove_tree(directory, rubbish);
  }
}

}  // namespace

MicroVmTier::MicroVmTier(Host& host)
    : host_(host), capabilities_(host.capabilities), directory_(join_path(host.settings.home, "microvm")) {
  capabilities_.has_own_kernel = true;
  capabilities_.is_emulated = host.settings.microvm.emulates;
  // A kernel takes a sixty-fourth of its memory from the start.
  capabilities_.usual_memory = 2_GiB;
  for (const char* limit : {"memory", "pids"}) capabilities_.unenforceable.erase(limit);
}

std::string MicroVmTier::usual_kernel() const {
  const std::string& chosen = host_.settings.microvm.kernel;
  return chosen.empty() ? installed_kernel() : chosen;
}

std::string MicroVmTier::obstacle() const {
  utsname system{};
  ::uname(&system);
  if (std::string_view(system.machine) != "x86_64") return "QEMU has a microvm machine only for x86-64";
  if (!find_qemu()) return "QEMU is not installed; run `sudo apt-get install qemu-system-x86`";
  if (host_.settings.microvm.kernel.empty() && !exists(AT_FDCWD, installed_kernel()))
    return how_to_install("a kernel for it");
  if (capabilities_.is_emulated) return "";
  if (::access(kKvm, R_OK | W_OK) < 0)
    return fmt::format("{} cannot be used: {}; {}", kKvm, std::generic_category().message(errno),
                       kHowToEmulate);
  const std::scoped_lock lock(mutex_);
  return kvm_problem_;
}

std::string MicroVmTier::runtime() const {
  const Fd qemu = open_at(AT_FDCWD, find_qemu().value_or("qemu-system-x86_64"), O_PATH);
  return fmt::format("qemu {} {}", build_of(qemu.get()), capabilities_.is_emulated ? "tcg" : "kvm");
}

void MicroVmTier::check(const Needs& needs) const {
  if (needs.runtime != runtime())
    fail(Errc::unsupported, "it was saved by another build of QEMU, or with another accelerator");
  host_.programs.require(needs.programs);
  require_cpu(needs.cpu);
}

Task<std::unique_ptr<Machine>> MicroVmTier::start(MachineSpec spec) {
  co_return co_await host_.slow_launchers.run([&]() -> std::unique_ptr<Machine> {
    try {
      return restore(spec);
    } catch (const Error& error) {
      throw with_advice(error, host_.surroundings);
    }
  });
}

// Sizes go up in steps, so that few are booted.
Shape MicroVmTier::shape_for(const Limits& limits) const {
  constexpr std::uint64_t kStep = 256_MiB;
  constexpr double kMaxCpus = 64;
  const std::uint64_t memory = limits.memory.value_or(2_GiB);
  const unsigned usual_cpus =
      capabilities_.is_emulated ? 1 : std::clamp(std::thread::hardware_concurrency(), 1U, 4U);
  return {
      .runtime = runtime(),
      .memory = (memory + memory / 32 + 128_MiB + kStep - 1) / kStep * kStep,
      .cpus = static_cast<std::uint16_t>(std::min(std::ceil(limits.cpus.value_or(usual_cpus)), kMaxCpus))};
}

Fd MicroVmTier::find_booted(const Kernel& kernel, const Shape& shape) {
  const std::string name = fingerprint(wire::encode(shape) + kernel.build() + host_.programs.build() +
                                       describe_cpu() + std::to_string(host_.identity.ids.first));
  make_dir(AT_FDCWD, directory_, 0700);
  const Fd all = open_dir(AT_FDCWD, directory_);
  if (::utimensat(all.get(), name.c_str(), nullptr, 0) == 0) return open_dir(all.get(), name);

  const std::scoped_lock lock(booting_);
  if (exists(all.get(), name)) return open_dir(all.get(), name);
  if (const std::string problem = obstacle(); !problem.empty()) throw Error(Errc::unsupported, problem);
  make_room(all.get());
  const std::string draft = "." + random_id();
  make_dir(all.get(), draft, 0755);
  Rollback discard{[&] { remove_tree(all.get(), draft); }};
  Fd directory = open_dir(all.get(), draft);
  boot(kernel, shape, directory.get());
  for (const std::string& file : list_dir(directory.get()))
    cubby::check(::fsync(open_at(directory.get(), file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK).get()),
                 "sync a booted machine");
  cubby::check(::renameat(all.get(), draft.c_str(), all.get(), name.c_str()), "name a booted machine");
  discard.dismiss();
  return directory;
}

// It is also the probe of KVM, which on some hosts opens and then runs no guest.
void MicroVmTier::boot(const Kernel& kernel, const Shape& shape, int directory) {
  Origin origin{.shape = shape, .is_for_sandbox = false};
  origin.files.push_back(kernel.image());
  origin.files.push_back(kernel.initial_files(read_file(AT_FDCWD, sibling_program("cubby-guest"), 256_MiB)));
  FileSystem files;
  files.mounts.push_back({.target = "/", .mount = make_run_mount(host_.identity.ids.first)});
  const MachineSpec spec{.hostname = "cubby", .limits = {.memory = shape.memory}};
  const auto began = Clock::now();
  std::unique_ptr<MicroVm> machine;
  try {
    machine = launch(spec, std::move(files), origin);
  } catch (const Error& error) {
    if (capabilities_.is_emulated || has_run_a_guest_ || kernel.build() != Kernel(usual_kernel()).build())
      throw;
    const std::scoped_lock lock(mutex_);
    kvm_problem_ = fmt::format("KVM boots no guest here ({}); {}", error.what(), kHowToEmulate);
    throw Error(Errc::unsupported, kvm_problem_);
  }
  log::info("booted Linux {} with {} in {} ms{}", kernel.release(), format_size(shape.memory),
            (Clock::now() - began) / 1ms,
            capabilities_.is_emulated ? ", emulated, which is no security boundary" : "");
  const Rollback end{[&] { machine->kill(); }};
  const Saving saving = machine->save(spec, directory);
  machine->kill();
}

std::unique_ptr<MicroVm> MicroVmTier::restore(const MachineSpec& spec) {
  const Kernel kernel(spec.kernel.empty() ? usual_kernel() : spec.kernel);
  const Fd saved =
      spec.memory ? open_dir(AT_FDCWD, spec.memory->directory) : find_booted(kernel, shape_for(spec.limits));
  Origin origin{.shape = read_shape(saved.get())};
  // As a mount of its own, it has no way up to the host's files.
  restrict_mount(origin.files.emplace_back(clone_mount(saved.get(), "")).get(), MOUNT_ATTR_RDONLY | kInert);
  FileSystem files = host_.mounts.make(spec);
  if (const auto modules = kernel.modules()) {
    PendingMount mount{.target = fmt::format("{}/lib/modules/{}", kModulesRoot, kernel.release()),
                       .mount = clone_mount(AT_FDCWD, *modules),
                       .is_shared = true};
    restrict_mount(mount.mount.get(), MOUNT_ATTR_RDONLY | kInert);
    files.mounts.push_back(std::move(mount));
  }
  return launch(spec, std::move(files), origin);
}

std::unique_ptr<MicroVm> MicroVmTier::launch(const MachineSpec& spec, FileSystem files,
                                             const Origin& origin) {
  const bool emulates = capabilities_.is_emulated;
  const id_t root_id = host_.identity.ids.first;
  Cgroup cgroup = Cgroup::create(host_.cgroups, random_id());
  cgroup.set_limits(host_.cgroups, {}, limits_of_qemu(origin.shape, spec.limits));
  const Confinement confinement = host_.confinement_for(spec);
  static const std::string memory_filter = compile_memory_file_filter();
  const VmPlan plan{.has_groups = host_.identity.ids.count > 1,
                    .capabilities = kept_capabilities(confinement),
                    .filter = syscall_filter(confinement),
                    .rename_filter = host_.identity.rootless ? compile_rename_filter() : "",
                    .memory_filter = memory_filter};
  std::vector<Fd> gifts;
  gifts.push_back(emulates ? clone_mount(AT_FDCWD, "/dev/null") : mount_of_kvm(host_));
  const Newborn warden = host_.clone(cgroup, packet_of(plan), std::move(gifts));
  Rollback kill{[&] {
    warden.process.signal(SIGKILL);
    warden.process.wait_until_ended(10s);
  }};
  Exits exits = lay_out_network(warden.process);
  expect<Booted>(await_packet(warden.control.get()));
  if (!exits.problem.empty()) throw Error(Errc::unsupported, exits.problem);

  VmLaunch order{
      .argv = qemu_arguments(find_qemu().value_or(""), origin.shape, emulates, origin.is_for_sandbox),
      .shape = origin.shape,
      .patience_ms = emulates || origin.is_for_sandbox || has_run_a_guest_ ? 120'000U : 10'000U,
      .splits_links = capabilities_.splits_links};
  wire::VmFurnish furnish{.hostname = spec.hostname,
                          .memory = spec.limits.memory.value_or(2_GiB),
                          .pids = spec.limits.pids.value_or(0)};
  for (const PendingMount& mount : files.mounts) {
    if (!mount.is_shared) order.own_mounts.push_back(mount_id(mount.mount.get()));
  }
  if (origin.is_for_sandbox && !spec.memory) {
    furnish.directories = list_run_directories(files.mounts.at(0).mount.get(), root_id);
    for (const PendingMount& mount : files.mounts) {
      if (is_within(mount.target, "/run") && !is_within(mount.target, image::kSuppliedDir))
        furnish.mounts.push_back(mount.target);
    }
  }
  const std::string& programs = spec.memory ? spec.memory->needs.programs : host_.programs.build();
  {
    const std::vector<Fd> program_mounts = host_.programs.mounts(programs);
    const Fd run = make_run_mount(root_id);
    const Visit visit(warden.process, root_id);
    furnish_bundle(spec, files.mounts, program_mounts, run, kNameServer.address);
  }

  auto [ours, theirs] = make_socket_pair(SOCK_STREAM);
  Holding holding{.facts = {.sandbox = spec.name,
                            .pid = static_cast<std::uint32_t>(warden.pid),
                            .cgroups = cgroup.directories(),
                            .programs = programs,
                            .tier = std::string(emulates ? kEmulatedTier : to_string(Kind::microvm))},
                  .channel = std::move(ours),
                  .guest = Process(duplicate(warden.process.pidfd()))};
  auto held = host_.hold(std::move(holding));
  const Fd furnishing = memory_file(wire::encode(furnish));
  std::vector fds{theirs.get(), furnishing.get()};
  for (const Fd& file : origin.files) fds.push_back(file.get());
  if (spec.memory) spec.memory->before_resuming();
  send_message(warden.control.get(), order, fds);
  expect<Done>(await_packet(warden.control.get()));
  kill.dismiss();
  has_run_a_guest_ = true;
  return std::make_unique<MicroVm>(host_, std::move(held), std::move(cgroup), std::move(exits),
                                   Container::Borrowed{.overlays = std::move(files.loan)});
}

}  // namespace cubby::isolation
