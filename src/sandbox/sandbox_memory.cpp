// Saving a sandbox's memory with its files: for a checkpoint, or to hibernate.
#include <unistd.h>

#include "base/fs.hpp"
#include "base/rollback.hpp"
#include "sandbox/sandbox.hpp"
#include "sandbox/saved_memory.hpp"
#include "wire/codec.hpp"

namespace cubby::sandbox {

using snapshot::MemoryCache;

struct Sandbox::Stillness {
  Stillness(Sandbox& still, MemoryCache::Draft empty)
      : sandbox(still), live(still.live_), draft(std::move(empty)) {
    sandbox.is_still_ = true;
  }
  Stillness(const Stillness&) = delete;
  Stillness& operator=(const Stillness&) = delete;
  ~Stillness() {
    freeze.reset();
    sandbox.is_still_ = false;
    try {
      if (live) live->link->unsettle();
    } catch (const std::exception& error) {
      log::failure("letting a sandbox go on", error);
    }
  }

  // Letting go may take a moment, which the loop must not.
  Task<> end() {
    const auto let_go = [&] { freeze.reset(); };
    co_await sandbox.context_.vault.workers().run(let_go);
    if (live) live->link->unsettle();
  }

  Task<MemoryCache::Stored> store() {
    Vault& vault = sandbox.context_.vault;
    const auto work = [&] {
      write_file(draft.directory(), MemoryNote::kFile, wire::encode(note));
      return vault.memories().store(std::move(draft));
    };
    co_return co_await vault.memory_workers().run(work);
  }

