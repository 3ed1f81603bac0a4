#include "sandbox/sandbox.hpp"

#include "base/fs.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "base/walk.hpp"
#include "snapshot/links.hpp"

namespace cubby::sandbox {

using namespace std::chrono_literals;

constexpr auto kStopGrace = 3s;
constexpr auto kTakeoverPatience = 10s;

namespace {

Recorder::Options recorder_options(const std::string& id, const Settings& settings) {
  Recorder::Options options{.sandbox = id,
                            .ground = settings.ground(),
                            .is_automatic = settings.history && !settings.throwaway,
                            .only_compares = settings.history && settings.throwaway,
                            .disk_limit = settings.limits.disk.value_or(kMaxSize),
                            .excluded = {"/dev", "/proc", "/run", "/sys"}};
  for (const isolation::Mount& mount : settings.all_mounts()) options.excluded.insert(mount.guest);
  return options;
}

std::vector<std::string> describe(const wire::Start& start) {
  using enum wire::Operation;
  if (start.operation == move) return {"move", start.argv[0], start.argv[1]};
  if (start.operation == remove) return {"remove", start.argv[0]};
  if (start.operation == make_directory) return {"mkdir", start.argv[0]};
  return {start.operation == unpack ? "unpack" : "write", start.argv[0]};
}

}  // namespace

Sandbox::Sandbox(const Context& context, store::SandboxRecord record, Settings settings)
    : context_(context),
      record_(std::move(record)),
      settings_(std::move(settings)),
      recorder_(context, recorder_options(record_.id, settings_),
                {.reach = [this] { return reach_files(); },
                 .machine = [this] { return live_ ? live_->machine : nullptr; },
                 .running_jobs = [this] { return journal_.running_jobs(); },
                 .before_first_record = [this] { journal_.enroll_now(); },
                 .state = [this] { return context_.spaces.tree(space()); }}),
      journal_(context, record_.id, recorder_,
               {.out_of_memory_kills = [this] { return live_ ? live_->machine->out_of_memory_kills() : 0; },
                .check_disk = [this] { return check_disk(); }}),
      network_(context, record_, [this](const store::Denial& denial) { journal_.note_denial(denial); }),
      services_({.launch = [this](Service service) { return launch_service(std::move(service)); },
                 .kill = [this](std::shared_ptr<Job> job) { return kill_job(std::move(job)); }}),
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

Task<> Sandbox::recover(std::unique_ptr<isolation::Machine> survivor, store::Checkpoint head) {
  const auto turn = co_await lifecycle_.enter();
  adopt_files(std::move(head), /*fresh=*/false);
  is_enrolled_ = true;
  co_await journal_.load();
  co_await network_.load();
  for (const Service& service : settings_.services) services_.add(service);
  if (survivor) {
    attach(std::move(survivor));
    damages_before_mount_ = 0;
    try {
      refresh_network();
      network_.prepare_for(settings_.network);
    } catch (const Error& error) {
      log::failure("a sandbox's network", error);
    }
    recorder_.on_machine(/*has_processes=*/true);
    watch_disk();
    const auto complete = std::make_shared<bool>(false);
    live_->link->take_over(
        {.on_task = [this](const auto& task, const auto& note) { journal_.resume(task, note); },
         .on_complete =
             [this, complete] {
               *complete = true;
               resume_services();
               changed_.notify();
             }});
    const auto deadline = Clock::now() + kTakeoverPatience;
    while (!*complete && live_ && Clock::now() < deadline) co_await changed_.wait_until(deadline);
    recorder_.catch_up();
    if (settings_.is_paused) co_await attempt(freeze());
    // A guest that is only slow keeps its jobs.
    if (!*complete && live_) co_return;
  }
  co_await journal_.close_abandoned();
}

Task<std::shared_ptr<GuestLink>> Sandbox::wake(bool is_for_visitor) {
  if (!is_running() || stopping_ || bad_news_ || settings_.is_paused) {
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
    if (link->is_open() || tries == 10) co_return link;
  }
}

void Sandbox::refuse_if_condemned() const {
  if (condemned_) fail(Errc::unavailable, "cannot use sandbox {}: {}", record_.name, *condemned_);
}

Task<isolation::MachineSpec> Sandbox::prepare_spec() {
  const store::Checkpoint& head = recorder_.head();
  const std::string ancestor = head.tree == record_.files.base ? head.parent : "";
  std::vector<std::string> layers = co_await context_.vault.layers_to_mount(record_.files.base, ancestor);
  co_return isolation::MachineSpec{
      .name = record_.files.directory,
      .directory = join_path(context_.directory, record_.files.directory),
      .layers = std::move(layers),
      .hostname = record_.name,
      .machine_id = settings_.machine_id,
      .image = [&vault = context_.vault, ground = ground()] { return vault.image_of(ground); },
      .mounts = settings_.all_mounts(context_.volumes),
      .supplies = network_.supplies(),
      .limits = limits(),
      .disposable = settings_.throwaway};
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
    access.open_files = [&tier = context_.tier, spec](const image::Image& /*unused*/) {
      return tier.mount_files(spec);
    };
  }
  co_return access;
}

