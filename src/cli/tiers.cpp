#include "cli/tiers.hpp"

#include <unistd.h>

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/rollback.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/client.hpp"
#include "cli/requests.hpp"

namespace cubby::cli {
namespace {

struct Advice {
  const char* flag;
  const char* question;
  const char* tier;
  const char* reason;
  const char* shares;
};

// In the order in which they are asked.
constexpr auto kAdvice = std::to_array<Advice>({
    {"--javascript", "Is it only JavaScript, TypeScript or WebAssembly?", "isolate",
     "it needs no Linux, and an isolate is the quickest way to run such code",
     "V8, in one process that is confined as a container's are, on the host's kernel"},
    {"--trusted", "Is it the trusted code of one user?", "container",
     "only mistakes need containing, and a container runs Linux programs at full speed", "the kernel"},
    {"--untrusted", "Is it other people's code that needs Linux tools?", "gvisor",
     "code that is not trusted should not reach the host's kernel, and gVisor needs no KVM to see to that",
     "the few system calls that gVisor's kernel makes"},
    {"--own-kernel", "Does it need a kernel of its own, or hardware isolation?", "microvm",
     "only a microVM has a whole Linux kernel, with modules and mounts, behind the processor's "
     "virtualization",
     "the hypervisor: KVM, and a QEMU that is confined as a container's processes are"},
});
constexpr const char* kEmulated = "emulated, which is no security boundary";
constexpr std::array kForTrials{"--image", "--copy",  "--include",       "--exclude", "--tool",   "--mount",
                                "--env",   "--allow", "--allow-private", "--secret",  "--memory", "--cpus"};

bool ask(const char* question) {
  while (true) {
    print_to_stderr(fmt::format("{} [y/n] ", question));
    std::string line;
    for (char letter = 0;
         letter != '\n' && line.size() < 100 && read_some(STDIN_FILENO, {&letter, 1}, "an answer") == 1;)
      line += letter;
    if (line.empty() || ::isatty(STDIN_FILENO) == 0) print_to_stderr("\n");
    if (line.empty())
      throw UsageError(
          "there is no answer; give --javascript, --trusted, --untrusted or --own-kernel instead");
    const std::string answer = to_lower(trim(line));
    if (answer == "y" || answer == "yes") return true;
    if (answer == "n" || answer == "no") return false;
  }
}

// The greatest need decides. Code of which nothing is known is taken for other people's.
const Advice& advise(const Arguments& arguments, bool has_answers) {
  std::array<bool, kAdvice.size()> answers{};
  for (std::size_t at = 0; at < answers.size(); ++at)
    answers.at(at) = has_answers ? arguments.has(kAdvice.at(at).flag) : ask(kAdvice.at(at).question);
  for (const std::size_t at : {3U, 2U, 0U, 1U}) {
    if (answers.at(at)) return kAdvice.at(at);
  }
  return kAdvice[2];
}

Json answer_with(const Advice& advice, const Json& daemon) {
  Json answer{{"tier", advice.tier},
              {"reason", advice.reason},
              {"shares", is_emulated(daemon, advice.tier)
                             ? "the kernel, as a container does, since it is emulated here"
                             : advice.shares},
              {"emulated", is_emulated(daemon, advice.tier)},
              {"works", true}};
  try {
    answer["detail"] = try_tier(daemon, advice.tier);
  } catch (const Error& error) {
    answer["works"] = false;
    answer["detail"] = error.what();
  }
  return answer;
}

// What an isolate runs by itself takes `node` elsewhere.
std::vector<std::string> command_on(std::string_view tier, std::vector<std::string> command) {
  constexpr std::array kScripts{".js", ".mjs", ".ts", ".mts"};
  const std::string first = command.at(0);
  if (tier == "isolate" && first == "node" && command.size() > 1) command.erase(command.begin());
  if (tier != "isolate" &&
      (first == "-e" || first == "-p" ||
       std::ranges::any_of(kScripts, [&](const char* ending) { return first.ends_with(ending); })))
    command.insert(command.begin(), "node");
  return command;
}

// A tier's first sandbox may take far longer than any later one, so it is not the one that is timed.
Json run_trial(const Arguments& arguments, const Json& daemon, const std::string& tier) {
  Json trial{{"tier", tier}, {"emulated", is_emulated(daemon, tier)}, {"problem", nullptr}};
  Json job = job_request(arguments, command_on(tier, arguments.command), /*has_terminal=*/false);
  if (!job.contains("timeout_ms")) job["timeout_ms"] = 600'000;
  try {
    if (arguments.has("--untrusted") && (tier == "container" || is_emulated(daemon, tier)))
      fail(Errc::permission_denied, "not tried, since the code is not trusted");
    require_tier(daemon, tier);
    const Json wishes{{"isolation", tier}, {"ttl_ms", job.at("timeout_ms").get<std::uint64_t>() + 60'000}};
    call("DELETE", sandbox_target(create_sandbox(arguments, wishes).at("name")));
    const auto began = std::chrono::steady_clock::now();
    const std::string target = sandbox_target(create_sandbox(arguments, wishes).at("name"));
    trial["start_ms"] =
        static_cast<double>((std::chrono::steady_clock::now() - began) / std::chrono::microseconds(100)) / 10;
    const Rollback remove{[&] { call("DELETE", target); }};
    const Json result = call("POST", target + "/jobs", job);
    for (const char* key : {"duration_ms", "peak_memory", "status", "exit_code", "stdout", "stderr"})
      trial[key] = result.at(key);
  } catch (const Error& error) {
    trial["problem"] = error.what();
  }
  return trial;
}

Row row_of(const Json& trial) {
  const std::string tier =
      trial.at("tier").get<std::string>() + (trial.at("emulated") == true ? " (emulated)" : "");
  if (trial.at("problem").is_string()) return {tier, "-", "-", "-", trial.at("problem")};
  const bool has_failed = trial.at("exit_code") != 0;
  const std::string complaints = trial.at("stderr");
  const std::string said = trial.at(has_failed && !complaints.empty() ? "stderr" : "stdout");
  const std::vector<std::string_view> lines = split(trim(said), '\n');
  // A stack, or Node's version, follows the line that says what went wrong.
  const auto error = std::ranges::find_if(lines.rbegin(), lines.rend(), [&](std::string_view line) {
    return has_failed && line.find("Error") != std::string_view::npos && !line.starts_with(' ');
  });
  const std::string_view last = error == lines.rend() ? lines.back() : *error;
  const std::string ending = trial.at("status") == "exited" ? "exit " + trial.at("exit_code").dump()
                                                            : trial.at("status").get<std::string>();
  const auto millis = [&](const char* key) { return fmt::format("{:.1f} ms", trial.at(key).get<double>()); };
  return {tier, millis("start_ms"), millis("duration_ms"),
          fmt::format("{} MiB", (trial.at("peak_memory").get<std::uint64_t>() + 1_MiB - 1) / 1_MiB),
          last.empty() ? ending
                       : fmt::format("{}: {}{}", ending, last.substr(0, 60), last.size() > 60 ? "..." : "")};
}

int choose(const Arguments& arguments) {
  const bool tries = arguments.has("--try");
  if (tries == arguments.command.empty())
    throw UsageError(tries ? "--try needs a command, after --" : "a command needs --try");
  if (arguments.has("--trusted") && arguments.has("--untrusted"))
    throw UsageError("give --trusted or --untrusted, not both");
  for (const char* name : kForTrials) {
    if (!tries && arguments.has(name)) throw UsageError(fmt::format("{} needs --try", name));
  }
  check_sandbox_options(arguments);
  const bool has_answers =
      std::ranges::any_of(kAdvice, [&](const Advice& advice) { return arguments.has(advice.flag); });
  const Advice* advice = has_answers || !tries ? &advise(arguments, has_answers) : nullptr;

  const Json daemon = call("GET", "/v1/daemon");
  Json answer = advice != nullptr ? answer_with(*advice, daemon) : Json::object();
  if (tries) {
    // A mistake in these is no tier's problem.
    sandbox_request(arguments);
    for (const char* tier : kTiers) answer["trials"].push_back(run_trial(arguments, daemon, tier));
  }
  if (arguments.has("--json")) {
    print_json(answer);
    return 0;
  }
  if (advice != nullptr) {
    print_table({{"Use", fmt::format("--isolation {}", advice->tier)},
                 {"Because", advice->reason},
                 {"It shares", answer.at("shares")},
                 {"Works here", fmt::format("{}: {}", answer.at("works") == true ? "yes" : "no",
                                            answer.at("detail").get<std::string>())}});
    if (tries) print("\n");
  }
  if (tries)
    print_list(answer.at("trials"), /*as_json=*/false, {"TIER", "START", "RUN", "MEMORY", "RESULT"}, row_of);
  return 0;
}

}  // namespace

void require_tier(const Json& daemon, const std::string& tier, const char* member) {
  if (!daemon.contains("tiers") || !daemon.at("tiers").contains(tier))
    fail(Errc::unsupported, "the daemon is of an older release; run `cubby daemon stop`");
  if (const Json& problem = daemon.at("tiers").at(tier).at(member); problem.is_string())
    throw Error(Errc::unsupported, problem);
}

bool is_emulated(const Json& daemon, const std::string& tier) {
  return daemon.value("tiers", Json::object()).value(tier, Json::object()).value("emulated", false);
}

std::string try_tier(const Json& daemon, const std::string& tier) {
  require_tier(daemon, tier);
  const Json command =
      tier == "isolate" ? Json{"-p", "'ok'"} : Json{"sh", "-c", "echo ok > /tmp/trial && cat /tmp/trial"};
  const Json job = call("POST", "/v1/run",
                        {{"command", command}, {"timeout_ms", 30'000}, {"sandbox", {{"isolation", tier}}}});
  if (job.at("stdout") != "ok\n") {
    fail(Errc::unsupported, "a trial ended as {}, with {}; please report this", job.at("status").dump(),
         in_quotes(job.value("reason", Json()).is_string() ? job.value("reason", "")
                                                           : job.value("stderr", "")));
  }
  if (tier == "microvm")
    return fmt::format("QEMU runs a sandbox, {}", is_emulated(daemon, tier) ? kEmulated : "on KVM");
  if (tier == "isolate") return "V8 runs a script";
  return tier == "gvisor" ? "runsc runs a sandbox" : "a container runs a command";
}

Command choose_command(const std::vector<Option>& creating) {
  std::vector<Option> options;
  options.reserve(kAdvice.size() + creating.size());
  for (const Advice& advice : kAdvice) options.push_back({advice.flag, "", advice.question});
  options.push_back({"--try", "", "Run the command on each tier, with the options below, and compare"});
  std::ranges::copy_if(creating, std::back_inserter(options),
                       [&](const Option& option) { return std::ranges::count(kForTrials, option.name) > 0; });
  options.push_back({"--timeout", "DURATION", "End the command after this long (default 10m)"});
  options.push_back({"--json", "", "Print JSON"});
  return {.name = "choose",
          .summary =
              "Find the isolation tier that fits; each flag says yes to a question, and with none, it asks",
          .options = options,
          .example = "cubby choose --try --copy . -- python3 main.py",
          .run = choose,
          .takes_command = true,
          .command_is_optional = true};
}

}  // namespace cubby::cli
