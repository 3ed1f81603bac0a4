// doctor. Each check runs a command in a sandbox and looks at what happened; none goes by version numbers.
#include <unistd.h>

#include <cstdlib>

#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "base/process.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "base/walk.hpp"
#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "cli/tiers.hpp"

namespace cubby::cli {
namespace {

struct Check {
  const char* name;
  bool required;
  // Says what it saw, or throws the cause and the way out.
  std::string (*run)(const Json& daemon);
};

Json run_script(const std::string& script, Json request = Json::object()) {
  request["command"] = {"sh", "-c", script};
  request["timeout_ms"] = 30'000;
  return call("POST", "/v1/run", request);
}

Json with_limit(const char* name, const Json& value) {
  return {{"sandbox", {{"limits", {{name, value}}}}}};
}

void expect(const Json& job, const char* field, const Json& wanted) {
  if (job.at(field) == wanted) return;
  fail(Errc::unsupported, "a trial gave {} {} instead of {}, with stderr {}; please report this", field,
       job.at(field).dump(), wanted.dump(), in_quotes(job.value("stderr", "")));
}

// Empty unless the daemon runs under a user's systemd, and that stops with the user's last login.
std::string logout_note(const Json& daemon) {
  const auto cgroups = read_file_if_exists(AT_FDCWD, fmt::format("/proc/{}/cgroup", daemon.at("pid").dump()));
  const std::string uid = std::to_string(::geteuid());
  if (!cgroups || cgroups->find(fmt::format("/user@{}.service/", uid)) == std::string::npos) return "";
  if (trim(capture({"loginctl", "show-user", "--value", "--property=Linger", uid}).out) != "no") return "";
  return "; sandboxes stop when you log out, unless you run `sudo cubby setup`";
}

std::string check_sandbox(const Json& /*daemon*/) {
  expect(run_script("echo ok > /tmp/trial && cat /tmp/trial"), "stdout", "ok\n");
  return "namespaces and overlay mounts work";
}

bool uses_gvisor(const Json& daemon) {
  return daemon.value("default_isolation", "") == "gvisor";
}

std::string check_filter(const Json& daemon) {
  if (daemon.value("default_isolation", "") == "microvm") {
    expect(run_script("grep -c '^fuse.cubby / ' /proc/mounts"), "stdout", "1\n");
    return "system calls go to the microVM's kernel";
  }
  if (uses_gvisor(daemon)) {
    expect(run_script("grep -c ^Seccomp_filters /proc/self/status"), "stdout", "0\n");
    return "system calls go to gVisor's kernel";
  }
  expect(run_script("grep -c '^Seccomp:.*2' /proc/self/status"), "stdout", "1\n");
  return "the system call filter is in force";
}

std::string check_network(const Json& daemon) {
  if (uses_gvisor(daemon)) {
    expect(run_script("grep -c : /proc/net/dev"), "stdout", "2\n");
    return "a sandbox has loopback, and a device that ends at the gateway";
  }
  expect(run_script("grep -l '0x.*[13579bdf]$' /sys/class/net/*/flags"), "stdout",
         "/sys/class/net/lo/flags\n");
  return "a sandbox has no device but loopback";
}

std::string check_gateway(const Json& /*daemon*/) {
  // A sandbox with a rule starts only if it can have a gateway. Nothing is sent.
  const Json allowing{{"sandbox", {{"network", {{"allow", {"trial.invalid"}}}}}}};
  expect(run_script("getent hosts refused.invalid", allowing), "denied", {"refused.invalid"});
  return "the gateway answers a sandbox";
}

std::string check_terminal(const Json& /*daemon*/) {
  expect(run_script("test -t 0", {{"terminal", Json::object()}}), "exit_code", 0);
  return "a job can have a terminal";
}

std::string check_users(const Json& daemon) {
  if (const Json& problem = daemon.at("single_id"); problem.is_string()) {
    fail(Errc::unsupported, "a sandbox has only root, because {}", problem.get<std::string>());
  }
  expect(run_script("id -u", {{"user", "user"}}), "stdout", "1000\n");
  return "a sandbox has root and `user`";
}

std::string check_memory(const Json& daemon) {
  expect(run_script("dd if=/dev/zero of=/dev/null bs=256M count=1", with_limit("memory", "16M")), "status",
         "out_of_memory");
  return fmt::format("enforced by cgroup {}; the default is {}", daemon.at("cgroups").get<std::string>(),
                     format_size(daemon.at("default_limits").at("memory")));
}

std::string check_pids(const Json& daemon) {
  const Json job =
      run_script("for i in 1 2 3 4 5 6 7 8; do sleep 9 & done; echo all started", with_limit("pids", 6));
  expect(job, "stdout", "");
  return fmt::format("enforced; the default is {}", daemon.at("default_limits").at("pids").dump());
}

std::string check_cpus(const Json& /*daemon*/) {
  expect(run_script("nproc", with_limit("cpus", 1)), "stdout", "1\n");
  return "enforced";
}

std::string check_disk(const Json& daemon) {
  const Json job = run_script("head -c 8000000 /dev/zero > big", with_limit("disk", "1M"));
  if (job.at("exit_code") == 0) expect(job, "status", "interrupted");
  return fmt::format("enforced by {}; the default is {}", daemon.at("disk_enforcement").get<std::string>(),
                     format_size(daemon.at("default_limits").at("disk")));
}

std::string check_mount(const Json& /*daemon*/) {
  const std::string directory = make_temporary_dir("cubby-doctor");
  const Rollback remove{[&] { remove_tree(AT_FDCWD, directory); }};
  const Json mount{{"host", real_path(directory)}, {"guest", "/mnt"}};
  expect(run_script("echo ok > /mnt/trial", {{"sandbox", {{"mounts", Json::array({mount})}}}}), "exit_code",
         0);
  if (read_file(AT_FDCWD, directory + "/trial") != "ok\n") {
    fail(Errc::unsupported, "a write to a mount did not reach the host");
  }
  return "a directory can be shared";
}

std::string check_history(const Json& daemon) {
  const char* script =
      "mkdir d; echo 1 > d/f; id=$(cubby checkpoint); rm -r d; cubby restore $id --path d >&2; cat d/f";
  expect(run_script(script), "stdout", "1\n");
  return daemon.at("watches_files") == true ? "changes are found by inotify"
                                            : "changes are found by scanning what a sandbox has written; "
                                              "inotify would need Linux 6.5 and history.watches";
}

std::string check_kernel(const Json& daemon) {
  const std::string tier = daemon.value("default_isolation", "container");
  if (is_emulated(daemon, tier))
    fail(Errc::unsupported, "microVMs are emulated, which is no security boundary; use KVM, or gvisor");
  if (tier != "container") return "sandboxes have a kernel of their own by default";
  fail(Errc::unsupported, "{}", kSharedKernel);
}

// A shell keeps a word that is in no file.
std::string try_memory(const Json& daemon, const char* tier) {
  require_tier(daemon, tier, "memory_problem");
  const std::string target =
      sandbox_target(call("POST", "/v1/sandboxes", {{"isolation", tier}, {"ttl_ms", 120'000}}).at("name"));
  const Rollback remove{[&] { call("DELETE", target); }};
  const std::string job =
      call("POST", target + "/jobs",
           {{"command", {"sh", "-c", "word=kept; read line; echo $word"}}, {"stdin", true}, {"detach", true}})
          .at("job");
  Connection sleeping("POST", target + "/sleep");
  sleeping.end_body();
  if (const Json problem = Json::parse(sleeping.read_all()).at("sleep_problem"); problem.is_string())
    throw Error(Errc::unsupported, problem);
  call("POST", fmt::format("{}/jobs/{}/input?close=true", target, job));
  expect(call("POST", fmt::format("{}/jobs/{}/attach", target, job)), "stdout", "kept\n");
  return "a process hibernates, and goes on";
}

std::string check_criu(const Json& daemon) {
  if (daemon.value("min_isolation", "container") != "container")
    return "not needed: no sandbox is a container";
  return try_memory(daemon, "container");
}

constexpr auto kChecks = std::to_array<Check>({
    {"sandbox", true, check_sandbox},
    {"filter", true, check_filter},
    {"network", true, check_network},
    {"gateway", false, check_gateway},
    {"terminal", false, check_terminal},
    {"users", false, check_users},
    {"mount", false, check_mount},
    {"history", false, check_history},
    {"memory limit", false, check_memory},
    {"pids limit", false, check_pids},
    {"cpus limit", false, check_cpus},
    {"disk limit", false, check_disk},
    {"own kernel", false, check_kernel},
    {"gvisor", false, [](const Json& daemon) { return try_tier(daemon, "gvisor"); }},
    {"gvisor sleep", false, [](const Json& daemon) { return try_memory(daemon, "gvisor"); }},
    {"criu sleep", false, check_criu},
    {"microvm", false, [](const Json& daemon) { return try_tier(daemon, "microvm"); }},
    {"isolate", false, [](const Json& daemon) { return try_tier(daemon, "isolate"); }},
});

class Report {
 public:
  explicit Report(bool wants_json) : wants_json_(wants_json) {}

  // False if nothing more can work.
  bool add(const char* name, bool required, const std::function<std::string()>& run) {
    constexpr int kRed = 31;
    constexpr int kGreen = 32;
    constexpr int kYellow = 33;
    std::string status = "ok";
    std::string detail;
    int colour = kGreen;
    try {
      detail = run();
    } catch (const Error& error) {
      status = required ? "failed" : "missing";
      colour = required ? kRed : kYellow;
      detail = error.what();
      usable_ = usable_ && !required;
    }
    checks_.push_back({{"name", name}, {"status", status}, {"detail", detail}});
    if (!wants_json_) {
      print(fmt::format("{}  {:<12}  {}\n", coloured(fmt::format("{:<7}", status), colour), name,
                        printable(detail)));
    }
    return usable_;
  }

  int finish() const {
    if (wants_json_) print_json({{"usable", usable_}, {"checks", checks_}});
    return usable_ ? 0 : 1;
  }

 private:
  bool wants_json_;
  bool usable_ = true;
  Json checks_ = Json::array();
};

}  // namespace

int doctor_command(const Arguments& arguments) {
  Report report(arguments.has("--json"));
  Json daemon;
  bool usable = report.add("daemon", true, [&] {
    daemon = call("GET", "/v1/daemon");
    return fmt::format("version {}, {}, in {}{}", daemon.at("version").get<std::string>(),
                       daemon.at("rootless") == true ? "rootless" : "as root",
                       daemon.at("home").get<std::string>(), logout_note(daemon));
  });
  for (const Check& check : kChecks) {
    if (usable) usable = report.add(check.name, check.required, [&] { return check.run(daemon); });
  }
  return report.finish();
}

}  // namespace cubby::cli