Task<> Sandbox::start_machine() {
  // A look at a stopped sandbox has its files mounted.
  const auto turn = co_await recorder_.turn();
  refuse_if_condemned();
  // This daemon may have fewer means than the one that made the sandbox.
  context_.tier.capabilities().require(settings_.limits);
  context_.check_owner(record_.owner);
  refresh_network();
  isolation::MachineSpec spec = co_await prepare_spec();
  damages_before_mount_ = context_.vault.layers().damages();
  std::unique_ptr<isolation::Machine> machine = co_await context_.tier.start(std::move(spec));
  std::exception_ptr failure;
  if (is_fresh_ && record_.files.base && context_.tier.capabilities().splits_links) {
    const auto join = [&] {
      snapshot::join_links(context_.vault.objects(), record_.files.base,
                           machine->files(*context_.vault.image_of(ground())),
                           /*spares_programs=*/settings_.image.has_value());
    };
    failure = co_await attempt(context_.vault.workers().run(join));
  }
  attach(std::move(machine));
  is_fresh_ = false;
  recorder_.on_machine(/*has_processes=*/false);
  recorder_.catch_up();
  Rollback give_up{[link = live_->link] { link->close(); }};
  refuse_if_condemned();
  network_.prepare_for(settings_.network);
  give_up.dismiss();
  live_->has_served = true;
  services_.start();
  co_await note_serving(true);
  if (failure) std::rethrow_exception(failure);
}

void Sandbox::attach(std::unique_ptr<isolation::Machine> machine) {
  Rollback kill{[&] { machine->kill(); }};
  auto door = std::make_unique<Doorkeeper>(
      [this](Fd socket) { context_.serve_inside(shared_from_this(), std::move(socket)); });
  auto link =
      std::make_shared<GuestLink>(duplicate(machine->channel()), [door = door.get()] { door->on_knock(); });
  door->open(link);
  kill.dismiss();
  live_ = std::make_shared<Live>(Live{
      .machine = std::move(machine), .link = std::move(link), .door = std::move(door), .layers = layers_});
  if (const auto limit = limits().disk; limit && !context_.tier.capabilities().disk_quota) {
    std::vector counted{join_path(context_.directory, record_.files.directory)};
    for (const VolumeUse& volume : settings_.volumes) {
      if (context_.meters_volumes(record_.owner)) counted.push_back(join_path(context_.volumes, volume.id));
    }
    live_->disk = std::make_shared<DiskAccount>(
        DiskAccount::Subject{.limit = *limit,
                             .is_new = is_fresh_ && counted.size() == 1,
                             .measure = [counted, weak = std::weak_ptr(live_->machine)]() -> std::uint64_t {
                               const auto running = weak.lock();
                               if (!running) return 0;
                               std::uint64_t total = running->deleted_file_bytes();
                               for (const std::string& path : counted)
                                 total += disk_usage(open_dir(AT_FDCWD, path).get());
                               return total;
                             },
                             .busy = [this] { return journal_.running() > 0 || live_->machine->busy(); },
                             .on_overflow =
                                 [this] {
                                   ++disk_overflows_;
                                   log::info("sandbox {}: {}", record_.name, disk_reason());
                                   journal_.interrupt_running(disk_reason());
                                   live_->link->send(wire::KillAll{});
                                 }});
  }
  network_.connect(live_->machine);
  tasks_.spawn("a sandbox's machine", attend(live_));
}

Task<> Sandbox::attend(std::shared_ptr<Live> live) {
  const std::exception_ptr breach = co_await attempt(live->link->run());
  live->machine->kill();
  live->freeze.reset();
  services_.pause();
  if (live->disk) live->disk->close();
  co_await network_.disconnect();
  // Their results need the machine's counters.
  co_await journal_.all_concluded();
  live->has_concluded = true;
  changed_.notify();
  co_await live->door->close();
  const std::exception_ptr failure = co_await attempt(live->machine->destroy());
  if (live_ == live) live_.reset();
  changed_.notify();
  if (live->has_served && !stopping_) bring_back(1s);
  if (!live->rubbish.empty()) {
    context_.cleaners.post("deleting replaced files",
                           [path = live->rubbish] { remove_tree(AT_FDCWD, path); });
  }
  if (breach || failure) std::rethrow_exception(breach ? breach : failure);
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
  const auto link = co_await wake_to_write();
  StartedJob started{.job = journal_.start(*link, environment(command), command)};
  started.output = read_output(started.job, 0);
  co_await started.job->started();
  co_return started;
}

std::unique_ptr<OutputReader> Sandbox::read_output(std::shared_ptr<Job> job, std::uint64_t offset) const {
  return std::make_unique<OutputReader>(context_, std::move(job), offset);
}

Task<> Sandbox::kill_job(std::shared_ptr<Job> job) {
  job->note_kill();
  if (is_frozen()) co_await wake();
  if (const auto live = live_) co_await live->link->kill(task_id_of(job->record().id).value_or(0));
  co_await job->finished();
}

Task<std::unique_ptr<FileOperation>> Sandbox::start_file_operation(FileRequest request) {
  using enum wire::Operation;
  const wire::Operation operation = request.operation;
  request.options.insert(request.options.begin(), sandbox_path(request.path));
  const wire::Start start{.task = task_id_of(random_id()).value_or(0),
                          .operation = operation,
                          .argv = std::move(request.options),
                          .directory = "/",
                          .user = std::move(request.user),
                          .has_input = operation == write || operation == overwrite || operation == unpack,
                          .overrides_permissions = request.overrides_permissions};
  const bool writes = wire::may_write(operation);
  Task<std::shared_ptr<GuestLink>> waking = writes ? wake_to_write() : wake();
  const auto link = co_await std::move(waking);
  const auto task = link->start(start);
  if (writes) {
    recorder_.begin_writer();
    tasks_.spawn("a file operation", record_file_operation(task, describe(start)));
  }
  co_return std::make_unique<FileOperation>(
      task, [this, before = disk_overflows_] { return check_disk_after_writing(before); });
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
  if (live_) co_await stop_machine("the sandbox was stopped");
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
  bring_back(0ms);
}

Task<> Sandbox::stop_machine(std::string reason) {
  stopping_ = true;
  live_->freeze.reset();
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
