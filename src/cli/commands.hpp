// Every command, as data. Parsing, help and shell completion all come from this table.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"

namespace cubby::cli {

// The command line itself is wrong, and nothing was tried.
class UsageError : public Error {
 public:
  explicit UsageError(const std::string& message) : Error(Errc::invalid_argument, message) {}
};

// Runs `step`. A value that it finds malformed is a mistake on the command line.
void as_usage(const std::function<void()>& step);

// Options go by their long names, and positional arguments by theirs, such as NAME.
struct Arguments {
  std::map<std::string, std::vector<std::string>, std::less<>> given;
  std::vector<std::string> command;  // the program to run, and its arguments

  bool has(std::string_view name) const { return !all(name).empty(); }
  std::optional<std::string> find(std::string_view name) const;
  const std::string& get(std::string_view name) const { return all(name).at(0); }
  const std::vector<std::string>& all(std::string_view name) const;
};

struct Option {
  std::string_view name;   // --long, or an upper-case name for a positional argument
  std::string_view value;  // what an option takes; empty for a flag
  std::string_view help;
  char letter = 0;
  bool repeats = false;
  bool is_optional = false;  // for a positional argument

  bool is_positional() const { return !name.starts_with('-'); }
};

constexpr Option kDeterministic{
    "--deterministic", "",
    "Fix the clock, randomness, process ids and more, and record; never for real keys"};
constexpr Option kSeed{"--seed", "N", "The same, with this seed (default 0)"};
constexpr Option kRecord{"--record", "", "Keep each command's input and HTTP exchanges, for replay"};
constexpr Option kIgnore{
    .name = "--ignore", .value = "PATH", .help = "Do not compare this file or directory", .repeats = true};
constexpr Option kIgnoreOutput{"--ignore-output", "", "Do not compare stdout and stderr"};

struct Command {
  std::string_view name;  // one word or two
  std::string_view summary;
  std::vector<Option> options;
  std::string_view example;
  int (*run)(const Arguments&);
  bool takes_command = false;
  // It exits with a job's code, so its own failures are 125.
  bool relays_exit_code = false;
  // It works inside a sandbox too, where NAME may be left out.
  bool works_inside = false;
  bool command_is_optional = false;
};

const std::vector<Command>& commands();
// `executing` has the options of `exec`.
std::vector<Command> environment_commands(const std::vector<Option>& executing);

int run_command(const Arguments& arguments);
int exec_command(const Arguments& arguments);
int shell_command(const Arguments& arguments);
int attach_command(const Arguments& arguments);
int jobs_command(const Arguments& arguments);
int kill_command(const Arguments& arguments);
int logs_command(const Arguments& arguments);

int create_command(const Arguments& arguments);
int ls_command(const Arguments& arguments);
int inspect_command(const Arguments& arguments);
int stop_command(const Arguments& arguments);
int rm_command(const Arguments& arguments);
int sleep_command(const Arguments& arguments);
int wake_command(const Arguments& arguments);
int pool_set_command(const Arguments& arguments);
int pool_ls_command(const Arguments& arguments);
int pool_rm_command(const Arguments& arguments);
int metrics_command(const Arguments& arguments);
int cp_command(const Arguments& arguments);

int checkpoint_command(const Arguments& arguments);
int history_command(const Arguments& arguments);
int diff_command(const Arguments& arguments);
int undo_command(const Arguments& arguments);
int restore_command(const Arguments& arguments);
int fork_command(const Arguments& arguments);
int apply_command(const Arguments& arguments);
int sync_command(const Arguments& arguments);
int export_command(const Arguments& arguments);
int import_command(const Arguments& arguments);
int replay_command(const Arguments& arguments);
// `run` with --repeat.
int repeat_command(const Arguments& arguments);
int gc_command(const Arguments& arguments);
int fsck_command(const Arguments& arguments);

int image_pull_command(const Arguments& arguments);
int image_import_command(const Arguments& arguments);
int image_build_command(const Arguments& arguments);
int image_ls_command(const Arguments& arguments);
int image_rm_command(const Arguments& arguments);

int net_allow_command(const Arguments& arguments);
int net_revoke_command(const Arguments& arguments);
int net_log_command(const Arguments& arguments);
int share_command(const Arguments& arguments);
int unshare_command(const Arguments& arguments);
int forward_command(const Arguments& arguments);
int service_add_command(const Arguments& arguments);
int service_ls_command(const Arguments& arguments);
int service_logs_command(const Arguments& arguments);
int service_restart_command(const Arguments& arguments);
int service_rm_command(const Arguments& arguments);
int secret_set_command(const Arguments& arguments);
int secret_ls_command(const Arguments& arguments);
int secret_rm_command(const Arguments& arguments);
int key_create_command(const Arguments& arguments);
int key_ls_command(const Arguments& arguments);
int key_rm_command(const Arguments& arguments);

int state_put_command(const Arguments& arguments);
int state_get_command(const Arguments& arguments);
int state_ls_command(const Arguments& arguments);
int state_rm_command(const Arguments& arguments);
int volume_create_command(const Arguments& arguments);
int volume_ls_command(const Arguments& arguments);
int volume_rm_command(const Arguments& arguments);
int env_validate_command(const Arguments& arguments);
int env_create_command(const Arguments& arguments);
int env_ls_command(const Arguments& arguments);
int env_inspect_command(const Arguments& arguments);
int env_rm_command(const Arguments& arguments);
int env_exec_command(const Arguments& arguments);
int env_logs_command(const Arguments& arguments);
int env_diagnose_command(const Arguments& arguments);
int env_share_command(const Arguments& arguments);
int env_unshare_command(const Arguments& arguments);
int env_checkpoint_command(const Arguments& arguments);
int env_history_command(const Arguments& arguments);
int env_diff_command(const Arguments& arguments);
int env_restore_command(const Arguments& arguments);
int env_fork_command(const Arguments& arguments);
int env_replay_command(const Arguments& arguments);

int mcp_command(const Arguments& arguments);
int e2b_env_command(const Arguments& arguments);
int e2b_interpreter_command(const Arguments& arguments);

int serve_command(const Arguments& arguments);
int daemon_start_command(const Arguments& arguments);
int daemon_status_command(const Arguments& arguments);
int daemon_stop_command(const Arguments& arguments);
int doctor_command(const Arguments& arguments);
int setup_command(const Arguments& arguments);
int completion_command(const Arguments& arguments);

}  // namespace cubby::cli