  Sandbox& sandbox;
  std::shared_ptr<Live> live;
  MemoryCache::Draft draft;
  MemoryNote note;
  std::unique_ptr<isolation::Freeze> freeze;
};

// Needs both turns.
Task<std::unique_ptr<Sandbox::Stillness>> Sandbox::hold_still() {
  let_go();
  auto still = std::make_unique<Stillness>(*this, context_.vault.memories().draft());
  if (!is_running()) co_return still;
  const std::shared_ptr<Live> live = live_;
  Rollback count{[&] { ++context_.meters.failed_saves; }};
  const std::optional<wire::Settled> settled = co_await live->link->settle();
  if (!settled)
    fail(Errc::unavailable, "its guest does not answer; if an older release started it, stop it once");
  if (!settled->is_empty || live->link->has_processes()) {
    // Their other ends are not in the sandbox, and so would be in no copy of it.
    network_.cut_connections();
    const isolation::MachineSpec spec = co_await prepare_spec();
    MemoryNote& note = still->note = {.has_image = true,
                                      .isolation = std::string(to_string(settings_.tier())),
                                      .ground = live->ground,
                                      .mounts = MemoryNote::mounts_of(settings_)};
    // One that ends meanwhile may still be in the guest's memory, and its output is then needed too.
    for (const store::JobRecord& job : journal_.running_jobs()) note.jobs.push_back(job.id);
    const auto save = [&] {
      if (note.ground.empty()) note.ground = spec.image()->fingerprint;
      isolation::Saving saving = live->machine->save(spec, still->draft.directory());
      note.needs = std::move(saving.needs);
      still->freeze = std::move(saving.freeze);
    };
    co_await context_.vault.memory_workers().run(save);
    note.names = network_.names();
    const auto copy_output = [&] {
      for (const std::string& job : note.jobs)
        store::copy_output_log(context_.output_logs, log_prefix(record_.id, job), still->draft.directory(),
                               MemoryNote::log_of(job));
    };
    co_await context_.log_thread.run(copy_output);
  }
  count.dismiss();
  co_return still;
}

// Needs the lifecycle's turn and a hold.
Task<store::Pin> Sandbox::look_with_memory(std::uint64_t& gained, Meet meet) {
  if (is_hibernated()) {
    if (meet) co_await meet();
    co_await recorder_.look();
    co_return context_.vault.objects().pin(record_.files.memory);
  }
  const auto began = Clock::now();
  const std::unique_ptr<Stillness> still = co_await hold_still();
  if (meet) co_await meet();
  co_await recorder_.look();
  co_await still->end();
  is_still_ = false;
  const MemoryCache::Stored stored = co_await still->store();
  gained = stored.gained;
  context_.meters.time("snapshot", settings_.tier(), began);
  co_return stored.tree;
}

// With no `checkpoint`, the memory is the moment's alone.
Task<Moment> Sandbox::save_with_memory(std::optional<store::Checkpoint> checkpoint, Meet meet) {
  const auto turn = co_await lifecycle_.enter();
  refuse_if_condemned();
  const bool was_frozen = is_frozen();
  Moment moment;
  const auto save = [&]() -> Task<> {
    const auto hold = co_await recorder_.hold();
    if (checkpoint) co_await check_label_is_free(checkpoint->label);
    std::uint64_t gained = 0;
    try {
      const std::string obstacle = is_hibernated() ? "" : obstacle_to_saving();
      if (!obstacle.empty()) throw Error(Errc::unsupported, obstacle);
      moment.memory = co_await look_with_memory(gained, meet);
    } catch (const Error& error) {
      fail(error.code(), "cannot save the memory of {}: {}", record_.name, error.what());
    }
    if (checkpoint) {
      checkpoint->memory = moment.memory.hash();
      checkpoint->stored = gained;
    }
    Task<> recording =
        checkpoint ? recorder_.record(*checkpoint, /*always=*/true) : recorder_.record_unclaimed();
    co_await std::move(recording);
    moment.checkpoint = recorder_.head();
    moment.tree = context_.vault.objects().pin(moment.checkpoint.tree);
    moment.state = context_.vault.objects().pin(moment.checkpoint.state);
  };
  const std::exception_ptr failure = co_await attempt(save());
  if (was_frozen) co_await attempt(freeze());
  if (failure) std::rethrow_exception(failure);
  if (!checkpoint) context_.vault.on_garbage();
  co_return moment;
}

// Needs the lifecycle's turn. The catalog's write is the moment of the change; until then it can go on as it
// was, and does if it is wanted meanwhile.
Task<> Sandbox::hibernate(Cause cause) {
  const auto began = Clock::now();
  const std::shared_ptr<Live> live = live_;
  {
    const auto turn = co_await recorder_.turn();
    const auto is_wanted = [&] { return !is_running() || (cause == Cause::idle && last_active() > began); };
    if (is_wanted()) co_return;
    const std::unique_ptr<Stillness> still = co_await hold_still();
    if (is_wanted()) co_return co_await still->end();
    const MemoryCache::Stored stored = co_await still->store();
    const auto sync = [&, settings = settings_,
                       path = join_path(context_.directory, record_.files.directory)] {
      // The host or the runtime may have been upgraded since the machine started.
      read_usable_note(context_, settings, stored.tree.hash());
      check(::syncfs(open_dir(AT_FDCWD, path).get()), "sync the sandbox's files");
    };
    if (still->note.has_image) co_await context_.vault.memory_workers().run(sync);
    if (is_wanted()) co_return co_await still->end();
    co_await note_sleep(stored.tree.hash(), /*is_asleep=*/cause != Cause::closing);

    stopping_ = true;
    const auto on_input = [this] {
      if (!settings_.is_paused && !condemned_) tasks_.spawn("waking for input", start());
    };
    if (live->link->is_open() && still->note.has_image) live->link->park(on_input);
    // The link reads on to the end of what the guest had sent.
    live->machine->kill();
    if (live->link->is_open()) live->freeze = std::move(still->freeze);
    still->live.reset();
  }
  while (live_ == live) co_await changed_.wait();
  stopping_ = false;
  context_.meters.time("hibernate", settings_.tier(), began);
  co_await attempt(recorder_.rest());
}

}  // namespace cubby::sandbox
