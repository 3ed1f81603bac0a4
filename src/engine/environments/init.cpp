#include "engine/environments/init.hpp"

#include "async/together.hpp"
#include "base/text.hpp"
#include "engine/environments/health.hpp"
#include "engine/environments/logs.hpp"

namespace cubby::engine {
namespace {

using namespace std::chrono_literals;
using blueprint::Init;

constexpr auto kInitPatience = 30min;
constexpr std::string_view kPlaceInInput = "psql:<stdin>:";
// The script is put in a file first, so that its commands cannot read it as their input.
constexpr const char* kRunScript = R"(f=/tmp/.cubby-init; cat > $f && chmod 700 $f || exit
case $(head -c 2 $f) in '#!') $f ;; *) sh -e $f ;; esac < /dev/null
status=$?; rm -f $f; exit $status)";

sandbox::Command psql(const Member& member, const char* option, const char* value) {
  const sandbox::Settings& settings = member.sandbox->settings();
  const std::string user = variable_of(settings, "POSTGRES_USER", "postgres");
  sandbox::Command command{
      .argv = {"psql", "--no-psqlrc", "--no-password", "--quiet", "--set=ON_ERROR_STOP=1", option, value},
      .env = {{"PGHOST", "127.0.0.1"},
              {"PGUSER", user},
              {"PGPASSWORD", variable_of(settings, "POSTGRES_PASSWORD", "")},
              {"PGDATABASE", variable_of(settings, "POSTGRES_DB", user)}}};
  if (member.plan.port != 0) command.env["PGPORT"] = std::to_string(member.plan.port);
  std::erase_if(command.env, [&](const auto& variable) { return settings.env.contains(variable.first); });
  return command;
}

Task<> feed(std::shared_ptr<sandbox::Job> job, std::string script) {
  co_await job->task()->write_input(std::move(script));
  if (job->running()) job->close_input();
}

Task<> await_end(Environment& environment, SandboxPtr sandbox, std::shared_ptr<sandbox::Job> job) {
  for (bool has_ended = false; !has_ended;) {
    if (!environment.interruption.empty()) co_await sandbox->kill_job(job);
    has_ended = co_await job->task()->ended_by(Clock::now() + 100ms);
  }
  co_await job->finished();
}

Finding describe_failure(const Init& init, const store::JobRecord& job, std::vector<std::string> output) {
  const std::string name = init.file.empty() ? "its init script" : printable(init.file);
  Finding finding{.cause = "init_failed",
                  .message = fmt::format("{} exited with code {}", name, job.exit_code),
                  .fix = fmt::format("Mend {}, and create the environment again.", name)};
  if (job.status == store::JobStatus::timed_out)
    finding.message = fmt::format("{} took over {}", name, format_duration(kInitPatience));
  if (job.status == store::JobStatus::out_of_memory) {
    finding = {.cause = "out_of_memory",
               .message = name + " ran out of memory",
               .fix = "Give the service more `memory`."};
  }
  for (const std::string& line : output) {
    if (!line.starts_with(kPlaceInInput) || line.find("NOTICE:") != std::string::npos) continue;
    const auto [number, error] = cut(std::string_view(line).substr(kPlaceInInput.size()), ':');
    finding.message = fmt::format("{} failed at line {}: {}", name, number, trim(error));
  }
  finding.evidence = std::move(output);
  return finding;
}

}  // namespace

Task<> run_init(Environment& environment, Member& member, Init init) {
  const SandboxPtr sandbox = member.sandbox;
  sandbox::Command command{.argv = {"/bin/sh", "-c", kRunScript}};
  if (init.type == Init::Type::sql) command = psql(member, "--file", "-");
  command.has_input = command.input_is_tied = true;
  command.timeout = kInitPatience;
  std::shared_ptr<sandbox::Job> job;
  try {
    job = (co_await sandbox->start_job(command)).job;
  } catch (const Error& error) {
    throw StartFailure(
        {.cause = "init_failed",
         .message = fmt::format("its init cannot run: {}", error.what()),
         .fix =
             "An init of type sql needs psql in the service's image, and one of type shell needs /bin/sh."});
  }
  member.plan.init_jobs.push_back(job->record().id);
  std::vector<Task<>> both;
  both.push_back(feed(job, init.script));
  both.push_back(await_end(environment, sandbox, job));
  co_await together(std::move(both));
  environment.check_uninterrupted();
  if (job->record().status == store::JobStatus::exited && job->record().exit_code == 0) co_return;
  std::vector<std::string> output = co_await last_lines(sandbox, job);
  throw StartFailure(describe_failure(init, job->record(), std::move(output)));
}

Task<std::string> count_connections(SandboxPtr sandbox) {
  std::string table;
  try {
    sandbox::FileRequest request{.path = "/proc/net/snmp"};
    const auto operation = co_await sandbox->start_file_operation(std::move(request));
    table = co_await operation->read_all(64_KiB);
  } catch (const Error&) {
    co_return "";
  }
  // The second row that is about TCP has the values, and ActiveOpens is the fifth.
  const std::vector<std::string_view> cells =
      words(std::string_view(table).substr(std::min(table.rfind("\nTcp:"), table.size())));
  co_return cells.size() > 5 ? std::string(cells[5]) : "";
}

Task<> make_forks_cheap(Member& database) {
  sandbox::Command command =
      psql(database, "--command", "ALTER SYSTEM SET recovery_init_sync_method = 'syncfs'");
  command.timeout = 10s;
  co_await database.sandbox->probe(command);
}

}  // namespace cubby::engine
