#include "isolation/microvm/warden.hpp"

#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <csignal>
#include <list>

#include "base/fs.hpp"
#include "base/inet.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "guest/vm/tunnel.hpp"
#include "isolation/container/boot_steps.hpp"
#include "isolation/container/warden_steps.hpp"
#include "isolation/microvm/file_server.hpp"
#include "isolation/microvm/qemu.hpp"
#include "wire/guest_protocol.hpp"

namespace cubby::isolation {
namespace {

using Clock = std::chrono::steady_clock;
using guest::Tunnel;

constexpr Millis kPatience = std::chrono::seconds(30);

// QEMU has the host's software, as a sandbox on the host image does.
void enter_stage(const Fd& stage, int kvm) {
  for (const std::string name : {"usr", "lib", "lib64"}) {
    if (!is_directory(AT_FDCWD, "/" + name)) continue;
    const Fd software = clone_mount(AT_FDCWD, "/" + name, /*recursive=*/true);
    restrict_mount(software.get(), MOUNT_ATTR_RDONLY | kPlain);
    make_dir(stage.get(), name, 0755);
    attach_mount(software.get(), stage.get(), name);
  }
  bind_file(kvm, stage.get(), "dev/kvm");
  mount_new(stage.get(), "proc", "proc", {{"subset", "pid"}}, kInert);
  enter_for_good(stage.get());
}

// We keep a container's, to serve files. A program that we run gets none.
void limit_capabilities(std::uint64_t kept) {
  check(::prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP), "keep capabilities");
  for (unsigned capability = 0; ::prctl(PR_CAPBSET_DROP, capability) == 0;) ++capability;
  if (errno != EINVAL) throw_os_error(errno, "drop a capability");
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  const auto low = static_cast<std::uint32_t>(kept);
  std::array<__user_cap_data_struct, 2> sets{{{.effective = low, .permitted = low}, {}}};
  check(::syscall(SYS_capset, &header, sets.data()), "drop capabilities");
}

class Warden {
 public:
  Warden(const VmPlan& plan, const VmLaunch& launch, std::vector<Fd> fds)
      : shape_(launch.shape),
        table_(open_at(AT_FDCWD, kBundleRoot, O_PATH), {launch.own_mounts.begin(), launch.own_mounts.end()},
               launch.splits_links),
        qemu_(means_for(plan, launch, fds)) {
    const bool restores = fds.size() == 3;
    if (restores) table_.load(fds[2].get());
    auto furnish = wire::decode<wire::VmFurnish>(read_file(AT_FDCWD, fd_path(fds[1].get())));
    furnish.nonce = random_bytes(16);
    sockaddr_storage name_server{};
    check(::connect(lookups_.get(), reinterpret_cast<sockaddr*>(&name_server),
                    wire::kNameServer.to(name_server)),
          "reach the name server");
    tunnel_.emplace(
        Tunnel::End::warden,
        Tunnel::Sockets{.line = line_.first.get(), .listener = visitors_.get(), .lookups = lookups_.get()},
        furnish.nonce);
    files_.second.reset();
    line_.second.reset();
    try {
      order(wire::VmRefresh{.nodes = {NodeTable::kRoot}});
      order(furnish);
      await_obedience(Millis(launch.patience_ms));
      wake();
    } catch (const Error& error) {
      const std::string words = qemu_.last_words();
      fail(error.code(), "the microVM did not start: {}", words.empty() ? error.what() : words);
    }
  }

  // Until the machine ends, or misbehaves.
  [[noreturn]] void run(int pauses, int errands) {
    for (std::vector<pollfd> waits;;) {
      waits = {{.fd = pauses, .events = POLLIN}, {.fd = errands, .events = POLLIN}};
      for (const Fd& holder : holders_) waits.push_back({.fd = holder.get(), .events = POLLIN});
      serve_machine(waits, Millis(-1));
      // Of an order that nobody waits for, such as to wake.
      throw_any_problem();
      auto wait = waits.begin() + 2;
      holders_.remove_if(
          [&](const Fd& holder) { return (wait++)->revents != 0 && !serve_holder(holder.get()); });
      if (waits[0].revents != 0) add_holder(Fd(::accept4(pauses, nullptr, nullptr, SOCK_CLOEXEC)));
      if (holders_.empty() && is_paused_) resume();
      if (waits[1].revents != 0) run_errand(Fd(::accept4(errands, nullptr, nullptr, SOCK_CLOEXEC)));
    }
  }

