#include "cli/commands.hpp"

#include <algorithm>

#include "cli/bucket_commands.hpp"
#include "cli/tiers.hpp"

namespace cubby::cli {
namespace {

using Options = std::vector<Option>;

constexpr bool kRepeats = true;
constexpr Option kName{"NAME", "", "The sandbox"};
constexpr Option kNames{"NAME", "", "The sandboxes", 0, kRepeats};
constexpr Option kJob{"JOB", "", "The job's id, as `cubby jobs` shows it"};
constexpr Option kJson{"--json", "", "Print JSON"};
constexpr Option kMove{"--isolation", "TIER",
                       "Move the files to this tier: container, gvisor, microvm or isolate"};

Options operator+(Options first, const Options& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

constexpr Option optional(std::string_view name, std::string_view help) {
  return {.name = name, .help = help, .is_optional = true};
}

std::vector<Command> history_commands() {
  const auto also_inside = [](Command command) {
    command.works_inside = true;
    return command;
  };
  const Options going_back{
      {"--path", "PATH", "Only this file or directory; processes keep running", 0, kRepeats},
      {"--discard", "", "Go back even if the present files cannot be saved"},
      {"--keep-state", "", "Leave the documents of the sandbox's space as they are"},
      kJson};
  const Option folder = optional("DIR", "The folder (default: the one that was copied)");
  return {
      also_inside({"checkpoint",
                   "Save a sandbox's files, and print the checkpoint's id",
                   {kName,
                    optional("LABEL", "A name for it"),
                    {"--memory", "", "Save its running processes too"},
                    {"--sync", "", "Wait until the bucket has it"},
                    kJson},
                   "cubby checkpoint dev before-upgrade",
                   checkpoint_command}),
      also_inside({"history",
                   "Show a sandbox's checkpoints, newest first",
                   {kName, kJson},
                   "cubby history dev",
                   history_command}),
      also_inside({"diff",
                   "List the files that differ between two checkpoints",
                   {kName,
                    optional("FROM", "A checkpoint (default: the sandbox's creation)"),
                    optional("TO", "A checkpoint (default: now)"),
                    {"--patch", "", "Print a patch of /workspace that `git apply` takes", 'p'},
                    {"--path", "PATH", "Only this file or directory"},
                    kJson},
                   "cubby diff dev before-upgrade --patch",
                   diff_command}),
      also_inside({"undo", "Take back the last change to a sandbox's files", Options{kName} + going_back,
                   "cubby undo dev", undo_command}),
      also_inside({"restore",
                   "End a sandbox's processes, and put its files and any saved ones back as they were",
                   Options{kName,
                           {"REF", "", "A checkpoint's label, or the start of its id"},
                           {"--files-only", "", "Do without the checkpoint's memory"}} +
                       going_back,
                   "cubby restore dev before-upgrade --path src", restore_command}),
      {"fork",
       "Make sandboxes that start with another's files and settings",
       {{"NAME[@REF]", "", "The sandbox, as it is now or at a checkpoint"},
        {"NEW", "", "The new sandbox's name"},
        {"--count", "N", "Make NEW-1 to NEW-N"},
        {"--memory", "", "Each also goes on with its running processes"},
        kMove,
        {"--seed", "N", "Make it deterministic with this seed, and start a recording of its own"},
        {"--record", "", "Start a recording of its own, without a seed"},
        kJson},
       "cubby fork dev@before-upgrade try --count 3",
       fork_command},
      {"apply",
       "Bring the changes in a sandbox's /workspace to a folder of this machine",
       {kName, folder, {"--dry-run", "", "Only list them"}, kJson},
       "cubby apply dev --dry-run",
       apply_command},
      {"sync",
       "Bring the changes in a folder of this machine to a sandbox's /workspace",
       {kName, folder, kJson},
       "cubby sync dev",
       sync_command},
      {"export",
       "Write a sandbox and its history to a file",
       {{"NAME", "", "The sandbox; with --oci, NAME@REF is one of its checkpoints"},
        {"FILE", "", "A path, or - for stdout"},
        {"--oci", "", "Write only its files, as an OCI image: a tar, or a layout if FILE is a directory"},
        {"--memory", "", "Also write its running processes"},
        {"--har", "", "Write only its recorded HTTP exchanges, as an HTTP Archive"},
        kJson},
       "cubby export dev dev.cubby",
       export_command},
      {"import",
       "Make a sandbox from an export",
       {{"FILE", "", "A path, or - for stdin"},
        optional("NAME", "Its name (default: the one that it had)"),
        kMove,
        {"--trust-memory", "",
         "Restore memory from another home; whoever made the file then controls this machine"},
        kJson},
       "cubby import dev.cubby dev-2",
       import_command},
      {"replay",
       "Run a recorded sandbox's commands again in a fork, and show the first difference",
       {kName,
        {"--from", "REF", "Start at this checkpoint (default: where the recording begins)"},
        kIgnore,
        kIgnoreOutput,
        kJson},
       "cubby replay dev",
       replay_command},
      {"gc",
       "Thin old checkpoints, and free the disk that nothing needs",
       {{"--caches", "", "Also forget all installed dependencies and steps of builds"}, kJson},
       "cubby gc",
       gc_command},
      {"fsck", "Check every checkpoint's files against their hashes", {kJson}, "cubby fsck", fsck_command}};
}

std::vector<Command> network_commands() {
  constexpr Option kPort{"PORT", "", "A port of the sandbox"};
  return {{"net allow",
           "Let a sandbox reach more hosts, from now on",
           {kName,
            {"RULE", "", "As for --allow, or HOST:PORT=ADDR:PORT for a route", 0, kRepeats, true},
            {"--private", "", "The hosts may be at private addresses"},
            {"--secret", "NAME", "Give its next commands this secret's placeholder", 0, kRepeats},
            kJson},
           "cubby net allow dev api.example.com @pip",
           net_allow_command},
          {"net revoke",
           "Take rules back, and close the connections that they allowed",
           {kName,
            {"RULE", "", "A rule as `cubby inspect` shows it, or a secret's name", 0, kRepeats, true},
            {"--secret", "NAME", "Take this secret back", 0, kRepeats},
            kJson},
           "cubby net revoke dev api.example.com",
           net_revoke_command},
          {"net log",
           "Show a sandbox's recent connections and refusals",
           {kName, kJson},
           "cubby net log dev",
           net_log_command},
          {"share",
           "Print a URL for a port of a sandbox",
           {kName,
            kPort,
            {"--ttl", "DURATION", "The URL stops working after this long"},
            {"--public", "", "It needs no token"},
            kJson},
           "cubby share dev 8000 --ttl 1h",
           share_command},
          {"unshare",
           "Revoke every URL of a port",
           {kName, kPort, kJson},
           "cubby unshare dev 8000",
           unshare_command},
          {"forward",
           "Carry TCP from a port of this machine to a port of a sandbox, until interrupted",
           {kName, {"[LOCAL:]PORT", "", "LOCAL is a port of 127.0.0.1, 0 for any, or ADDR:PORT"}, kJson},
           "cubby forward dev 15432:5432",
           forward_command}};
}

std::vector<Command> service_commands(const Options& running) {
  constexpr Option kService{"SERVICE", "", "The service's name"};
  return {
      {"service add", "Keep a command running whenever a sandbox does",
       Options{
           kName,
           kService,
           {"--port", "PORT", "It is ready when this port answers; wait for that"},
           {"--every", "DURATION", "Run it to its end now and at this period, and wake the sandbox for that"},
           {"--keep-awake", "", "The sandbox does not sleep by itself while it has this service"}} +
           running + Options{kJson},
       "cubby service add dev web --port 8000 -- python3 -u -m http.server", service_add_command, true},
      {"service ls", "List a sandbox's services", {kName, kJson}, "cubby service ls dev", service_ls_command},
      {"service logs",
       "Print the output of a service's latest run",
       {kName, kService, {"--follow", "", "Go on as it writes, over restarts too", 'f'}, kJson},
       "cubby service logs dev web -f",
       service_logs_command},
      {"service restart",
       "End a service, and start it again",
       {kName, kService, kJson},
       "cubby service restart dev web",
       service_restart_command},
      {"service rm",
       "End a service, and forget it",
       {kName, kService, kJson},
       "cubby service rm dev web",
       service_rm_command}};
}

std::vector<Command> sleep_commands() {
  return {{"sleep",
           "Hibernate sandboxes now; whatever needs one wakes it",
           {kNames, kJson},
           "cubby sleep dev",
           sleep_command},
          {"wake", "Wake sandboxes, or start them", {kNames, kJson}, "cubby wake dev", wake_command},
          {"pool set",
           "Keep copies of a sandbox ready for --pool",
           {{"POOL", "", "The pool's name"},
            {"--from", "NAME[@REF]", "The sandbox, as it is now or at a checkpoint"},
            {"--size", "N", "How many to keep ready"},
            kJson},
           "cubby pool set python --from dev --size 4",
           pool_set_command},
          {"pool ls", "List pools", {kJson}, "cubby pool ls", pool_ls_command},
          {"pool rm",
           "Remove pools, and the copies that are still in them",
           {{"POOL", "", "The pools", 0, kRepeats},
            {"--force", "", "A pool that does not exist is no error", 'f'},
            kJson},
           "cubby pool rm python",
           pool_rm_command},
          {"metrics", "Print what Prometheus reads at /metrics", {}, "cubby metrics", metrics_command}};
}

std::vector<Command> credential_commands() {
  constexpr Option kSecret{"NAME", "", "The variable that holds its placeholder in a sandbox"};
  constexpr Option kKey{"NAME", "", "The key's name"};
  return {{"secret set",
           "Store or rotate a secret, whose value comes on stdin",
           {kSecret,
            {"--host", "HOST[:PORT]", "A host that may be sent it; *.DOMAIN works too", 0, kRepeats},
            kJson},
           "cubby secret set API_TOKEN --host api.example.com < token.txt",
           secret_set_command},
          {"secret ls", "List secrets, without their values", {kJson}, "cubby secret ls", secret_ls_command},
          {"secret rm", "Remove a secret", {kSecret, kJson}, "cubby secret rm API_TOKEN", secret_rm_command},
          {"serve",
           "Run the daemon in the foreground, and serve the API over TCP",
           {{"--listen", "ADDR:PORT", "Where (default: api.listen in config.yaml)"},
            {"--tls-cert", "FILE", "Its certificate chain, as PEM"},
            {"--tls-key", "FILE", "The certificate's key"}},
           "cubby serve --listen 0.0.0.0:7443 --tls-cert cert.pem --tls-key key.pem",
           serve_command},
          {"key create",
           "Make an API key, and print it this once",
           {kKey,
            {"--admin", "", "It may use host paths, private rules and routes, and manage keys"},
            {"--max-sandboxes", "N", "The most that it may have"},
            {"--max-memory", "SIZE", "The most that their memory limits may add up to"},
            {"--allow", "RULE", "What it may allow its sandboxes (default: nothing; for an admin, anything)",
             0, kRepeats},
            kJson},
           "cubby key create ci --max-sandboxes 20 --allow '*.example.com'",
           key_create_command},
          {"key ls", "List API keys", {kJson}, "cubby key ls", key_ls_command},
          {"key rm",
           "Revoke an API key, and stop its sandboxes",
           {kKey, {"--purge", "", "Also remove its sandboxes, and all else that it has"}, kJson},
           "cubby key rm ci",
           key_rm_command}};
}

std::vector<Command> image_commands(const Options& surroundings) {
  constexpr Option kImage{"REF", "",
                          "The image's name, such as debian:12 or registry.example.com/team/app:v1"};
  return {{"image pull",
           "Fetch an image from its registry",
           {kImage, kJson},
           "cubby image pull python:3.12-slim",
           image_pull_command},
          {"image import",
           "Make an image from an OCI layout, a `docker save` archive, or a root file system",
           {{"PATH", "", "A directory, a tar archive, or - for stdin"},
            kImage,
            {"--select", "NAME", "Which of the archive's images (default: the one called REF)"},
            kJson},
           "cubby image import root.tar.gz base:1",
           image_import_command},
          {"image build", "Build an image from a Dockerfile",
           Options{{"DIR", "", "The folder that COPY and ADD read"},
                   {"--tag", "REF", "The image's name, which is required", 't'},
                   {"--file", "FILE", "The Dockerfile (default: DIR/Dockerfile), or - for stdin", 'f'},
                   {"--build-arg", "K=V", "Set an ARG; a bare K takes its value from your environment", 0,
                    kRepeats},
                   {"--target", "STAGE", "Stop at this stage"},
                   {"--no-cache", "", "Do every step again"},
                   {"--pull", "", "Pull the images that it starts from again"},
                   {"--quiet", "", "Show the commands' output only if the build fails", 'q'}} +
               surroundings + Options{kJson},
           "cubby image build . -t app --allow @apt --allow @pip", image_build_command},
          {"image ls", "List images", {kJson}, "cubby image ls", image_ls_command},
          {"image rm",
           "Remove images; their sandboxes keep their files",
           {{"REF", "", "The images", 0, kRepeats},
            {"--force", "", "An image that does not exist is no error", 'f'},
            kJson},
           "cubby image rm app debian:12",
           image_rm_command}};
}

std::vector<Command> state_commands() {
  constexpr Option kSpace{"SPACE", "", "The space's name; it needs no making"};
  constexpr Option kKey{"KEY", "", "The document's key"};
  constexpr Option kVersion{"--if-version", "N", "Only if it is at this version; 0 if it must not exist"};
  return {{"state put",
           "Store a document from stdin, and print its new version",
           {kSpace, kKey, kVersion, kJson},
           "cubby state put agent plan --if-version 3 < plan.json",
           state_put_command},
          {"state get",
           "Print a document",
           {kSpace, kKey, kJson},
           "cubby state get agent plan",
           state_get_command},
          {"state ls",
           "List a space's documents, or the spaces",
           {optional("SPACE", "The space"), kJson},
           "cubby state ls agent",
           state_ls_command},
          {"state rm",
           "Remove a document, or all of a space's",
           {kSpace, optional("KEY", "The document's key"), kVersion, kJson},
           "cubby state rm agent plan",
           state_rm_command},
          {"volume create",
           "Make a directory that outlives sandboxes",
           {{"VOLUME", "", "Its name"}, kJson},
           "cubby volume create datasets",
           volume_create_command},
          {"volume ls", "List volumes", {kJson}, "cubby volume ls", volume_ls_command},
          {"volume rm",
           "Remove volumes that no sandbox has, and their files",
           {{"VOLUME", "", "The volumes", 0, kRepeats},
            {"--force", "", "A volume that does not exist is no error", 'f'},
            kJson},
           "cubby volume rm datasets",
           volume_rm_command}};
}

std::vector<Command> agent_commands(const Options& creating, const Options& reaching) {
  return {
      {"mcp", "Serve sandboxes to an agent by MCP, on stdin and stdout",
       Options{{"--name", "NAME", "The project's sandbox (default: a name that is made from its folder)"},
               {"--allow-apply", "", "With --copy: let the model write its changes to the folder"},
               {"--allow-image", "REF", "Let the model's blueprints use this image, which must be here", 0,
                kRepeats}} +
           creating,
       "cubby mcp --copy . --deps --allow @pip", mcp_command},
      {"e2b env",
       "Print the variables that point E2B's SDKs and CLI at this daemon",
       {{"--url", "URL", "Where they reach it (default: CUBBY_URL, or a listener on loopback)"},
        {"--allow", "RULE", "From now on, what their sandboxes and builds may reach", 0, kRepeats},
        {"--closed", "", "From now on, nothing"},
        kJson},
       "eval \"$(cubby e2b env)\"",
       e2b_env_command},
      {"e2b interpreter", "Build the template that E2B's code-interpreter SDKs use",
       Options{{"--image", "REF", "On this image, which needs Python and bash (default: the template base)"},
               {"--quiet", "", "Show the commands' output only if the build fails", 'q'}} +
           reaching + Options{kJson},
       "cubby e2b interpreter", e2b_interpreter_command}};
}

std::vector<Command> make_table() {
  const Options environment{
      {"--env", "K=V", "Set a variable; a bare K takes its value from your environment", 'e', kRepeats},
      {"--env-file", "FILE", "Set the variables in a .env file", 0, kRepeats}};
  const Options reaching{
      {"--allow", "RULE",
       "Let it reach HOST, *.DOMAIN, a CIDR or *, with :PORT or on 80 and 443; or @pip, @npm, @apt", 0,
       kRepeats},
      {"--allow-private", "RULE", "The same, for hosts at private addresses", 0, kRepeats},
      {"--route", "HOST:PORT=ADDR:PORT", "Lead its connections to HOST:PORT there instead", 0, kRepeats},
      {"--secret", "NAME", "Give it this secret's placeholder, and allow the secret's hosts", 0, kRepeats}};
  const Options surroundings =
      reaching +
      Options{{"--isolation", "TIER", "container, gvisor, microvm or isolate; `cubby choose` helps"},
              {"--memory", "SIZE", "Memory limit, such as 512M"},
              {"--cpus", "N", "CPU limit, such as 2 or 0.5"},
              {"--pids", "N", "Limit on processes and threads"},
              {"--disk", "SIZE", "Limit on what the sandbox writes, such as 10G"}};
  const Options creating =
      Options{{"--image", "REF", "Start from this image, and pull it if need be (default: host)"},
              {"--kernel", "FILE", "With --isolation microvm: boot this bzImage or vmlinux"},
              {"--copy", "DIR",
               "Copy DIR's contents to /workspace, without what .gitignore and .cubbyignore name"},
              {"--include", "GLOB", "With --copy: copy these although they are ignored", 0, kRepeats},
              {"--exclude", "GLOB", "With --copy: leave these out", 0, kRepeats},
              {"--deps", "", "With --copy: install what its Python and Node manifests name, once"},
              {"--tool", "PROGRAM|DIR", "Share a toolchain from outside /usr, read-only and on PATH", 0,
               kRepeats},
              {"--mount", "HOST:GUEST[:ro]", "Share a directory or file of this machine", 0, kRepeats},
              {"--volume", "VOLUME:GUEST", "Mount a volume, which forks share and no checkpoint has", 0,
               kRepeats},
              {"--state", "SPACE", "Keep this space's documents in its checkpoints"}} +
      surroundings +
      Options{{"--ttl", "DURATION", "Remove the sandbox this long after it is made, such as 1h30m"},
              {"--idle", "DURATION|off", "Sleep after this long without use (default 5m)"},
              {"--pool", "POOL", "Take a ready copy from this pool"},
              {"--no-history", "", "Take no checkpoint unless one is asked for"},
              kDeterministic,
              kSeed,
              kRecord};
  const Options placing{
      {"--workdir", "DIR", "Run in this directory (default /workspace, or the image's)", 'w'},
      {"--user", "USER", "Run as this user (default root, or the image's)", 'u'}};
  const Options executing =
      placing + Options{{"--tty", "", "Give the command a terminal", 't'},
                        {"--no-stdin", "", "Do not forward stdin", 'n'},
                        {"--timeout", "DURATION", "End the command and its children after this long"},
                        {"--detach", "", "Print the job's id and return at once", 'd'},
                        {"--may-sleep", "", "With --detach: the job does not keep the sandbox awake"},
                        {"--json", "", "Print the result, with the output, as JSON"}};
  std::vector<Command> table{
      {"run", "Run a command, or the image's own, in a throwaway sandbox",
       creating + environment +
           Options{{"--entrypoint", "PROGRAM", "Instead of the image's ENTRYPOINT and CMD; '' for none"},
                   {"--repeat", "N", "Run it in N fresh sandboxes, and report whether and where they differ"},
                   kIgnore,
                   kIgnoreOutput} +
           executing,
       "cubby run --copy . -- make test", run_command, true, true},
      {"create", "Make a sandbox that lasts", Options{kName} + creating + environment + Options{kJson},
       "cubby create dev --copy . --memory 2G", create_command},
      {"exec", "Run a command in a sandbox, waking it if need be",
       Options{kName} + environment +
           Options{{"--key", "KEY", "Run it at most once: a repeat gets the first one's result"}} + executing,
       "cubby exec dev --timeout 5m -- python3 -m pytest", exec_command, true, true},
      {"shell", "Open a shell in a sandbox", Options{kName} + environment + placing, "cubby shell dev",
       shell_command, false, true},
      {"jobs", "List a sandbox's running and recent jobs", {kName, kJson}, "cubby jobs dev", jobs_command},
      {"attach",
       "Print a job's output from its start, and exit with its code",
       {kName, kJob, kJson},
       "cubby attach dev \"$(cubby exec dev --detach -- make)\"",
       attach_command,
       false,
       true},
      {"kill",
       "End a job and everything that it started",
       {kName,
        kJob,
        {"--signal", "SIGNAL", "Only send this signal to its process group, such as TERM", 's'},
        kJson},
       "cubby kill dev k3x9q2m7w1ab",
       kill_command},
      {"logs",
       "Show a sandbox's journal: each command with its result and cost",
       {kName, {"--follow", "", "Go on to show each job as it ends", 'f'}, kJson},
       "cubby logs dev -f",
       logs_command},
      {"cp",
       "Copy files into or out of a sandbox, as cp -a does",
       {{"SRC", "", "A path, NAME:PATH, NAME@REF:PATH, or - for stdin"},
        {"DST", "", "A path, NAME:PATH, or - for stdout"},
        {"--user", "USER", "Read or write as this user of the sandbox (default root)", 'u'},
        kJson},
       "cubby cp dev:dist/. dist",
       cp_command},
      {"ls",
       "List sandboxes",
       {{"--quiet", "", "Print only names", 'q'}, kJson},
       "cubby ls --json",
       ls_command},
      {"inspect",
       "Show a sandbox's state and settings",
       {kName, kJson},
       "cubby inspect dev",
       inspect_command},
      {"stop",
       "End a sandbox's processes and keep its files",
       {kNames, kJson},
       "cubby stop dev",
       stop_command},
      {"rm",
       "Remove sandboxes and their files",
       {kNames, {"--force", "", "A sandbox that does not exist is no error", 'f'}, kJson},
       "cubby rm dev test",
       rm_command},
      {"doctor",
       "Try each capability of this machine, and say how to get those that are missing",
       {kJson},
       "cubby doctor",
       doctor_command},
      choose_command(creating + environment),
      {"setup",
       "Do the one-time steps that some systems need; run it with sudo",
       {{"--user", "USER", "Set up for this user (default: the one who ran sudo)"},
        {"--dry-run", "", "Only say what would be done"},
        kJson},
       "sudo cubby setup",
       setup_command},
      {"daemon start",
       "Start the daemon now; other commands start it when they need it",
       {kJson},
       "cubby daemon start",
       daemon_start_command},
      {"daemon status",
       "Show whether the daemon runs",
       {kJson},
       "cubby daemon status --json",
       daemon_status_command},
      {"daemon stop",
       "Stop the daemon; sandboxes hibernate where they can, and otherwise stop",
       {kJson},
       "cubby daemon stop",
       daemon_stop_command},
      {"completion",
       "Print a completion script",
       {{"SHELL", "", "bash, zsh or fish"}},
       "source <(cubby completion bash)",
       completion_command},
  };
  for (const std::vector<Command>& group :
       {history_commands(), image_commands(surroundings), network_commands(),
        service_commands(environment + placing), environment_commands(environment + executing),
        sleep_commands(), state_commands(), agent_commands(creating + environment, reaching),
        credential_commands(), bucket_commands()}) {
    table.insert(std::ranges::find(table, "doctor", &Command::name), group.begin(), group.end());
  }
  return table;
}

}  // namespace

const std::vector<Command>& commands() {
  static const std::vector<Command> table = make_table();
  return table;
}

void as_usage(const std::function<void()>& step) {
  try {
    step();
  } catch (const Error& error) {
    if (error.code() == Errc::invalid_argument) throw UsageError(error.what());
    throw;
  }
}

const std::vector<std::string>& Arguments::all(std::string_view name) const {
  static const std::vector<std::string> none;
  const auto found = given.find(name);
  return found == given.end() ? none : found->second;
}

std::optional<std::string> Arguments::find(std::string_view name) const {
  return has(name) ? std::optional(all(name).back()) : std::nullopt;
}

}  // namespace cubby::cli
