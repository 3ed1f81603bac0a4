#include "isolation/microvm/command_line.hpp"

#include <chrono>
#include <thread>

#include "base/fs.hpp"
#include "base/text.hpp"

namespace cubby::isolation {
namespace {

// An emulated machine reads the host's counter, and hangs if it tries to time that itself.
std::uint64_t counter_khz() {
#ifdef __x86_64__
  using Clock = std::chrono::steady_clock;
  // Of several readings, the one that was least disturbed.
  const auto read = [] {
    std::tuple<std::uint64_t, std::uint64_t, Clock::time_point> best{UINT64_MAX, 0, {}};
    for (int tries = 0; tries < 16; ++tries) {
      const std::uint64_t before = __builtin_ia32_rdtsc();
      const Clock::time_point now = Clock::now();
      best = std::min(best, {__builtin_ia32_rdtsc() - before, before, now});
    }
    return std::pair(std::get<1>(best), std::get<2>(best));
  };
  const auto [first, began] = read();
  std::this_thread::sleep_for(Millis(20));
  const auto [last, ended] = read();
  return (last - first) * 1'000'000 /
         static_cast<std::uint64_t>((ended - began) / std::chrono::nanoseconds(1));
#else
  return 0;
#endif
}

// A panic restarts the machine, which ends QEMU. A security module with no policy only costs time.
std::string kernel_options(bool emulates) {
  std::string options =
      "console=ttyS0 quiet panic=-1 oops=panic reboot=t pci=off i8042.nokbd i8042.noaux no_timer_check "
      "cryptomgr.notests lsm=landlock audit=0 psi=0";
  // An emulator does not speculate, and is no boundary if it did.
  if (emulates)
    options += fmt::format(
        " mitigations=off init_on_alloc=0 hardened_usercopy=off randomize_kstack_offset=off tsc=reliable "
        "tsc_early_khz={}",
        counter_khz());
  return options;
}

}  // namespace

std::vector<std::string> qemu_arguments(const std::string& program, const Shape& shape, bool emulates,
                                        bool restores) {
  std::vector<std::string> argv{program, "-nodefaults", "-no-user-config", "-no-reboot"};
  const auto add = [&](const char* option, std::string value) {
    argv.insert(argv.end(), {option, std::move(value)});
  };
  add("-machine", "microvm,acpi=on,rtc=off,pcie=off,usb=off,memory-backend=memory,suppress-vmdesc=on");
  add("-accel", emulates ? "tcg,tb-size=128" : "kvm");
  // The oldest that runs today's x86-64-v2 programs. Emulated, the wider instructions are the slower.
  add("-cpu", emulates ? "Westmere" : "host,-vmx,-svm");
  add("-smp", std::to_string(shape.cpus));
  add("-m", fmt::format("{}M", shape.memory / 1_MiB));
  add("-object",
      fmt::format("memory-backend-file,id=memory,size={},mem-path={},share=off", shape.memory, fd_path(0)));
  add("-display", "none");
  add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
  add("-global", "migration.send-configuration=off");
  add("-global", "virtio-mmio.force-legacy=off");
  add("-serial", "file:" + fd_path(kQemuConsole));
  add("-chardev", fmt::format("socket,id=monitor,fd={}", static_cast<int>(kQemuMonitor)));
  add("-mon", "monitor,mode=control");
  add("-device", "virtio-serial-device,max_ports=4");
  for (int port = 1; const int fd : {kQemuChannel, kQemuFiles, kQemuTunnel}) {
    add("-chardev", fmt::format("socket,id=port{},fd={}", port, fd));
    add("-device", fmt::format("virtserialport,chardev=port{0},nr={0}", port++));
  }
  if (restores) {
    add("-incoming", fmt::format("fd:{}", static_cast<int>(kQemuInput)));
  } else {
    add("-kernel", fd_path(kQemuInput));
    add("-initrd", fd_path(kQemuInitialFiles));
    add("-append", kernel_options(emulates));
  }
  return argv;
}

}  // namespace cubby::isolation
