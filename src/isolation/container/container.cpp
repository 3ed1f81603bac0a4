#include "isolation/container/container.hpp"

#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <set>

#include <climits>

#include "async/stream.hpp"
#include "async/tcp.hpp"
#include "base/fs.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "isolation/container/freezer.hpp"
#include "isolation/container/memory.hpp"
#include "isolation/container/network.hpp"
#include "isolation/container/staging.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::isolation {
namespace {

// A line is: ADDRESSES PERMISSIONS OFFSET DEVICE INODE PATH
void add_shared_mappings(std::string_view maps, std::vector<std::string>& paths) {
  for (const std::string_view line : split(maps, '\n')) {
    const std::string_view permissions = cut(line, ' ').second.substr(0, 4);
    const std::size_t start = line.find('/');
    if (permissions.size() < 4 || permissions[1] != 'w' || permissions[3] != 's' ||
        start == std::string_view::npos)
      continue;
    std::string path(line.substr(start));
    paths.push_back(path);
    // That stands for a newline, or for itself.
    for (std::size_t at = path.find("\\012"); at != std::string::npos; at = path.find("\\012", at))
      path.replace(at, 4, 1, '\n');
    if (path != paths.back()) paths.push_back(path);
  }
}

}  // namespace

Fd Container::guest_in_proc() const {
  Fd dir = open_if_exists(AT_FDCWD, fmt::format("/proc/{}", holding_->facts.pid), O_PATH);
  // If the guest is alive now, the pid was still its own a moment ago.
  return holding_->guest.wait_until_ended(std::chrono::milliseconds(0)) ? Fd() : std::move(dir);
}

// It loses its root as soon as it begins to exit. Unmounting can then take seconds.
bool Container::has_ended() const {
  const Fd guest = guest_in_proc();
  return !guest || !exists(guest.get(), "root");
}

Exits Container::open_exits() {
  return exits_.listener || !exits_.problem.empty() ? std::move(exits_)
                                                    : reopen_exits(holding_->guest, name_server());
}

Endpoint Container::name_server() const {
  return kNameServer;
}

Task<std::unique_ptr<Stream>> Container::dial(std::uint16_t port) const {
  static constexpr std::array kAddresses{kLoopback, kLoopback6, wire::kOwnAddress};
  for (const Address& address : kAddresses) {
    const Endpoint endpoint{.address = address, .port = port};
    try {
      auto stream = std::make_unique<Stream>(make_socket_inside(holding_->guest, address));
      co_await connect(*stream, endpoint, std::chrono::seconds(5));
      // A socket that is given the very port that it dials meets itself.
      if (local_endpoint(stream->fd()) != endpoint) co_return stream;
    } catch (const Error& error) {
      if (error.os_error() == EMFILE) throw;
    }
  }
  co_return nullptr;
}

