// Saving a sandbox's files, and going back.
#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "base/walk.hpp"
#include "isolation/run_directories.hpp"
#include "sandbox/sandbox.hpp"
#include "sandbox/saved_memory.hpp"
#include "snapshot/attributes.hpp"
#include "snapshot/placer.hpp"

namespace cubby::sandbox {

using namespace std::chrono_literals;
using store::Checkpoint;

namespace {

// On a kernel of its own, only the guest can see them.
Task<std::map<std::string, store::Entry>> survey_run(Sandbox& sandbox) {
  constexpr std::size_t kMaxDirectories = 256;
  // What Cubby supplies there includes every module of a microVM's kernel.
  FileRequest request{
      .operation = wire::Operation::survey, .path = "/run", .options = {"16", image::kSuppliedDir}};
  const auto operation = co_await sandbox.start_file_operation(std::move(request));
  wire::FrameReader records(wire::kMaxMessageFromGuest);
  records.feed(co_await operation->read_all(32_MiB));
  std::map<std::string, store::Entry> found;
  while (const auto record = records.next()) {
    const auto file = wire::decode<wire::FileInfo>(record->payload);
    const bool is_in_place = file.path.starts_with("/run/") && file.path.find('\0') == std::string::npos &&
                             normal_path(file.path) == file.path;
    if (!S_ISDIR(file.mode) || !is_in_place || file.path == "/run/lock" ||
        is_within(file.path, image::kSuppliedDir) || found.size() == kMaxDirectories)
      continue;
    found[file.path] = {.name = base_name(file.path),
                        .mode = S_IFDIR | (file.mode & 07777U),
                        .uid = file.uid,
                        .gid = file.gid,
                        .modified_s = file.modified_ms / 1000};
  }
  co_return found;
}

}  // namespace

Task<> Sandbox::check_label_is_free(std::string label) {
  if (label.empty()) co_return;
  const auto find = [&](store::Checkpoints& checkpoints) {
    return checkpoints.find_label(record_.id, label);
  };
  if (const auto taken = co_await context_.vault.query(find)) {
    fail(Errc::already_exists, "checkpoint {} of {} has the label {} already; choose another", taken->id,
         record_.name, in_quotes(label));
  }
}

Task<Checkpoint> Sandbox::checkpoint(std::string label, bool with_memory) {
  Checkpoint checkpoint{.label = std::move(label)};
  if (with_memory) co_return (co_await save_with_memory(std::move(checkpoint))).checkpoint;
  const auto began = Clock::now();
  const auto hold = co_await recorder_.hold();
  co_await check_label_is_free(checkpoint.label);
  co_await recorder_.look();
  co_await recorder_.record(std::move(checkpoint), /*always=*/true);
  context_.meters.time("checkpoint", settings_.tier(), began);
  co_return recorder_.head();
}

Task<> Sandbox::check_allowance() {
  const auto sum = [&](store::Checkpoints& checkpoints) { return checkpoints.stored_bytes(record_.id); };
  const std::uint64_t stored = co_await context_.vault.query(sum);
  if (const std::uint64_t limit = limits().disk.value_or(kMaxSize); stored / 2 > limit) {
    context_.vault.on_garbage();
    fail(Errc::no_space,
         "the history takes {}, over twice the disk limit of {}, so it can be used only from outside",
         format_size(stored), format_size(limit));
  }
}

Task<Moment> Sandbox::save(WithMemory memory) {
  try {
    if (memory == WithMemory::yes || (memory == WithMemory::if_possible && obstacle_to_saving().empty()))
      co_return co_await save_with_memory(std::nullopt);
  } catch (const Error& error) {
    if (memory == WithMemory::yes) throw;
    notice_ = fmt::format("{}; the files alone were taken", error.what());
    log::info("{}", notice_);
  }
  const auto hold = co_await recorder_.hold();
  co_await recorder_.save_present();
  co_return head_moment();
}

Moment Sandbox::head_moment() const {
  return {.checkpoint = recorder_.head(),
          .tree = context_.vault.objects().pin(recorder_.head().tree),
          .state = context_.vault.objects().pin(recorder_.head().state)};
}

Task<Moment> Sandbox::save_at_meeting(Meet meet, bool with_memory, bool is_explicit) {
  std::optional<Checkpoint> checkpoint;
  if (is_explicit) checkpoint.emplace();
  if (with_memory) co_return co_await save_with_memory(checkpoint, meet);
  const auto turn = co_await lifecycle_.enter();
  refuse_if_condemned();
  const auto hold = co_await recorder_.hold();
  std::unique_ptr<isolation::Freeze> freeze;
  if (is_running() && !is_frozen()) {
    const auto hold_still = [machine = live_->machine] { return machine->freeze(); };
    freeze = co_await context_.vault.workers().run(hold_still);
  }
  co_await meet();
  co_await recorder_.look();
  const auto let_go = [&] { freeze.reset(); };
  co_await context_.vault.workers().run(let_go);
  Task<> recording =
      checkpoint ? recorder_.record(*checkpoint, /*always=*/true) : recorder_.record_unclaimed();
  co_await std::move(recording);
  co_return head_moment();
}

Task<> Sandbox::save_state() {
  const auto hold = co_await recorder_.hold();
  if (recorder_.has_newer_state()) co_await recorder_.save_present();
}

Task<store::Pin> Sandbox::present() {
  const auto hold = co_await recorder_.hold();
  Task<> looking = recorder_.is_automatic() ? recorder_.save_present() : recorder_.look();
  co_await std::move(looking);
  co_return recorder_.tree();
}

Task<std::map<std::string, store::Entry>> Sandbox::directories_in_run() {
  if (capabilities().has_own_kernel) co_return co_await survey_run(*this);
  const Recorder::Access access = co_await reach_files();
  const auto list = [&] {
    const tree::MountedRoot files = access.open_files(*context_.vault.image_of(ground()));
    std::map<std::string, store::Entry> found;
    isolation::each_run_directory(files.root(), [&](const WalkEntry& entry) {
      found["/run/" + entry.path] =
          snapshot::describe(entry.parent, entry.name, entry.status, context_.vault.ids());
    });
    return found;
  };
  co_return co_await context_.vault.workers().run(list);
}

Task<> Sandbox::save_before_leaving(bool discards) {
  try {
    co_await recorder_.save_present();
  } catch (const Error& error) {
    refuse_if_condemned();
    if (discards) co_return;
    fail(error.code(), "the present files of {} cannot be saved: {}; --discard goes back without them",
         record_.name, error.what());
  }
}

Task<Sandbox::Returned> Sandbox::go_back(Return request) {
  for (std::string& path : request.paths) path = normal_path(sandbox_path(path));
  const auto turn = co_await lifecycle_.enter();
  refuse_if_condemned();
  co_await thaw();
  // Its processes go on, so they must see those files change.
  if (is_hibernated() && !request.paths.empty()) co_await start_machine();
  const Timeline past = timeline(request.inside);
  Returned returned;
  {
    const auto hold = co_await recorder_.hold();
    // A document that was put after the present was saved would be in no checkpoint.
    Spaces::Hold documents;
    if (!request.keeps_state && request.paths.empty() && !settings_.space.empty())
      documents = co_await context_.spaces.hold(space());
    Moment target;
    if (request.reference) target = co_await past.find(*request.reference);
    if (request.is_files_only || !request.paths.empty()) target.memory = {};
    if (target.memory.hash())
      co_await check_memory(context_, settings_, target.memory.hash(),
                            "--files-only restores the files alone");
    co_await save_before_leaving(request.discards && request.paths.empty());
    if (!request.reference && recorder_.is_behind()) {
      target = co_await past.find(recorder_.head().id);
    } else if (!request.reference) {
      Timeline::Undoing undoing = co_await past.last_change(recorder_.head(), request.paths);
      returned.undone = std::move(undoing.change);
      target = std::move(undoing.before);
    }
    if (!request.reference) target.memory = {};
    returned.target = target.checkpoint;
    returned.left = recorder_.head();

    if (!request.paths.empty()) {
      std::vector<std::string> command = co_await write_paths(target.tree, request.paths);
      command.insert(command.begin(), {request.reference ? "restore" : "undo", target.checkpoint.id});
      Checkpoint checkpoint{.kind = Checkpoint::Kind::restore, .command = store::pack_command(command)};
      co_await recorder_.record(std::move(checkpoint), /*always=*/false);
    } else {
      // Whatever can fail comes before the processes end.
      const auto lease = context_.vault.layers().lease(target.tree.hash());
      co_await context_.vault.make_layers(target.tree.hash(), target.checkpoint.parent);
      services_.pause();
      const Rollback resume{[&] {
        if (is_running()) services_.start();
      }};
      if (is_running() && !recorder_.is_alone()) {
        co_await end_processes();
        co_await save_before_leaving(request.discards);
        returned.left = recorder_.head();
      }
      co_await replace_files(std::move(target), /*is_undo=*/!request.reference, std::move(documents));
    }
  }
  // If this fails, so does the next command, which then says why.
  if (is_fresh_) co_await attempt(start_machine());
  co_return returned;
}

Task<> Sandbox::end_processes() {
  journal_.interrupt_running("the sandbox was restored");
  const auto deadline = Clock::now() + 2s;
  for (auto pause = 250us; is_busy() && Clock::now() < deadline; pause *= 2) {
    live_->link->send(wire::KillAll{});
    co_await changed_.wait_until(Clock::now() + pause);
  }
}

// The catalog's one write is the moment of the change. The directory that it does not name is rubbish.
Task<> Sandbox::replace_files(Moment target, bool is_undo, Spaces::Hold held) {
  const store::SandboxFiles files{
      .directory = random_id(), .base = target.tree.hash(), .memory = target.memory.hash()};
  Checkpoint head = target.checkpoint;
  if (!is_undo) {
    head = {.id = random_id(),
            .sandbox = record_.id,
            .parent = target.checkpoint.id,
            .previous = recorder_.head().id,
            .kind = Checkpoint::Kind::restore,
            .created_ms = to_epoch_ms(wall_now()),
            .tree = files.base,
            .image = target.checkpoint.image,
            .command = store::pack_command({"restore", target.checkpoint.id}),
            .recording = target.checkpoint.recording,
            .position = target.checkpoint.position};
  }
  journal_.enroll_now();
  const bool was_hibernated = is_hibernated();
  const bool rewinds = held.space != nullptr;
  const store::Pin present = context_.spaces.tree(space());
  const Spaces::Commit move = [&](store::SpaceRecord documents) {
    if (!is_undo) head.state = documents.tree;
    return context_.catalog_thread.run([&, documents = std::move(documents)] {
      context_.catalog.together([&] {
        context_.catalog.checkpoints().move(head, !is_undo, record_.id, files);
        if (rewinds) context_.catalog.belongings().put_space(documents);
      });
    });
  };
  Task<> moving = rewinds ? context_.spaces.rewind(held, target.state, move) : move({.tree = present.hash()});
  co_await std::move(moving);

  const std::string rubbish = join_path(context_.directory, std::exchange(record_.files, files).directory);
  // Unmounting the old files flushes the disk, so nothing waits for that.
  if (const auto old = live_) {
    old->rubbish = rubbish;
    journal_.interrupt_running("the sandbox was restored");
    old->link->close();
    while (!old->has_concluded) co_await changed_.wait();
    live_.reset();
  } else {
    context_.cleaners.post("deleting replaced files", [rubbish] { remove_tree(AT_FDCWD, rubbish); });
  }
  journal_.interrupt_running("the sandbox was restored");
  co_await give_up_parked();
  if (was_hibernated) co_await attempt(journal_.close_abandoned("the sandbox was restored"));
  adopt_files(std::move(head), /*fresh=*/true);
}

// Needs a hold, and a look just before it.
Task<std::vector<std::string>> Sandbox::write_paths(store::Pin wanted, std::vector<std::string> paths) {
  if (is_hibernated()) fail(Errc::conflict, "sandbox {} has just gone to sleep; try again", record_.name);
  const store::Pin now = recorder_.tree();
  const Recorder::Access access = co_await reach_files();
  std::set<std::string> real_paths;
  const auto write = [&](const snapshot::Backdrop& backdrop) {
    for (const std::string& path : paths) {
      const snapshot::Located then = snapshot::locate(backdrop, wanted.hash(), path, /*follow=*/false);
      for (const std::string& mount : recorder_.excluded()) {
        if (is_within(then.path(), mount))
          fail(Errc::invalid_argument, "{} is a mount, and has no history", mount);
      }
      if (!then.file && !snapshot::locate(backdrop, now.hash(), then.path(), /*follow=*/false).file) {
        fail(Errc::not_found, "{} is neither in that checkpoint nor in the sandbox now", path);
      }
      real_paths.insert(then.path());
    }
    const tree::MountedRoot files = access.open_files(*context_.vault.image_of(ground()));
    const Rollback tell{[&] {
      if (access.machine) access.machine->refresh();
    }};
    snapshot::Placer placer(files, backdrop.ids, recorder_.excluded());
    for (const std::string& path : real_paths) {
      const auto contains = [&](const std::string& other) { return other != path && is_within(path, other); };
      if (std::ranges::none_of(real_paths, contains))
        placer.mirror(backdrop, now.hash(), wanted.hash(), path);
    }
  };
  if (live_) watch_disk();
  is_fresh_ = false;
  co_await context_.vault.read(ground(), write);
  co_await recorder_.look();
  co_return std::vector(real_paths.begin(), real_paths.end());
}

Task<Checkpoint> Sandbox::rewrite(std::function<Task<store::Pin>(Moment)> plan, Checkpoint checkpoint,
                                  bool always) {
  const Activity::Hold is_wanted = activity_.hold();
  if (is_hibernated() || is_still_) co_await wake();
  const auto hold = co_await recorder_.hold();
  co_await recorder_.save_present();
  Moment now{.checkpoint = recorder_.head(), .tree = recorder_.tree()};
  const store::Pin wanted = co_await plan(std::move(now));
  std::vector<std::string> paths{kWorkspace};
  if (wanted.hash() != recorder_.tree().hash()) co_await write_paths(wanted, std::move(paths));
  co_await recorder_.record(std::move(checkpoint), always);
  co_return recorder_.head();
}

}  // namespace cubby::sandbox
