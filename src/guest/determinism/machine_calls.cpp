// What a job can learn of the machine: its processors, its load and how long it has been up.
#include <sys/syscall.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <array>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "guest/determinism/job.hpp"

namespace cubby::guest::determinism {
namespace {

using namespace std::chrono_literals;

void on_sched_getaffinity(Call& call) {
  const std::size_t cpus = call.job.terms.cpus;
  std::string mask((cpus + 63) / 64 * 8, '\0');
  if (call.argument(1) < mask.size()) return call.answer(-EINVAL);
  for (std::size_t cpu = 0; cpu < cpus; ++cpu) mask[cpu / 8] = static_cast<char>((2U << (cpu % 8)) - 1);
  call.write(call.argument(2), mask);
  call.answer(static_cast<long>(mask.size()));
}

// The processors that the job knows of are not the real ones.
void on_sched_setaffinity(Call& call) {
  call.answer(0);
}

void on_getcpu(Call& call) {
  for (const std::size_t index : {0U, 1U}) {
    if (call.argument(index) != 0) call.put(call.argument(index), 0U);
  }
  call.answer(0);
}

void on_sysinfo(Call& call) {
  struct sysinfo real{};
  ::sysinfo(&real);
  struct sysinfo shown{};
  shown.uptime = call.job.clock.now().steady / 1s;
  shown.totalram = real.totalram;
  shown.freeram = real.totalram / 2;
  shown.procs = 1;
  shown.mem_unit = real.mem_unit;
  call.put(call.argument(0), shown);
  call.answer(0);
}

std::string uuid_from(std::string bytes) {
  bytes[6] = static_cast<char>((bytes[6] & 0x0F) | 0x40);
  bytes[8] = static_cast<char>((bytes[8] & 0x3F) | 0x80);
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    text += fmt::format("{}{:02x}", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "",
                        static_cast<unsigned char>(bytes[i]));
  }
  return text + "\n";
}

std::string fresh_uuid(Call& call) {
  return uuid_from(call.thread.group->random.take(16));
}

std::string boot_id(Call& call) {
  return uuid_from(Stream(mix(call.job.terms.seed, "boot")).take(16));
}

std::string cpu_range(Call& call) {
  return call.job.terms.cpus == 1 ? "0\n" : fmt::format("0-{}\n", call.job.terms.cpus - 1);
}

// The model and its features are the real ones, which a program can also ask the processor for.
std::string cpu_info(Call& call) {
  const std::string real = read_file(AT_FDCWD, "/proc/cpuinfo");
  std::string model;
  for (const std::string_view line : split(std::string_view(real).substr(0, real.find("\n\n")), '\n')) {
    constexpr std::array<std::string_view, 5> kKept{"vendor_id", "cpu family", "model", "model name",
                                                    "flags"};
    if (std::ranges::count(kKept, trim(cut(line, ':').first)) > 0) model += fmt::format("{}\n", line);
  }
  std::string text;
  for (unsigned cpu = 0; cpu < call.job.terms.cpus; ++cpu) {
    text += fmt::format(
        "processor\t: {0}\n{1}cpu MHz\t\t: 1000.000\nphysical id\t: 0\ncore id\t\t: {0}\ncpu cores\t: "
        "{2}\n\n",
        cpu, model, call.job.terms.cpus);
  }
  return text;
}

std::string statistics(Call& call) {
  constexpr std::string_view kIdle = "0 0 0 0 0 0 0 0 0 0";
  std::string text = fmt::format("cpu  {}\n", kIdle);
  for (unsigned cpu = 0; cpu < call.job.terms.cpus; ++cpu) text += fmt::format("cpu{} {}\n", cpu, kIdle);
  return text + fmt::format("intr 0\nctxt 0\nbtime {}\nprocesses 1\nprocs_running 1\nprocs_blocked 0\n",
                            call.job.clock.boot() / 1s);
}

std::string uptime(Call& call) {
  const Nanos up = call.job.clock.now().steady;
  return fmt::format("{}.{:02} 0.00\n", up / 1s, up % 1s / 10ms);
}

std::string load(Call& /*call*/) {
  return "0.00 0.00 0.00 1/1 1\n";
}

struct StandIn {
  std::string_view path;
  std::string (*make)(Call&);
};

constexpr std::array<StandIn, 9> kStandIns{{{"/proc/sys/kernel/random/uuid", fresh_uuid},
                                            {"/proc/sys/kernel/random/boot_id", boot_id},
                                            {"/sys/devices/system/cpu/online", cpu_range},
                                            {"/sys/devices/system/cpu/possible", cpu_range},
                                            {"/sys/devices/system/cpu/present", cpu_range},
                                            {"/proc/cpuinfo", cpu_info},
                                            {"/proc/stat", statistics},
                                            {"/proc/uptime", uptime},
                                            {"/proc/loadavg", load}}};

}  // namespace

bool may_have_stand_in(std::string_view name) {
  return std::ranges::any_of(
      kStandIns, [&](const StandIn& file) { return file.path.substr(file.path.rfind('/') + 1) == name; });
}

std::optional<std::string> stand_in_for(Call& call, std::string_view path) {
  const auto* file = std::ranges::find(kStandIns, path, &StandIn::path);
  return file == kStandIns.end() ? std::nullopt : std::optional(file->make(call));
}

std::vector<Rule> machine_rules() {
  return {{SYS_sched_getaffinity, on_sched_getaffinity},
          {SYS_sched_setaffinity, on_sched_setaffinity},
          {SYS_getcpu, on_getcpu},
          {SYS_sysinfo, on_sysinfo},
          // With it, the kernel writes the number of the real processor into the thread's memory.
          {SYS_rseq, nullptr, Rule::When::absent}};
}

}  // namespace cubby::guest::determinism
