#include "isolation/gvisor/warden.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "base/fs.hpp"
#include "base/memory_file.hpp"
#include "base/process.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "isolation/container/boot_steps.hpp"
#include "isolation/container/warden_steps.hpp"

namespace cubby::isolation {
namespace {

constexpr const char* kName = "sandbox";
constexpr const char* kPidFile = "/state/pid";
constexpr const char* kPanics = "/state/panics";

// What runsc reads in /proc to learn about the host.
void describe_host(int stage, int proc, const WardenPlan& plan) {
  // The kernel lets gVisor mount its own only while one with nothing covered is in view.
  mount_new(stage, "whole-proc", "proc", {}, kInert);
  // Older builds take a file there for a sign of the host's own network. New kernels have it in every one.
  attach_mount(new_mount("tmpfs", {}, kInert).get(), proc, "sys/net/core");
  if (plan.memory == 0) return;
  write_file(stage, "meminfo", fmt::format("MemTotal: {} kB\n", plan.memory / 1_KiB));
  attach_mount(clone_mount(stage, "meminfo").get(), proc, "meminfo");
}

void enter_stage(const Fd& stage, int runsc, const WardenPlan& plan) {
  for (const char* name : {"tmp", "state"}) make_dir(stage.get(), name, 0755);
  bind_file(runsc, stage.get(), kRunsc + 1);
  const Fd proc = mount_new(stage.get(), "proc", "proc", {}, kInert);
  mount_new(stage.get(), "sys", "sysfs", {}, kInert | MOUNT_ATTR_RDONLY);

  // Every address is local here, and none is to seem alive.
  write_setting(proc.get(), "sys/net/ipv4/icmp_echo_ignore_all", "1");
  if (exists(proc.get(), "sys/net/ipv6"))
    write_setting(proc.get(), "sys/net/ipv6/conf/default/disable_ipv6", "1");
  describe_host(stage.get(), proc.get(), plan);
  enter_for_good(stage.get());
}

// `fds` become its stdin and its descriptor 3.
void run_runsc(const std::vector<std::string>& arguments, std::array<int, 2> fds) {
  // Files are on the host's overlays and nothing of them is cached, since the daemon reads and writes them.
  std::vector<std::string> argv{kRunsc,
                                "--root=/state",
                                "--ignore-cgroups",
                                "--overlay2=none",
                                "--file-access=shared",
                                "--network=sandbox",
                                "--net-disconnect-ok",
                                std::string("--panic-log=") + kPanics};
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  argv.emplace_back(kName);
  const Fd log = memory_file();
  if (spawn(argv, {.fds = {fds[0], log.get(), log.get(), fds[1]}}).reap() == 0) return;

  const std::string panics = read_file_if_exists(AT_FDCWD, kPanics).value_or("");
  const std::string said = read_at(log.get(), 0, 4_KiB, "runsc's log") + panics;
  fail(Errc::unavailable, "runsc failed: {}", printable(cut(trim(said), '\n').first.substr(0, 600)));
}

// What `runsc pause` and `runsc resume` say, at a hundredth of their cost.
void call_kernel(int socket, std::string_view method) {
  write_all(socket, fmt::format(R"({{"method":"containerManager.{}","arg":null}})", method), "to gVisor");
  std::string answer;
  for (std::array<char, 512> part{}; answer.find('}') == std::string::npos;) {
    const std::size_t count = read_some(socket, part, "gVisor's answer");
    if (count == 0) break;
    answer.append(part.data(), count);
  }
  if (answer.find(R"("success":true)") == std::string::npos)
    fail(Errc::unavailable, "gVisor refused to {}: {}", to_lower(method), printable(answer.substr(0, 300)));
}

void serve(int daemon) {
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  const Fd kernel = connect_unix(AT_FDCWD, fmt::format("/state/runsc-{}.sock", kName), SOCK_STREAM);
  bool is_paused = false;
  const Rollback resume{[&] {
    if (is_paused) call_kernel(kernel.get(), "Resume");
  }};
  const auto pause = [&] {
    call_kernel(kernel.get(), "Pause");
    is_paused = true;
  };
  if (!report(daemon, pause)) return;
  for (Packet packet = receive_packet(daemon); is<Save>(packet); packet = receive_packet(daemon)) {
    // Without --leave-running, a checkpoint that fails ends the sandbox.
    report(daemon, [&] {
      run_runsc({"checkpoint", "--leave-running", "--compression=none", "--image-path=/proc/self/fd/3"},
                {-1, packet.fds.at(0).get()});
    });
  }
}

Process launch(int control) {
  const Packet packet = receive_packet(control);
  expect<Launch>(packet, 1);
  const bool restores = packet.fds.size() > 1;
  std::vector<std::string> arguments{restores ? "restore" : "run", "--detach",
                                     std::string("--bundle=") + kBundle,
                                     std::string("--pid-file=") + kPidFile};
  if (restores) arguments.emplace_back("--image-path=/proc/self/fd/3");
  run_runsc(arguments, {packet.fds[0].get(), restores ? packet.fds[1].get() : -1});
  return Process::open(parse_number<pid_t>(trim(read_file(AT_FDCWD, kPidFile))).value_or(0));
}

}  // namespace

void run_warden(Fd& control, Packet first) {
  const auto plan = expect<WardenPlan>(first, 1);
  enter_stage(begin_warden(std::span(first.fds).subspan(1), plan.has_groups), first.fds[0].get(), plan);
  first.fds.clear();
  if (!plan.rename_filter.empty()) help_with_renames(plan.rename_filter);
  if (!plan.filter.empty()) load_filter(plan.filter);
  const Fd listener = listen_unix(AT_FDCWD, kWardenSocket, SOCK_SEQPACKET);
  send_message(control.get(), Booted{});

  const Process kernel = launch(control.get());
  std::ignore = std::signal(SIGCHLD, SIG_IGN);
  // The daemon may have died meanwhile, and the next one takes the sandbox over.
  std::ignore = ::send(control.get(), &Done::kType, 1, MSG_NOSIGNAL);
  control.reset();
  std::array<pollfd, 2> waits{
      {{.fd = kernel.pidfd(), .events = POLLIN}, {.fd = listener.get(), .events = POLLIN}}};
  while (retry([&] { return ::poll(waits.data(), waits.size(), -1); }) > 0 && waits[0].revents == 0) {
    const Fd daemon(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (daemon) in_child(daemon.get(), [&] { serve(daemon.get()); });
  }
  ::_exit(0);
}

}  // namespace cubby::isolation
