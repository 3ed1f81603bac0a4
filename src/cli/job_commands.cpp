// run, exec, shell, attach, jobs, kill and logs.
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cmath>

#include <nlohmann/json.hpp>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/requests.hpp"
#include "cli/session.hpp"
#include "cli/terminal.hpp"

namespace cubby::cli {
namespace {

bool stdin_is_null() {
  const struct stat status = stat_fd(STDIN_FILENO);
  return S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3);
}

// Without root, the host's own directories in /usr cannot be written to.
void hint_at_images(const Arguments& arguments) {
  const std::string line = " " + join(arguments.command, " ");
  const std::size_t apt = std::min(line.find("apt-get "), line.find(" apt "));
  if (line.find(" install", apt) == std::string::npos) return;
  try {
    const auto name = arguments.find("NAME");
    const Json image = name ? call("GET", sandbox_target(*name)).at("image")
                            : Json(arguments.find("--image").value_or("host"));
    if (image != "host" || call("GET", "/v1/daemon").at("rootless") == false) return;
    say("without root, apt cannot install into the host image; it can in a Debian one, as with `--image "
        "debian:12 --allow @apt`");
  } catch (const Error&) {
    return;  // the command's own exit code matters more
  }
}

int start_job(const Arguments& arguments, const std::string& target, Json request) {
  const bool detaches = arguments.has("--detach");
  const bool has_terminal = request.contains("terminal");
  const Json program = request["command"].empty() ? Json() : request["command"][0];
  const SessionOptions options{
      .wants_json = arguments.has("--json"),
      .has_terminal = has_terminal,
      .forwards_input = !detaches && !arguments.has("--no-stdin") && (has_terminal || !stdin_is_null()),
      .owns_job = true,
      .is_throwaway = request.contains("sandbox"),
      .program = program.is_string() ? program.get<std::string>() : ""};
  if (options.forwards_input) request["stdin"] = true;

  Connection connection("POST", target, stream_headers(options.wants_json));
  connection.add_frame(wire::FrameKind::request, request.dump());
  send_project(arguments, request.value("sandbox", Json()), connection);
  if (!detaches) {
    const int exit_code = run_session(connection, options);
    if (exit_code != 0) hint_at_images(arguments);
    return exit_code;
  }

  connection.end_body();
  const Json job = Json::parse(connection.read_all());
  const std::string id = job.at("job");
  if (options.wants_json) {
    print_json(job);
  } else {
    print(id + "\n");
    if (options.is_throwaway) {
      say(fmt::format("`cubby attach {} {}` shows its output", job.at("sandbox").get<std::string>(), id));
    }
  }
  return 0;
}

int exec_in_sandbox(const Arguments& arguments, const std::vector<std::string>& command, bool has_terminal) {
  Json request = job_request(arguments, command, has_terminal);
  add_environment(request, arguments);
  return start_job(arguments, sandbox_target(arguments.get("NAME")) + "/jobs", std::move(request));
}

constexpr std::string_view kJobColumns = "{:<12}  {:<20}  {:<17}  {:>8}  {:>8}  {:>8}  {}\n";

void print_job_heading() {
  print(fmt::format(kJobColumns, "JOB", "STARTED", "STATUS", "TIME", "CPU", "MEMORY", "COMMAND"));
}

std::string job_line(const Json& job) {
  constexpr std::size_t kMaxCommand = 200;
  const bool ended = !job.at("exit_code").is_null();
  const auto time = [&](const char* key) {
    return ended ? format_duration(Millis(std::llround(job.at(key).get<double>()))) : "-";
  };
  std::string status = job.at("status");
  if (ended) status += fmt::format(" {}", job.at("exit_code").get<int>());
  std::string command = shell_join(job.at("command"));
  if (command.size() > kMaxCommand) command = command.substr(0, kMaxCommand) + "...";
  return fmt::format(kJobColumns, job.at("job").get<std::string>(), short_time(job.at("started")), status,
                     time("duration_ms"), time("cpu_ms"), ended ? format_size(job.at("peak_memory")) : "-",
                     printable(command));
}

}  // namespace

int run_command(const Arguments& arguments) {
  if (arguments.has("--repeat")) return repeat_command(arguments);
  if (arguments.has("--ignore") || arguments.has("--ignore-output"))
    throw UsageError("--ignore and --ignore-output need --repeat");
  Json request = job_request(arguments, arguments.command, arguments.has("--tty"));
  request["sandbox"] = sandbox_request(arguments);
  return start_job(arguments, "/v1/run", std::move(request));
}

int exec_command(const Arguments& arguments) {
  return exec_in_sandbox(arguments, arguments.command, arguments.has("--tty"));
}

int shell_command(const Arguments& arguments) {
  // An image's /etc/profile would replace the PATH that its programs are on.
  const bool is_host = call("GET", sandbox_target(arguments.get("NAME"))).at("image") == "host";
  const char* line = is_host ? "exec $SHELL -l" : "command -v bash >/dev/null && exec bash; exec sh";
  return exec_in_sandbox(arguments, {"sh", "-c", line}, ::isatty(STDIN_FILENO) != 0);
}

int attach_command(const Arguments& arguments) {
  const std::string target = job_target(arguments.get("NAME"), arguments.get("JOB"));
  const Json job = call("GET", target);
  const bool interacts =
      job.at("terminal") == true && job.at("status") == "running" && !arguments.has("--json");
  if (const Json size = window_size(); interacts && !size.empty()) {
    try {
      call("POST", target + "/resize", size);
    } catch (const Error& error) {
      if (error.code() != Errc::conflict) throw;  // it has just ended
    }
  }
  const SessionOptions options{
      .wants_json = arguments.has("--json"), .has_terminal = interacts, .forwards_input = interacts};
  Connection connection("POST", target + "/attach", stream_headers(options.wants_json));
  return run_session(connection, options);
}

int jobs_command(const Arguments& arguments) {
  const Json jobs = call("GET", sandbox_target(arguments.get("NAME")) + "/jobs");
  if (arguments.has("--json")) {
    print_json(jobs);
    return 0;
  }
  print_job_heading();
  for (const Json& job : jobs) print(job_line(job));
  return 0;
}

int kill_command(const Arguments& arguments) {
  const std::string target = job_target(arguments.get("NAME"), arguments.get("JOB"));
  const auto signal = arguments.find("--signal");
  if (signal) call("POST", target + "/signal", {{"signal", printable(*signal)}});
  const Json job = signal ? call("GET", target) : call("POST", target + "/kill");
  if (arguments.has("--json")) print_json(job);
  return 0;
}

int logs_command(const Arguments& arguments) {
  const bool follows = arguments.has("--follow");
  const bool wants_json = arguments.has("--json");
  Connection connection("GET",
                        sandbox_target(arguments.get("NAME")) + (follows ? "/logs?follow=true" : "/logs"));
  connection.end_body();
  connection.await_success();
  // A journal that has no end cannot be an array.
  if (wants_json && !follows) {
    print_lines_as_array(connection);
    return 0;
  }
  if (!wants_json) print_job_heading();
  each_batch_of_lines(connection, [&](const std::vector<std::string_view>& lines) {
    for (const std::string_view line : lines) {
      const Json job = Json::parse(line);
      if (job.contains("error")) throw_api_error(line);
      print(wants_json ? fmt::format("{}\n", line) : job_line(job));
    }
  });
  return 0;
}

}  // namespace cubby::cli