 private:
  Qemu::Means means_for(const VmPlan& plan, const VmLaunch& launch, std::vector<Fd>& fds) const {
    Qemu::Means means{.argv = launch.argv,
                      .filter = plan.memory_filter,
                      .ports = {fds.at(0).get(), files_.second.get(), line_.second.get()}};
    if (fds.size() == 3) {
      means.memory = open_at(fds[2].get(), kMemoryFile, O_RDONLY);
      means.inputs.push_back(open_at(fds[2].get(), kDevicesFile, O_RDONLY));
    } else {
      means.memory.reset(check(::memfd_create(kMemoryFile, MFD_CLOEXEC), "create the machine's memory"));
      check(::ftruncate(means.memory.get(), static_cast<off_t>(shape_.memory)),
            "create the machine's memory");
      for (const std::size_t at : {2U, 3U}) means.inputs.push_back(duplicate(fds.at(at).get()));
    }
    return means;
  }

  // Waits for the machine and for `waits`, and attends to the former.
  void serve_machine(std::vector<pollfd>& waits, Millis timeout) {
    const std::size_t ours = waits.size();
    for (const int fd : {qemu_.process().pidfd(), qemu_.console(), files_.first.get()})
      waits.push_back({.fd = fd, .events = POLLIN});
    Tunnel& tunnel = *tunnel_;  // NOLINT(bugprone-unchecked-optional-access): from the constructor on
    tunnel.add_waits(waits);
    check(retry([&] { return ::poll(waits.data(), waits.size(), static_cast<int>(timeout.count())); }),
          "wait for events");
    try {
      if (waits[ours].revents != 0) fail(Errc::unavailable, "QEMU has ended");
      if (waits[ours + 1].revents != 0) qemu_.read_console();
      if (waits[ours + 2].revents != 0) serve_files();
      tunnel.on_ready(&waits[ours + 3]);
    } catch (const Error&) {
      qemu_.process().signal(SIGKILL);
      throw;
    }
  }

  void serve_files() {
    send_deadline_ = Clock::now() + kPatience;
    inbox_.feed({buffer_.data(), read_some(files_.first.get(), buffer_, "the machine's port")});
    while (const auto message = inbox_.next()) {
      if (message->type == wire::kFuseType) {
        send(wire::kFuseType, server_.answer(message->payload));
      } else if (message->type == wire::VmObeyed::kType && unobeyed_ > 0) {
        --unobeyed_;
        if (problem_.empty()) problem_ = wire::decode<wire::VmObeyed>(message->payload).problem;
      }
    }
  }

  void send(std::uint8_t type, std::string_view payload) {
    outbox_.clear();
    wire::append_frames(outbox_, type, payload);
    for (std::string_view rest = outbox_; !rest.empty();) {
      pollfd wait{.fd = files_.first.get(), .events = POLLOUT};
      const ssize_t count = ::send(wait.fd, rest.data(), rest.size(), MSG_DONTWAIT);
      const auto left = std::chrono::ceil<Millis>(send_deadline_ - Clock::now()).count();
      if (count < 0 && (errno != EAGAIN || left <= 0 || ::poll(&wait, 1, static_cast<int>(left)) == 0)) {
        qemu_.process().signal(SIGKILL);
        fail(Errc::unavailable, "the machine does not read its port");
      }
      rest.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
    }
  }

  template <wire::Message T>
  void order(const T& message) {
    send_deadline_ = Clock::now() + kPatience;
    send(T::kType, wire::encode(message));
    ++unobeyed_;
  }

  void await_obedience(Millis patience = kPatience) {
    for (const auto deadline = Clock::now() + patience; unobeyed_ > 0;) {
      const auto left = std::chrono::ceil<Millis>(deadline - Clock::now());
      if (left.count() <= 0)
        fail(Errc::unavailable, "its kernel has not answered for {}", format_duration(patience));
      std::vector<pollfd> none;
      serve_machine(none, left);
    }
    throw_any_problem();
  }

  void throw_any_problem() {
    if (const std::string problem = std::exchange(problem_, {}); !problem.empty())
      fail(Errc::unavailable, "in the microVM: {}", printable(problem.substr(0, 300)));
  }

  void wake() {
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    order(wire::VmWake{.time_ns = static_cast<std::uint64_t>(now / std::chrono::nanoseconds(1)),
                       .entropy = random_bytes(32)});
  }