Fd Container::listen_at(std::uint16_t port) const {
  Fd listener = make_socket_inside(holding_->guest, kLoopback);
  set_socket_option(listener.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  in_context("in the sandbox", [&] { bind_to(listener.get(), {.address = kLoopback, .port = port}); });
  check(::listen(listener.get(), SOMAXCONN), "listen on port {} in the sandbox", port);
  return listener;
}

Saving Container::save(const MachineSpec& spec, int directory) const {
  return save_container(*holding_, spec, directory);
}

void Container::resupply(const MachineSpec& spec) const {
  const Visit visit(holding_->guest, host_.identity.ids.first);
  set_hostname(spec);
  supply_files(open_without_symlinks(AT_FDCWD, root_path() + image::kSuppliedDir, O_PATH).get(), spec,
               name_server().address);
}

bool Container::busy() const {
  try {
    const Fd guest = guest_in_proc();
    if (!guest) return false;
    const auto is_another_process = [](const std::string& name) {
      return parse_number<pid_t>(name).value_or(1) != 1;
    };
    return std::ranges::any_of(list_dir(open_dir(guest.get(), "root/proc").get()), is_another_process);
  } catch (const Error&) {
    return false;  // it is ending
  }
}

void Container::each_process(const std::function<void(int)>& visit) const {
  const Fd guest = guest_in_proc();
  const Fd proc = guest ? open_if_exists(guest.get(), "root/proc", O_PATH) : Fd();
  for (const std::string& pid : proc ? list_dir(proc.get()) : std::vector<std::string>()) {
    try {
      if (parse_number<pid_t>(pid)) visit(open_at(proc.get(), pid, O_PATH).get());
    } catch (const Error&) {
      continue;
    }
  }
}

std::uint64_t Container::deleted_file_bytes() const {
  std::uint64_t total = 0;
  std::set<std::pair<dev_t, ino_t>> seen;
  each_process([&](int process) {
    const Fd links = open_dir(process, "fd");
    for (const std::string& name : list_dir(links.get())) {
      struct stat status{};
      struct statfs system{};
      if (::fstatat(links.get(), name.c_str(), &status, 0) == 0 && S_ISREG(status.st_mode) &&
          status.st_nlink == 0 && ::statfs(join_path(fd_path(links.get()), name).c_str(), &system) == 0 &&
          system.f_type == OVERLAYFS_SUPER_MAGIC && seen.emplace(status.st_dev, status.st_ino).second) {
        total += static_cast<std::uint64_t>(status.st_blocks) * 512;
      }
    }
  });
  return total;
}

Usage Container::usage() const {
  // Fields of `stat`, counted from the one after the name. The times are four in a row.
  constexpr std::size_t kTimes = 11;
  const auto ticks = static_cast<std::uint64_t>(::sysconf(_SC_CLK_TCK));
  const auto page = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  const auto field = [](const std::vector<std::string_view>& fields, std::size_t at) {
    return at < fields.size() ? parse_number<std::uint64_t>(fields[at]).value_or(0) : 0;
  };
  Usage usage;
  each_process([&](int process) {
    const std::string stat = read_file(process, "stat");
    const auto fields = words(std::string_view(stat).substr(stat.rfind(')') + 1));
    for (std::size_t at = kTimes; at < kTimes + 4; ++at)
      usage.cpu_us += field(fields, at) * 1'000'000 / ticks;
    // Resident pages, but for those of files.
    const std::string statm = read_file(process, "statm");
    const auto pages = words(statm);
    usage.memory += (field(pages, 1) - std::min(field(pages, 1), field(pages, 2))) * page;
  });
  usage.cache = std::max(cgroup_.memory_in_use(), usage.memory) - usage.memory;
  return usage;
}

tree::OpenFiles Container::open_files() const {
  tree::OpenFiles open;
  each_process([&](int process) {
    add_shared_mappings(read_file(process, "maps", 256_MiB), open.mapped);
    const Fd links = open_dir(process, "fd");
    for (const std::string& name : list_dir(links.get())) {
      // The link's own mode says how the file was opened.
      std::array<char, PATH_MAX> path;
      const auto status = stat_at(links.get(), name);
      const bool is_written = status && (status->st_mode & S_IWUSR) != 0;
      const ssize_t size = is_written ? ::readlinkat(links.get(), name.c_str(), path.data(), path.size()) : 0;
      if (size > 0 && path[0] == '/') open.written.emplace_back(path.data(), static_cast<std::size_t>(size));
    }
  });
  return open;
}

tree::MountedRoot Container::files(const image::Image& image) const {
  const Fd guest = guest_in_proc();
  if (!guest) fail(Errc::unavailable, "the sandbox has just stopped; try again");
  const Fd root = open_dir(guest.get(), "root" + root_path());
  tree::MountedRoot files;
  files.parts["/"] = duplicate(root.get());
  for (const image::Part& part : std::span(image.parts).subspan(1)) {
    try {
      files.parts[part.target] =
          open_without_symlinks(root.get(), part.target.substr(1), O_RDONLY | O_DIRECTORY);
    } catch (const Error& error) {
      // The sandbox has moved it away.
      if (error.code() != Errc::not_found && error.code() != Errc::invalid_argument) throw;
    }
  }
  // Its mounts go while it exits, and leave the bare directories.
  if (!exists(guest.get(), "root/proc/1")) fail(Errc::unavailable, "the sandbox has just stopped; try again");
  return files;
}

std::unique_ptr<Freeze> Container::freeze() const {
  if (has_ended()) return std::make_unique<Freeze>();
  return std::make_unique<TracingFreeze>(static_cast<pid_t>(holding_->facts.pid));
}

void Container::kill() {
  holding_->guest.signal(SIGKILL);
}

Task<> Container::destroy() {
  // Pid 1 ends last in its namespace, and takes the mounts with it.
  kill();
  Stream ended(duplicate(holding_->guest.pidfd()));
  co_await ended.readable();
  // One that CRIU has restored is the daemon's own child.
  siginfo_t unused{};
  ::waitid(P_PIDFD, static_cast<id_t>(holding_->guest.pidfd()), &unused, WEXITED | WNOHANG);
  Cgroup cgroup = std::move(cgroup_);
  co_await host_.reapers.run([&] {
    Cgroup emptied = std::move(cgroup);
    borrowed_.overlays.reset();
    if (borrowed_.recycle_cgroup) borrowed_.recycle_cgroup(std::move(emptied));
  });
}

}  // namespace cubby::isolation
