#include "guest/vm/init.hpp"

#include <linux/fuse.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <optional>
#include <thread>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/socket.hpp"
#include "guest/vm/steward.hpp"
#include "guest/vm/tunnel.hpp"
#include "wire/guest_protocol.hpp"
#include "wire/trap.hpp"

namespace cubby::guest {
namespace {

void load_modules() {
  const Fd modules = open_dir(AT_FDCWD, wire::kVmModules);
  for (const std::string& name : list_dir(modules.get())) {
    check(::syscall(SYS_finit_module, open_at(modules.get(), name, O_RDONLY).get(), "", 0),
          "load the kernel module {}", name);
    ::unlinkat(modules.get(), name.c_str(), 0);
  }
}

// A port comes some time after its driver, and reads as closed until the host has said otherwise.
Fd open_port(wire::VmPort number) {
  const std::string path = fmt::format("/dev/vport0p{}", static_cast<int>(number));
  Fd port;
  for (int tries = 0; tries < 5000; ++tries) {
    if (!port) port.reset(::open(path.c_str(), O_RDWR | O_CLOEXEC));
    if (pollfd wait{.fd = port.get()}; port && ::poll(&wait, 1, 0) == 0) return port;
    std::this_thread::sleep_for(Millis(2));
  }
  fail(Errc::unsupported, "it has no {}; the kernel needs virtio_mmio and virtio_console", path);
}

Fd mount_files() {
  if (!exists(AT_FDCWD, "/dev/fuse")) fail(Errc::unsupported, "the kernel needs the module fuse");
  Fd fuse = open_at(AT_FDCWD, "/dev/fuse", O_RDWR | O_NONBLOCK);
  mount_at(
      kHostFiles, "fuse.cubby", MS_NODEV,
      fmt::format("fd={},rootmode=40000,user_id=0,group_id=0,default_permissions,allow_other,max_read={}",
                  fuse.get(), wire::kMaxFuseData));
  return fuse;
}

void lay_out_network() {
  for (const wire::Netlink& step :
       wire::decode<wire::VmNetwork>(read_file(AT_FDCWD, wire::kVmNetwork)).steps) {
    wire::send_netlink(static_cast<int>(step.protocol), step.messages,
                       "set up the network (the kernel needs nf_tables, nft_tproxy and nft_reject_ipv4)");
  }
  write_setting(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
}

class Bridge {
 public:
  Bridge(Fd fuse, Fd steward) : fuse_(std::move(fuse)), steward_(std::move(steward)) {
    std::tie(lookups_, listener_) = wire::listen_behind_trap(wire::kNameServer);
  }

  // Until the steward has gone.
  void run() {
    for (std::vector<pollfd> waits;;) {
      const bool is_held = last_order_ == wire::VmHold::kType && unobeyed_ == 0;
      waits = {
          {.fd = is_held ? -1 : fuse_.get(), .events = POLLIN},
          {.fd = files_.get(), .events = POLLIN},
          {.fd = steward_.get(), .events = static_cast<short>(orders_.empty() ? POLLIN : POLLIN | POLLOUT)}};
      if (tunnel_ && !is_held) tunnel_->add_waits(waits);
      check(retry([&] { return ::poll(waits.data(), waits.size(), -1); }), "wait for events");
      if (waits.size() > 3) tunnel_->on_ready(&waits[3]);  // NOLINT(bugprone-unchecked-optional-access)
      if (waits[1].revents != 0) receive();
      if (waits[0].revents != 0) pass_request();
      if (!orders_.empty()) pass_orders();
      if ((waits[2].revents & ~POLLOUT) != 0 && !pass_obeyed()) return;
    }
  }

 private:
  enum class Passed : std::uint8_t { nothing, writeback, other };

  Passed pass_request() {
    const ssize_t size = ::read(fuse_.get(), buffer_.data(), buffer_.size());
    if (size <= 0) return Passed::nothing;
    struct {
      fuse_in_header header;
      fuse_write_in write;
    } head{};
    std::memcpy(&head, buffer_.data(), sizeof head);
    outbox_.clear();
    wire::append_frames(outbox_, wire::kFuseType, {buffer_.data(), static_cast<std::size_t>(size)});
    write_all(files_.get(), outbox_, "a request");
    while (!receive()) {
    }
    const bool is_writeback =
        head.header.opcode == FUSE_WRITE && (head.write.write_flags & FUSE_WRITE_CACHE) != 0;
    return is_writeback ? Passed::writeback : Passed::other;
  }

  // On FUSE, syncfs returns when the writes are queued. Programs that are running may add to them for ever.
  void pass_queued_writes() {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(15);
    for (int others = 0; others < 256 && std::chrono::steady_clock::now() < deadline;) {
      const Passed passed = pass_request();
      if (passed == Passed::nothing) return;
      others = passed == Passed::writeback ? 0 : others + 1;
    }
  }

  // Whether it has had a reply. Every request gets one, which is empty if the kernel expects none.
  bool receive() {
    const std::size_t size = read_some(files_.get(), buffer_, "the warden's port");
    if (size == 0) fail(Errc::unavailable, "the warden has gone");
    inbox_.feed({buffer_.data(), size});
    bool has_reply = false;
    while (const auto message = inbox_.next()) {
      if (message->type != wire::kFuseType) {
        take_order(*message);
        continue;
      }
      has_reply = true;
      // It fails if the caller has been killed.
      if (!message->payload.empty())
        std::ignore = ::write(fuse_.get(), message->payload.data(), message->payload.size());
    }
    return has_reply;
  }

  void take_order(const wire::RawMessage& order) {
    if (order.type == wire::VmFurnish::kType) {
      tunnel_.emplace(
          Tunnel::End::machine,
          Tunnel::Sockets{.line = line_.get(), .listener = listener_.get(), .lookups = lookups_.get()},
          wire::decode<wire::VmFurnish>(order.payload).nonce);
    }
    wire::append_frames(orders_, order.type, order.payload);
    last_order_ = order.type;
    ++unobeyed_;
  }

  // The steward may be waiting for a file, and so for us.
  void pass_orders() {
    const ssize_t count =
        ::send(steward_.get(), orders_.data(), std::min(orders_.size(), kMaxOrderPacket), MSG_DONTWAIT);
    if (count > 0) orders_.erase(0, static_cast<std::size_t>(count));
  }

  bool pass_obeyed() {
    pass_queued_writes();
    const ssize_t size = ::recv(steward_.get(), buffer_.data(), buffer_.size(), 0);
    if (size <= 0) return false;
    --unobeyed_;
    write_all(files_.get(), {buffer_.data(), static_cast<std::size_t>(size)}, "an answer");
    return true;
  }

  Fd fuse_;
  Fd steward_;
  Fd files_ = open_port(wire::VmPort::files);
  Fd line_ = open_port(wire::VmPort::tunnel);
  Fd lookups_;
  Fd listener_;
  std::optional<Tunnel> tunnel_;
  std::vector<char> buffer_ = std::vector<char>(wire::kMaxFuseMessage);
  wire::FrameReader inbox_{wire::kMaxMessageToGuest};
  std::string outbox_;
  std::string orders_;
  std::uint8_t last_order_ = 0;
  std::size_t unobeyed_ = 0;
};

}  // namespace

void run_init() {
  ::umask(0);
  mount_at("/proc", "proc");
  mount_at("/dev", "devtmpfs");
  load_modules();
  lay_out_network();
  const rlimit descriptors{.rlim_cur = 65536, .rlim_max = 1'048'576};
  check(::setrlimit(RLIMIT_NOFILE, &descriptors), "raise the limit on descriptors");
  write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "-1000");
  // The machine is no larger than its limit, and a container may reserve more than it could use.
  write_setting(AT_FDCWD, "/proc/sys/vm/overcommit_memory", "1");
  std::ignore = std::signal(SIGPIPE, SIG_IGN);

  Fd channel = open_port(wire::VmPort::channel);
  Fd fuse = mount_files();
  auto [ours, theirs] = make_socket_pair(SOCK_SEQPACKET);
  if (check(::fork(), "start the steward") == 0) {
    ours.reset();
    run_steward(std::move(theirs), std::move(channel), std::move(fuse));
  }
  theirs.reset();
  channel.reset();
  // Memory is freed by writing pages out, which is our work, and so we may not wait for that.
  ::prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
  ::setpriority(PRIO_PROCESS, 0, -20);
  Bridge(std::move(fuse), std::move(ours)).run();
  ::reboot(RB_AUTOBOOT);
  ::_exit(1);
}

}  // namespace cubby::guest