  // A machine that would go on with what is no longer in its files is ended.
  void refresh() {
    Rollback end{[&] { qemu_.process().signal(SIGKILL); }};
    constexpr std::size_t kBatch = 4096;
    wire::VmRefresh all = table_.find_changes();
    const auto take = [&](auto& from) {
      const auto rest = from.end() - static_cast<std::ptrdiff_t>(std::min(from.size(), kBatch));
      std::vector taken(rest, from.end());
      from.erase(rest, from.end());
      return taken;
    };
    while (all.names.size() + all.nodes.size() > kBatch) {
      order(wire::VmRefresh{.names = take(all.names), .nodes = take(all.nodes)});
      await_obedience();
    }
    order(all);
    await_obedience();
    end.dismiss();
  }

  // A machine that does not obey is stopped all the same, but cannot be saved.
  void add_holder(Fd daemon) {
    const auto pause = [&] {
      if (std::exchange(is_paused_, true)) return;
      unrest_.clear();
      try {
        order(wire::VmHold{});
        await_obedience();
      } catch (const Error& error) {
        unrest_ = error.what();
      }
      qemu_.stop();
    };
    if (report(daemon.get(), pause)) holders_.push_back(std::move(daemon));
  }

  bool serve_holder(int daemon) {
    const Packet packet = receive_packet(daemon);
    if (!is<Save>(packet)) return false;
    report(daemon, [&] {
      if (!unrest_.empty()) throw Error(Errc::unavailable, unrest_);
      const int directory = packet.fds.at(0).get();
      ::umask(022);
      table_.save(directory);
      qemu_.save(directory);
      write_file(directory, kShapeFile, wire::encode(shape_));
    });
    return true;
  }

  void resume() {
    qemu_.go_on();
    is_paused_ = false;
    if (std::exchange(is_stale_, false)) report(-1, [&] { refresh(); });
    wake();
  }

  void run_errand(const Fd& daemon) {
    report(daemon.get(), [&] {
      if (!wait_readable(daemon.get(), kPatience)) return;
      const Packet packet = receive_packet(daemon.get());
      if (is_paused_) {
        is_stale_ = is_stale_ || is<Refresh>(packet);
      } else if (is<Refresh>(packet)) {
        refresh();
      } else if (table_.has_mappable_files()) {
        order(wire::VmFlush{});
        await_obedience();
      }
    });
  }

  Shape shape_;
  NodeTable table_;
  FileServer server_{table_};
  std::pair<Fd, Fd> files_ = make_socket_pair(SOCK_STREAM);
  std::pair<Fd, Fd> line_ = make_socket_pair(SOCK_STREAM);
  Qemu qemu_;
  Fd visitors_ = listen_tcp(wire::kRelay);
  Fd lookups_ = make_inet_socket(kLoopback, SOCK_DGRAM);
  std::optional<Tunnel> tunnel_;

  std::vector<char> buffer_ = std::vector<char>(256_KiB);
  wire::FrameReader inbox_{wire::kMaxFuseMessage};
  std::string outbox_;
  Clock::time_point send_deadline_;
  std::size_t unobeyed_ = 0;
  std::string problem_;

  std::list<Fd> holders_;  // the daemon's connections, which keep it paused
  bool is_paused_ = false;
  std::string unrest_;     // why it is not at rest, though paused
  bool is_stale_ = false;  // its files were changed while it was paused
};

}  // namespace

void run_vm_warden(Fd& control, Packet first) {
  const auto plan = expect<VmPlan>(first, 1);
  const Fd stage = begin_warden(std::span(first.fds).subspan(1), plan.has_groups);
  write_setting(AT_FDCWD, "/proc/sys/user/max_user_namespaces", "0");
  enter_stage(stage, first.fds[0].get());
  first.fds.clear();
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &descriptors);
  if (!plan.rename_filter.empty()) help_with_renames(plan.rename_filter);
  load_filter(plan.filter);
  limit_capabilities(plan.capabilities);
  const Fd pauses = listen_unix(AT_FDCWD, kWardenSocket, SOCK_SEQPACKET);
  const Fd errands = listen_unix(AT_FDCWD, kErrandSocket, SOCK_SEQPACKET);
  send_message(control.get(), Booted{});

  Packet packet = receive_packet(control.get());
  const auto launch = expect<VmLaunch>(packet, 3);
  Warden warden(plan, launch, std::move(packet.fds));
  report(control.get(), [] {});
  control.reset();
  warden.run(pauses.get(), errands.get());
}

}  // namespace cubby::isolation
