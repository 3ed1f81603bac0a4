#include "sandbox/sandbox.hpp"

#include "async/alarm.hpp"
#include "base/fs.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "base/walk.hpp"
#include "sandbox/recording.hpp"
#include "snapshot/links.hpp"

namespace cubby::sandbox {

using namespace std::chrono_literals;

constexpr auto kStopGrace = 3s;

namespace {

std::vector<std::string> describe(const wire::Start& start) {
  using enum wire::Operation;
  if (start.operation == move) return {"move", start.argv[0], start.argv[1]};
  if (start.operation == remove) return {"remove", start.argv[0]};
  if (start.operation == make_directory) return {"mkdir", start.argv[0]};
  return {start.operation == unpack ? "unpack" : "write", start.argv[0]};
}

}  // namespace

Recorder::Options Sandbox::recorder_options() const {
  Recorder::Options options{.sandbox = record_.id,
                            .ground = settings_.ground(),
                            .is_automatic = settings_.history && !settings_.throwaway,
                            .only_compares = settings_.history && settings_.throwaway,
                            .disk_limit = settings_.limits.disk.value_or(kMaxSize),
                            .excluded = {"/dev", "/proc", "/run", "/sys"},
                            .holds_files = capabilities().has_own_kernel,
                            .is_recorded = settings_.recording != nullptr,
                            .is_disposable = settings_.throwaway};
  for (const isolation::Mount& mount : settings_.all_mounts()) options.excluded.insert(mount.guest);
  return options;
}

Sandbox::Sandbox(const Context& context, store::SandboxRecord record, Settings settings)
    : context_(context),
      record_(std::move(record)),
      settings_(std::move(settings)),
      recorder_(context, recorder_options(),
                {.reach = [this] { return reach_files(); },
                 .is_busy = [this] { return is_busy(); },
                 .running_jobs = [this] { return journal_.running_jobs(); },
                 .before_first_record = [this] { journal_.enroll_now(); },
                 .state = [this] { return context_.spaces.tree(space()); }}),
      journal_(context, record_.id, recorder_,
               {.out_of_memory_kills = [this] { return out_of_memory_kills(); },
                .check_disk = [this] { return check_disk(); },
                .is_hibernated = [this] { return is_hibernated(); },
                .begin_take = [this](wire::Start& start,
                                     const Command& command) { return begin_take(start, command); }}),
      network_(context, record_, [this](const store::Denial& denial) { journal_.note_denial(denial); }),
      services_({.launch = [this](Service service) { return launch_service(std::move(service)); },
                 .kill = [this](std::shared_ptr<Job> job) { return kill_job(std::move(job)); },
                 .wake = [this] { return wake_on_schedule(); }}),
      layers_(context.vault.layers().lease(record_.files.base)) {}

void Sandbox::adopt_files(store::Checkpoint head, bool fresh) {
  layers_ = context_.vault.layers().lease(record_.files.base);
  is_fresh_ = fresh;
  damages_before_mount_.reset();
  recorder_.follow(record_.files, std::move(head), fresh);
}

Task<> Sandbox::create(store::Checkpoint head) {
  const auto turn = co_await lifecycle_.enter();
  adopt_files(std::move(head), /*fresh=*/true);
  for (const Service& service : settings_.services) services_.add(service);
  co_await start_machine();
}

Task<std::shared_ptr<GuestLink>> Sandbox::wake(bool is_for_visitor) {
  activity_.note();
  if (!is_running() || is_frozen() || is_still_ || stopping_ || bad_news_ || settings_.is_paused) {
    const Activity::Hold wanted = activity_.hold();
    const auto turn = co_await lifecycle_.enter();
    co_await thaw();
    while (live_ && !is_running()) co_await changed_.wait();
    if (const auto news = is_for_visitor ? std::nullopt : std::exchange(bad_news_, std::nullopt))
      throw Error(Errc::damaged, *news);
    if (!live_) co_await start_machine();
    refuse_if_condemned();
    if (!live_) fail(Errc::unavailable, "sandbox {} stopped as soon as it had started", record_.name);
  }
  watch_disk();
  co_return live_->link;
}

Task<std::shared_ptr<GuestLink>> Sandbox::wake_to_write() {
  for (int tries = 1;; ++tries) {
    const std::shared_ptr<GuestLink> link = co_await wake();
    // Undoing what comes next must not take back what the agent has noted before it.
    if (recorder_.is_automatic() && recorder_.has_newer_state()) co_await attempt(save_state());
    co_await recorder_.admit();
    // It may have been restored meanwhile.
    if ((link->is_open() && !is_still_ && !is_frozen()) || tries == 10) co_return link;
  }
}

void Sandbox::refuse_if_condemned() const {
  if (condemned_) fail(Errc::unavailable, "cannot use sandbox {}: {}", record_.name, *condemned_);
}

Task<Recorder::Access> Sandbox::reach_files() {
  while (live_ && (!is_running() || live_->machine->has_ended())) co_await changed_.wait();
  Recorder::Access access{.machine = live_ ? live_->machine : nullptr};
  if (access.machine) {
    access.open_files = [machine = access.machine](const image::Image& image) {
      return machine->files(image);
    };
  } else {
    const isolation::MachineSpec spec = co_await prepare_spec();
    access.open_files = [&tier = context_.tiers, spec](const image::Image& /*unused*/) {
      return tier.mount_files(spec);
    };
  }
  co_return access;
}

void Sandbox::watch_disk() const {
  if (live_->disk) context_.watchdog.watch(live_->disk);
}

std::string Sandbox::disk_reason() const {
  return fmt::format("the sandbox went over its disk limit of {}", format_size(limits().disk.value_or(0)));
}

Task<> Sandbox::check_disk() const {
  if (live_ && live_->disk) co_await context_.watchdog.check(live_->disk);
}

Task<> Sandbox::check_disk_after_writing(std::uint64_t overflows_before) const {
  co_await check_disk();
  if (disk_overflows_ > overflows_before) throw Error(Errc::no_space, disk_reason());
}

std::vector<std::string> Sandbox::environment(const Command& command) const {
  return environment_of(settings_, command, network_.environment());
}

Task<Sandbox::StartedJob> Sandbox::start_job(Command command) {
  command = with_defaults(settings_, std::move(command));
  check_command(command);
  if (!command.key.empty()) co_return co_await start_once(std::move(command));
  const auto began = Clock::now();
  const auto link = co_await wake_to_write();
  StartedJob started{.job = journal_.start(*link, environment(command), command)};
  started.output = read_output(started.job, 0);
  co_await started.job->started();
  context_.meters.time("exec", settings_.tier(), began);
  co_return started;
}

Task<std::string> Sandbox::probe(Command command) {
  constexpr std::size_t kMaxOutput = 1_KiB;
  command = with_defaults(settings_, std::move(command));
  const Millis timeout = command.timeout.value_or(1s);
  const auto link = co_await wake(/*is_for_visitor=*/true);
  const auto task = link->start({.task = task_id_of(random_id()).value_or(0),
                                 .argv = command.argv,
                                 .env = environment(command),
                                 .directory = command.directory,
                                 .user = command.user,
                                 .timeout_ms = static_cast<std::uint64_t>(timeout.count())});
  FileOperation running(task, {});
  const Alarm alarm(Clock::now() + timeout + 1s, [&] { running.cancel(); });
  std::string output;
  try {
    for (std::string part = co_await running.read(); !part.empty(); part = co_await running.read()) {
      output += part;
      output.erase(0, output.size() - std::min(output.size(), kMaxOutput));
    }
  } catch (const Error& error) {
    if (!task->exit() || !task->has_started()) co_return error.what();
  }
  const std::optional<wire::Exit>& exit = task->exit();
  if (!exit || exit->ending != wire::Ending::exited)
    co_return "it was killed, or took over " + format_duration(timeout);
  co_return exit->code == 0
      ? ""
      : fmt::format("it exited with code {}{}{}", exit->code, output.empty() ? "" : ": ", trim(output));
}

std::unique_ptr<OutputReader> Sandbox::read_output(std::shared_ptr<Job> job, std::uint64_t offset) const {
  return std::make_unique<OutputReader>(context_, std::move(job), offset);
}

Task<std::shared_ptr<Job>> Sandbox::reach_job(std::string id) {
  const std::shared_ptr<Job> job = co_await journal_.find(id);
  if (!job->running()) co_return job;
  activity_.note();
  if (is_frozen() || is_hibernated() || is_still_ || record_.files.memory)
    co_await wake(/*is_for_visitor=*/true);
  if (job->task()) co_return job;
  co_return co_await journal_.find(id);
}

Task<> Sandbox::kill_job(std::shared_ptr<Job> job) {
  job->note_kill();
  if (is_frozen() || is_hibernated()) co_await wake();
  if (job->record().service.empty()) note(replay::Entry::Kind::kill, {job->record().id});
  if (const auto live = live_) co_await live->link->kill(task_id_of(job->record().id).value_or(0));
  co_await job->finished();
}

Task<std::unique_ptr<FileOperation>> Sandbox::start_file_operation(FileRequest request) {
  using enum wire::Operation;
  const wire::Operation operation = request.operation;
  request.options.insert(request.options.begin(), sandbox_path(request.path));
  wire::Start start{.task = task_id_of(random_id()).value_or(0),
                    .operation = operation,
                    .argv = std::move(request.options),
                    .directory = "/",
                    .user = std::move(request.user),
                    .has_input = operation == write || operation == overwrite || operation == unpack,
                    .overrides_permissions = request.overrides_permissions};
  const bool writes = wire::may_write(operation);
  Task<std::shared_ptr<GuestLink>> waking = writes ? wake_to_write() : wake();
  const auto link = co_await std::move(waking);
  if (const auto& tape = recorder_.tape())
    start.determinism = terms_for(settings_, tape->position(), "files");
  const auto task = link->start(start);
  if (writes) {
    recorder_.begin_writer();
    tasks_.spawn("a file operation", record_file_operation(task, describe(start)));
  }
  co_return std::make_unique<FileOperation>(task,
                                            [this, before = disk_overflows_, wanted = activity_.hold()] {
                                              return check_disk_after_writing(before);
                                            });
}

Task<> Sandbox::record_file_operation(std::shared_ptr<GuestTask> task, std::vector<std::string> description) {
  co_await task->ended();
  const auto& exit = task->exit();
  recorder_.end_file_operation(std::move(description), exit && exit->alone);
}

Task<> Sandbox::stop() {
  return halt(/*is_asked=*/true);
}

Task<> Sandbox::halt(bool is_asked) {
  const auto turn = co_await lifecycle_.enter();
  if (is_asked) co_await note_serving(false);
  if (!is_asked && may_hibernate_ && is_busy()) co_await attempt(fall_asleep(Cause::closing));
  if (live_) co_await stop_machine("the sandbox was stopped");
  if (!is_asked && may_hibernate_ && is_hibernated()) journal_.leave_running();
  if (is_asked && (record_.files.memory || record_.files.is_asleep))
    co_await forget_processes("the sandbox was stopped");
  co_await give_up_parked();
  co_await recorder_.rest();
}

void Sandbox::on_damage(const snapshot::LayerCache::Damage& damage) {
  if (!condemned_ && damage.withdrawn.contains(record_.files.base)) {
    tasks_.spawn("stopping a sandbox", leave_damaged_layer(damage));
  }
}

Task<> Sandbox::leave_damaged_layer(snapshot::LayerCache::Damage damage) {
  // It may be starting, on that layer or on the one that has taken its place.
  const auto turn = co_await lifecycle_.enter();
  if (damages_before_mount_.value_or(damage.number) >= damage.number || (!live_ && !damage.was_mounted))
    co_return;
  const std::string news = fmt::format(
      "sandbox {} {}{} was damaged in a cached layer. Earlier commands may have read the damage; the next "
      "one "
      "finds the file whole",
      record_.name, live_ ? "was stopped, because " : "has run while ", printable(damage.path));
  bad_news_ = news;
  if (live_) co_await stop_machine(news);
  if (record_.files.memory) co_await forget_processes(news);
  bring_back(0ms);
}

Task<> Sandbox::stop_machine(std::string reason) {
  stopping_ = true;
  let_go();
  services_.pause();
  journal_.interrupt_running(reason);
  live_->link->send(wire::Terminate{});
  const auto deadline = Clock::now() + kStopGrace;
  while (live_ && Clock::now() < deadline) co_await changed_.wait_until(deadline);
  if (live_) live_->link->close();
  while (live_) co_await changed_.wait();
  stopping_ = false;
}

void Sandbox::condemn(const std::string& reason) {
  condemned_ = reason;
  recorder_.abandon();
  journal_.interrupt_running(reason);
  if (live_) live_->link->close();
}

Task<> Sandbox::close() {
  may_hibernate_ = !condemned_ && !settings_.throwaway && settings_.pool.empty();
  if (!condemned_) condemned_ = "the daemon is stopping";
  changed_.notify();
  co_await halt(/*is_asked=*/false);
  co_await services_.close();
  co_await tasks_.join();
  co_await network_.close();
  co_await journal_.close();
  co_await recorder_.close();
  layers_.reset();
  offers_.clear();
}

}  // namespace cubby::sandbox
