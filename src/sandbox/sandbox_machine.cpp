// How a sandbox gets a machine: a new one, one from saved memory, or one that has outlived a daemon.

#include "base/fs.hpp"
#include "base/rollback.hpp"
#include "base/walk.hpp"
#include "sandbox/sandbox.hpp"
#include "sandbox/saved_memory.hpp"
#include "snapshot/links.hpp"

namespace cubby::sandbox {

using namespace std::chrono_literals;

constexpr auto kTakeoverPatience = 10s;

Task<> Sandbox::recover(std::unique_ptr<isolation::Machine> survivor, store::Checkpoint head,
                        bool has_arrived) {
  const auto turn = co_await lifecycle_.enter();
  adopt_files(std::move(head), /*fresh=*/has_arrived);
  is_enrolled_ = true;
  co_await journal_.load();
  co_await network_.load();
  for (const Service& service : settings_.services) services_.add(service);
  if (survivor) {
    attach(std::move(survivor));
    live_->has_kept_processes = true;
    damages_before_mount_ = 0;
    const std::shared_ptr<GuestLink> link = live_->link;
    const bool is_complete = co_await take_over_guest();
    // The last daemon died while it was falling asleep or waking, and its processes have gone on since.
    if (link->is_open() && (record_.files.memory || record_.files.is_asleep))
      co_await note_sleep({}, /*is_asleep=*/false);
    recorder_.catch_up();
    if (settings_.is_paused) co_await attempt(freeze());
    // A guest that is only slow keeps its jobs.
    if (!is_complete && live_) co_return;
  }
  if (!record_.files.memory)
    co_await journal_.close_abandoned("the sandbox stopped while the daemon was not running");
}

Task<bool> Sandbox::take_over_guest() {
  const auto complete = std::make_shared<bool>(false);
  live_->link->take_over(
      {.on_task = [this](const auto& task, const auto& note) { journal_.resume(task, note); },
       .on_complete =
           [this, complete] {
             *complete = true;
             resume_services();
             changed_.notify();
           }});
  try {
    refresh_network();
    network_.prepare_for(settings_.network);
  } catch (const Error& error) {
    log::failure("a sandbox's network", error);
  }
  if (capabilities().has_own_kernel) live_->link->send(wire::Rename{.hostname = hostname()});
  recorder_.on_machine(/*has_processes=*/true);
  watch_disk();
  const auto deadline = Clock::now() + kTakeoverPatience;
  while (!*complete && live_ && Clock::now() < deadline) co_await changed_.wait_until(deadline);
  co_return *complete;
}

Task<isolation::MachineSpec> Sandbox::prepare_spec() {
  const store::Checkpoint& head = recorder_.head();
  const std::string ancestor = head.tree == record_.files.base ? head.parent : "";
  std::vector<std::string> layers = co_await context_.vault.layers_to_mount(record_.files.base, ancestor);
  co_return isolation::MachineSpec{
      .isolation = settings_.tier(),
      .name = record_.files.directory,
      .directory = join_path(context_.directory, record_.files.directory),
      .layers = std::move(layers),
      .hostname = hostname(),
      .machine_id = settings_.machine_id,
      .image = [&vault = context_.vault, ground = ground()] { return vault.image_of(ground); },
      .mounts = settings_.all_mounts(context_.volumes),
      .supplies = network_.supplies(),
      .limits = limits(),
      .disposable = settings_.throwaway,
      .is_deterministic = settings_.is_deterministic(),
      .kernel = settings_.kernel};
}

Task<> Sandbox::start_machine() {
  refuse_if_condemned();
  // This daemon may have fewer means than the one that made the sandbox.
  if (const std::string obstacle = tier().obstacle(); !obstacle.empty())
    fail(Errc::unsupported, "sandbox {} needs the {} tier, but {}", record_.name, to_string(settings_.tier()),
         obstacle);
  capabilities().require(settings_.limits);
  context_.check_owner(record_.owner);
  refresh_network();
  sleep_problem_.clear();
  activity_.note();

  const auto began = Clock::now();
  const bool has_memory = static_cast<bool>(record_.files.memory);
  bool is_resumed = false;
  std::string lost;
  try {
    if (has_memory) is_resumed = co_await resume_machine();
  } catch (const Error& error) {
    if (live_) throw;
    refuse_if_condemned();
    lost = error.what();
  }
  if (!is_resumed) co_await boot_machine(lost);
  if (live_) live_->has_kept_processes = has_memory && lost.empty();
  context_.meters.time(has_memory ? "wake" : "start", settings_.tier(), began);
}

Task<> Sandbox::join_links(std::function<tree::MountedRoot()> files) {
  if (!is_fresh_ || !record_.files.base || !capabilities().splits_links) co_return;
  const auto join = [&] {
    snapshot::join_links(context_.vault.objects(), record_.files.base, files(),
                         /*spares_programs=*/settings_.image.has_value());
  };
  co_await context_.vault.workers().run(join);
}

// `lost` is why its memory could not be restored, if so.
Task<> Sandbox::boot_machine(std::string lost) {
  // A look at a stopped sandbox has its files mounted.
  const auto turn = co_await recorder_.turn();
  refuse_if_condemned();
  isolation::MachineSpec spec = co_await prepare_spec();
  damages_before_mount_ = context_.vault.layers().damages();
  std::string fingerprint;
  spec.image = [&, open = spec.image] {
    auto image = open();
    fingerprint = image->fingerprint;
    return image;
  };
  std::unique_ptr<isolation::Machine> machine = co_await tier().start(std::move(spec));

  // Only now, since whatever keeps every machine from starting may pass.
  if (!lost.empty()) {
    ++context_.meters.failed_restores;
    notice_ = fmt::format(
        "sandbox {} has started from its files alone, because its memory could not be restored: {}",
        record_.name, lost);
    log::info("{}", notice_);
  }
  std::exception_ptr failure;
  if (!lost.empty() || record_.files.memory || record_.files.is_asleep)
    failure = co_await attempt(forget_processes("its memory could not be restored"));
  const std::function<tree::MountedRoot()> files = [&] {
    return machine->files(*context_.vault.image_of(ground()));
  };
  if (!failure) failure = co_await attempt(join_links(files));
  attach(std::move(machine));
  is_fresh_ = false;
  live_->ground = fingerprint;
  note(replay::Entry::Kind::boot);
  recorder_.on_machine(/*has_processes=*/false);
  co_await put_to_work();
  if (failure) std::rethrow_exception(failure);
}

Task<> Sandbox::put_to_work() {
  recorder_.catch_up();
  Rollback give_up{[link = live_->link] { link->close(); }};
  refuse_if_condemned();
  network_.prepare_for(settings_.network);
  give_up.dismiss();
  live_->has_served = true;
  services_.start();
  co_await note_serving(true);
}

Task<bool> Sandbox::resume_machine() {
  Vault& vault = context_.vault;
  const store::Pin memory = vault.objects().pin(record_.files.memory);
  MemoryNote note;
  snapshot::MemoryCache::Lease copy;
  const auto fetch = [&] {
    note = read_usable_note(context_, settings_, memory.hash());
    if (note.has_image) copy = vault.memories().open(memory.hash());
  };
  co_await vault.memory_workers().run(fetch);
  if (!note.has_image) co_return false;
  const bool was_parked = parked_link_ != nullptr;
  const bool is_own = !is_fresh_;
  if (!was_parked) {
    const Fd directory = open_dir(AT_FDCWD, *copy);
    co_await journal_.revive(note.jobs, directory.get());
    network_.add_names(note.names);
  }

  auto turn = co_await recorder_.turn();
  refuse_if_condemned();
  isolation::MachineSpec spec = co_await prepare_spec();
  damages_before_mount_ = vault.layers().damages();
  const std::function<tree::MountedRoot()> files = [&] { return context_.tiers.mount_files(spec); };
  co_await join_links(files);
  // Once its processes have gone on, the memory no longer belongs with the files.
  bool is_spent = false;
  const auto spend = [&, is_enrolled = is_enrolled_] {
    if (is_enrolled)
      context_.catalog_thread.run_and_wait(
          [&] { context_.catalog.set_sleep(record_.id, {}, /*is_asleep=*/false); });
    is_spent = true;
  };
  spec.memory = {.directory = *copy, .needs = note.needs, .before_resuming = spend};
  const Rollback settle{[&] {
    if (is_spent) record_.files = {.directory = record_.files.directory, .base = record_.files.base};
    copy.reset();
    if (!is_spent || !is_own) return;
    context_.cleaners.post("dropping spent memory",
                           [&vault, tree = memory.hash()] { vault.memories().drop(tree); });
    vault.on_garbage();
  }};
  attach(co_await tier().start(std::move(spec)));
  live_->ground = note.ground;
  is_fresh_ = false;

  if (was_parked) {
    recorder_.on_machine(/*has_processes=*/true);
    co_await put_to_work();
    co_return true;
  }
  turn.reset();
  const bool is_complete = co_await take_over_guest();
  if (!live_) fail(Errc::unavailable, "it stopped as soon as it had been restored");
  recorder_.catch_up();
  if (is_complete && is_enrolled_)
    co_await journal_.close_abandoned("it was not running when the memory was saved");
  co_await note_serving(true);
  co_return true;
}

void Sandbox::attach(std::unique_ptr<isolation::Machine> machine) {
  Rollback kill{[&] { machine->kill(); }};
  std::unique_ptr<Doorkeeper> door = std::move(parked_door_);
  std::shared_ptr<GuestLink> link = std::move(parked_link_);
  if (link) {
    link->reopen(duplicate(machine->channel()));
  } else {
    door = std::make_unique<Doorkeeper>(
        [this](Fd socket) { context_.serve_inside(shared_from_this(), std::move(socket)); });
    link =
        std::make_shared<GuestLink>(duplicate(machine->channel()), [door = door.get()] { door->on_knock(); });
    door->open(link);
  }
  kill.dismiss();
  live_ = std::make_shared<Live>(Live{
      .machine = std::move(machine), .link = std::move(link), .door = std::move(door), .layers = layers_});
  if (const auto limit = limits().disk; limit && !capabilities().disk_quota) {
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
  network_.connect(live_->machine, capabilities().has_own_kernel ? live_->link : nullptr);
  tasks_.spawn("a sandbox's machine", attend(live_));
  if (idle_time().count() > 0) tasks_.spawn("watching for idleness", watch_idleness(live_));
}

Task<> Sandbox::attend(std::shared_ptr<Live> live) {
  const std::exception_ptr breach = co_await attempt(live->link->run());
  live->machine->kill();
  if (live->freeze) {
    std::unique_ptr<isolation::Freeze> freeze = std::move(live->freeze);
    const auto let_go = [&] { freeze.reset(); };
    co_await context_.vault.workers().run(let_go);
  }
  services_.pause();
  if (live->disk) live->disk->close();
  co_await network_.disconnect();
  // Their results need the machine's counters.
  const bool is_parked = live->link->is_parked();
  if (!is_parked) co_await journal_.all_concluded();
  live->has_concluded = true;
  changed_.notify();
  if (is_parked) {
    parked_link_ = live->link;
    parked_door_ = std::move(live->door);
  } else {
    co_await live->door->close();
  }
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

}  // namespace cubby::sandbox
