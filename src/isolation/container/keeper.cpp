// cubby-keeper: clones sandboxes for the daemon, and outlives it.
//
// A guest exits when its channel closes. The keeper holds a copy of each channel, without ever reading one,
// so sandboxes carry on while no daemon runs. The next daemon takes the descriptors, gives them to a keeper
// of its own, and retires this one. With no daemon and no sandbox left, it exits.
#include <linux/sched.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <map>

#include "base/fs.hpp"
#include "isolation/container/boot.hpp"
#include "isolation/container/errands.hpp"
#include "isolation/container/keeper_protocol.hpp"

namespace cubby::isolation {
namespace {

class Keeper {
 public:
  explicit Keeper(Fd daemon) : daemon_(std::move(daemon)) { watch(daemon_.get()); }

  void run() {
    while (!retired_ && (daemon_ || !holdings_.empty())) {
      epoll_event event{};
      check(retry([&] { return ::epoll_wait(epoll_.get(), &event, 1, -1); }), "wait for events");
      if (event.data.fd == daemon_.get()) {
        serve_daemon();
      } else if (event.data.fd == listener_.get()) {
        hand_over();
      } else {
        unwatch(event.data.fd);
        holdings_.erase(event.data.fd);
      }
    }
  }

 private:
  void watch(int fd) {
    epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
    check(::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event), "watch a descriptor");
  }

  // Closing is not enough while another process has the same file open.
  void unwatch(int fd) { ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

  void serve_daemon() {
    Packet packet = receive_packet(daemon_.get());
    if (is<Clone>(packet)) {
      clone(packet.fds);
    } else if (is<Hold>(packet)) {
      const int pidfd = packet.fds.at(1).get();
      watch(pidfd);
      holdings_[pidfd] = std::move(packet);
    } else if (is<Listen>(packet)) {
      listener_ = std::move(packet.fds.at(0));
    } else if (is<Retire>(packet)) {
      retired_ = true;
    } else {
      // Only now may a successor be served: all that this daemon sent has been read.
      unwatch(daemon_.get());
      daemon_.reset();
      if (listener_) watch(listener_.get());
      retired_ = !listener_;
    }
  }

  void clone(const std::vector<Fd>& fds) {
    int pidfd = -1;
    clone_args arguments{.flags = CLONE_PIDFD | CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET |
                                  CLONE_NEWIPC | CLONE_NEWUTS,
                         .pidfd = reinterpret_cast<std::uintptr_t>(&pidfd),
                         .exit_signal = SIGCHLD};
    if (fds.size() > 1) {
      arguments.flags |= CLONE_INTO_CGROUP;
      arguments.cgroup = static_cast<std::uint64_t>(fds[1].get());
    }
    const long pid = ::syscall(SYS_clone3, &arguments, sizeof arguments);
    if (pid == 0) boot(fds.at(0).get());
    const Fd child(pidfd);
    try {
      try {
        check(pid, "create namespaces");
        send_message(daemon_.get(), Cloned{.pid = static_cast<std::uint32_t>(pid)}, {pidfd});
      } catch (const Error& error) {
        send_failure(daemon_.get(), error);
      }
    } catch (const Error&) {
      return;  // the daemon has died, as the next read will show
    }
  }

  void hand_over() {
    try {
      const Fd successor(
          check(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept a daemon"));
      for (const auto& [pidfd, packet] : holdings_) {
        send_packet(successor.get(), packet.data, std::vector{packet.fds[0].get(), pidfd});
      }
      send_message(successor.get(), Held{}, {open_at(AT_FDCWD, "/proc/self/ns/user", O_RDONLY).get()});
      retired_ = is<Retire>(receive_packet(successor.get()));
    } catch (const Error&) {
      return;  // it died too; wait for the next
    }
  }

  Fd epoll_{check(::epoll_create1(EPOLL_CLOEXEC), "create an event queue")};
  Fd daemon_;
  Fd listener_;
  std::map<int, Packet> holdings_;  // by pidfd
  bool retired_ = false;
};

}  // namespace
}  // namespace cubby::isolation

int main(int argc, char** argv) {
  using namespace cubby;
  try {
    if (argc > 1) {
      isolation::run_errand({argv + 1, argv + argc});
      return 0;
    }
    std::ignore = std::signal(SIGCHLD, SIG_IGN);  // the kernel reaps
    isolation::Keeper(Fd(isolation::kKeeperDaemonFd)).run();
    return 0;
  } catch (const std::exception& error) {
    const std::string line = fmt::format("cubby-keeper: {}; only cubbyd starts this program\n", error.what());
    std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
    return 1;
  }
}
