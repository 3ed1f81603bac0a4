#include "sandbox/recorder.hpp"

#include <algorithm>

#include "base/fs.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "sandbox/settings.hpp"

namespace cubby::sandbox {
namespace {

using namespace std::chrono_literals;
using store::Checkpoint;
using Kind = Checkpoint::Kind;

constexpr auto kMaxAdmissionWait = 10s;  // while other processes run
constexpr auto kTick = 1s;
constexpr auto kPause = 1s;
constexpr auto kMinGap = 3s;
constexpr auto kBlindGap = 10s;
constexpr auto kMaxGap = 59s;
constexpr std::size_t kMaxNamedJobs = 100;
// A smaller layer is made in a few milliseconds, when it is needed.
constexpr std::uint64_t kWorthALayer = 2_MiB;
constexpr std::uint64_t kCostOfAFile = 32_KiB;

// It is no step of the user's.
Checkpoint by_service(const store::JobRecord& job) {
  return {.kind = Kind::background, .command = store::pack_command({"service", job.service})};
}

Checkpoint by_command(const store::JobRecord& job) {
  return {.kind = Kind::command,
          .command = store::pack_command(job.command),
          .job = job.id,
          .exit_code = static_cast<std::uint32_t>(job.exit_code)};
}

// The paths that it has changed from outside, if it is no job's.
std::vector<std::string> edited_paths(const Checkpoint& checkpoint) {
  std::vector<std::string> words = store::unpack_command(checkpoint.command);
  if (checkpoint.kind == Kind::sync) return {kWorkspace};
  // Before the paths stand what was done, and for a restore, its checkpoint.
  const std::ptrdiff_t skipped = checkpoint.kind == Kind::restore ? 2 : 1;
  if ((checkpoint.kind != Kind::files && checkpoint.kind != Kind::restore) || std::ssize(words) <= skipped)
    return {};
  return {words.begin() + skipped, words.end()};
}

}  // namespace

Recorder::Recorder(const Context& context, Options options, Hooks hooks)
    : context_(context), options_(std::move(options)), hooks_(std::move(hooks)) {
  if (options_.is_recorded)
    tape_ = std::make_shared<replay::Tape>(context.vault.objects(),
                                           options_.is_automatic ? options_.disk_limit : 0);
}

Recorder::Draft Recorder::draft_of(Checkpoint checkpoint) const {
  Draft draft{.checkpoint = std::move(checkpoint), .state = hooks_.state()};
  if (!tape_) return draft;
  if (auto paths = edited_paths(draft.checkpoint); !paths.empty())
    tape_->add(replay::Entry::Kind::edit, std::move(paths));
  draft.mark = tape_->mark();
  return draft;
}

void Recorder::follow(const store::SandboxFiles& files, Checkpoint head, bool fresh) {
  store::ObjectStore& objects = context_.vault.objects();
  head_ = std::move(head);
  head_pin_ = objects.pin(head_.tree);
  if (tape_) tape_->rewind(head_);
  settled_ = std::make_shared<store::Pin>(files.seen ? objects.pin(files.seen) : head_pin_);
  Tracker::Subject subject{.directory = join_path(context_.directory, files.directory),
                           .base = objects.pin(files.base),
                           .ground = options_.ground,
                           .excluded = options_.excluded};
  auto old = std::exchange(
      tracker_, std::make_shared<Tracker>(context_.vault, context_.tiers, std::move(subject), *settled_));
  // It may know half a million names.
  if (old) context_.cleaners.post("forgetting files", [old = std::move(old)]() mutable { old.reset(); });
  ++generation_;
  may_lag_ = !fresh;
  writes_.reset(fresh || options_.is_automatic ? std::nullopt : std::optional(head_.created()));
  alone_ = true;
  deferral_.clear();
  rests_until_ = {};
  unlayered_ = 0;
}

bool Recorder::is_scaffolding(snapshot::Change change, const std::string& path) const {
  const auto mount = options_.excluded.lower_bound(path);
  return change != snapshot::Change::modified && path.ends_with('/') && mount != options_.excluded.end() &&
         mount->starts_with(path);
}

void Recorder::on_machine(bool has_processes) {
  alone_ = !has_processes;
  if (!has_processes) return;
  writes_.on_writer();
  ++admissions_;
  start_ticking();
}

void Recorder::catch_up() {
  if (std::exchange(may_lag_, false) && options_.is_automatic) {
    tasks_.spawn("a checkpoint", capture(unclaimed(), nullptr, raise_bar()));
  }
}

std::shared_ptr<void> Recorder::raise_bar() {
  ++bars_;
  return {this, [](Recorder* recorder) {
            --recorder->bars_;
            recorder->changed_.notify();
          }};
}

Task<> Recorder::admit() {
  const auto deadline = Clock::now() + kMaxAdmissionWait;
  while (bars_ > 0) {
    if (alone_ || is_held_) {
      co_await changed_.wait();
    } else if (Clock::now() < deadline) {
      co_await changed_.wait_until(deadline);
    } else {
      break;
    }
  }
}

Job::Baseline Recorder::begin_writer() {
  if (alone_) last_look_ = Clock::now();

  writes_.on_writer();
  alone_ = false;
  ++writers_;
  ++admissions_;
  start_ticking();
  return {.generation = generation_, .tree = settled_};
}

void Recorder::end_job(const std::shared_ptr<Job>& job) {
  const store::JobRecord& record = job->record();
  jobs_.push_back(record.id);
  if (jobs_.size() > kMaxNamedJobs) jobs_.erase(jobs_.begin());
  const auto& exit = job->task()->exit();
  if (!record.service.empty()) return after_writer(by_service(record), exit && exit->alone, job);
  if (job->is_part_of_sync()) {
    return after_writer({.kind = Kind::files, .command = store::pack_command({kSyncOfCommits})},
                        exit && exit->alone, job);
  }
  after_writer(by_command(record), exit && exit->alone, job);
}

Task<> Recorder::commit(std::shared_ptr<Job> job, store::JobRecord result) {
  const auto& exit = job->task()->exit();
  const bool is_current = job->baseline().generation == generation_;
  if (is_current) alone_ = exit && exit->alone && writers_ == 0;
  Draft draft = draft_of(by_command(result));
  if (result.status != store::JobStatus::interrupted) draft.checkpoint.key = result.key;
  draft.result = std::move(result);
  const auto held = co_await hold();
  if (job->baseline().generation != generation_ || abandoned_)
    fail(Errc::conflict, "the sandbox was restored or removed");
  jobs_.push_back(job->record().id);
  co_await look();
  co_await write(std::move(draft), /*always=*/true);
  if (!job->wants_changes()) co_return;
  const auto list = [&, start = *job->baseline().tree, last = tree()] {
    return changes_since(start, last, nullptr);
  };
  job->set_changes(co_await context_.vault.workers().run(list));
}

void Recorder::end_file_operation(std::vector<std::string> description, bool alone) {
  after_writer({.kind = Kind::files, .command = store::pack_command(description)}, alone, nullptr);
}

void Recorder::after_writer(Checkpoint checkpoint, bool alone, const std::shared_ptr<Job>& job) {
  end_writer();
  alone_ = alone && writers_ == 0;
  const bool is_wanted = job && job->wants_changes();
  if (closed_ || (!options_.is_automatic && !(is_wanted && options_.only_compares))) {
    if (job) job->set_changes(std::nullopt);
    return;
  }
  // Most commands change nothing, and cost only this.
  if (alone_ && !tape_ && !options_.holds_files && turns_.is_free() && !continues(checkpoint) &&
      deferral_.empty() && !tracker_->may_have_changed(false) &&
      (!job || job->baseline().tree->hash() == settled_->hash())) {
    if (job) job->set_changes(snapshot::ChangeList());
    writes_.reset();
    return;
  }
  tasks_.spawn("a checkpoint", capture(draft_of(std::move(checkpoint)), job, raise_bar()));
}

Task<Recorder::Hold> Recorder::hold() {
  Hold hold{.bar = raise_bar()};
  hold.turn = co_await turns_.enter();
  if (closed_) fail(Errc::unavailable, "the sandbox has been removed, or the daemon is stopping");
  is_held_ = true;
  hold.bar = {this, [bar = std::move(hold.bar)](Recorder* recorder) { recorder->is_held_ = false; }};
  co_return hold;
}

Task<> Recorder::run_look(Tracker::Look look) {
  writes_.on_look(alone_);
  const std::shared_ptr<Tracker> tracker = tracker_;
  // A writer that is admitted once the files have been read goes on from this look's result.
  const auto result = std::make_shared<store::Pin>(*settled_);
  look.on_read = [this, result, then = look.on_read] {
    post_to_loop([this, result, then] {
      settled_ = result;
      if (then) then();
    });
  };
  const Rollback settle{[&] {
    last_look_ = Clock::now();
    *result = tracker->tree();
    settled_ = result;
  }};
  // A machine that ends in mid-look takes the way to its files along.
  for (int tries = 0;; ++tries) {
    const Access access = co_await hooks_.reach();
    look.open_files = access.open_files;
    look.machine = alone_ && bars_ > 0 ? nullptr : access.machine;
    look.holder = options_.holds_files ? access.machine : look.machine;
    const auto work = [&] { tracker->look(look); };
    const std::exception_ptr failure = co_await attempt(context_.vault.workers().run(work));
    if (!failure) co_return;
    if (tries > 0 || !access.machine || !access.machine->has_ended()) std::rethrow_exception(failure);
  }
}

Task<> Recorder::look() {
  writes_.on_look(alone_);
  if (!alone_ || options_.holds_files || tracker_->may_have_changed(true)) {
    const Tracker::Look look{.must_succeed = true};
    co_await run_look(look);
  }
  may_lag_ = false;
}

Recorder::Draft Recorder::unclaimed() const {
  Checkpoint checkpoint{.kind = Kind::background};
  if (const auto running = hooks_.running_jobs(); !running.empty()) {
    const store::JobRecord& newest = *std::ranges::max_element(
        running, {}, [](const store::JobRecord& job) { return std::pair(job.service.empty(), job.number); });
    if (!newest.service.empty()) return draft_of(by_service(newest));
    checkpoint.kind = Kind::progress;
    checkpoint.command = store::pack_command(newest.command);
    // A session at a terminal is many steps, not one.
    if (!newest.terminal) checkpoint.job = newest.id;
  }
  return draft_of(std::move(checkpoint));
}

Task<> Recorder::save_present() {
  try {
    co_await look();
    co_await record_unclaimed();
  } catch (const Error& error) {
    deferral_ = error.what();
    throw;
  }
}

// Whether it ends a command of which the head has a part.
bool Recorder::continues(const Checkpoint& checkpoint) const {
  return checkpoint.kind == Kind::command && head_.kind == Kind::progress && head_.job == checkpoint.job;
}

Task<> Recorder::record(Checkpoint checkpoint, bool always) {
  return write(draft_of(std::move(checkpoint)), always);
}

Task<> Recorder::write(Draft draft, bool always) {
  Checkpoint& checkpoint = draft.checkpoint;
  Vault& vault = context_.vault;
  const store::Pin tree = tracker_->tree();
  Checkpoint previous = head_;
  store::Pin previous_pin = head_pin_;
  if (continues(checkpoint)) {
    always = true;
    const auto rewind = [&](store::Checkpoints& checkpoints) {
      for (auto at = checkpoints.find(previous.parent);
           at && !at->is_thinned && previous.kind == Kind::progress && previous.job == checkpoint.job;
           at = checkpoints.find(previous.parent)) {
        previous = *at;
      }
      previous_pin = vault.objects().pin(previous.tree);
    };
    co_await vault.query(rewind);
  }
  checkpoint.image = head_.image;
  if (tree.hash() != previous.tree) {
    const auto count = [&](const snapshot::Backdrop& backdrop) {
      checkpoint.image = vault.image_of(options_.ground)->fingerprint;
      snapshot::diff(backdrop, previous.tree, tree.hash(), "/", [&](const snapshot::Difference& difference) {
        checkpoint.files += is_scaffolding(difference.change, difference.path) ? 0 : 1;
        checkpoint.bytes += difference.after != nullptr
                                ? std::min(difference.after->entry.size, kMaxSize - checkpoint.bytes)
                                : 0;
      });
    };
    co_await vault.read(options_.ground, count);
  }
  deferral_.clear();
  checkpoint.state = draft.state.hash();
  replay::Tape::Batch batch = tape_ ? tape_->batch(std::move(draft.mark)) : replay::Tape::Batch();
  if (checkpoint.files == 0 && !always && !batch.is_news()) {
    if (checkpoint.state == head_.state) co_return writes_.on_record(/*is_new=*/false);
    if (checkpoint.kind == Kind::background) checkpoint.command = store::pack_command({"state"});
  }

  if (tape_) {
    const auto store = [&] { batch.store(vault.objects(), tree.hash()); };
    co_await vault.workers().run(store);
    checkpoint.recording = batch.recording();
    checkpoint.position = batch.position().text();
  }

  for (const store::JobRecord& job : hooks_.running_jobs()) checkpoint.jobs += job.id + " ";
  for (const std::string& job : jobs_) checkpoint.jobs += job + " ";
  checkpoint.id = random_id();
  checkpoint.sandbox = options_.sandbox;
  checkpoint.parent = head_.id;
  checkpoint.previous = previous.id;
  checkpoint.created_ms = to_epoch_ms(wall_now());
  checkpoint.tree = tree.hash();
  checkpoint.had_company = !alone_;
  checkpoint.stored += tracker_->take_stored();
  jobs_.clear();
  hooks_.before_first_record();
  const auto add = [&] {
    context_.catalog.together([&] {
      context_.catalog.checkpoints().add_head(checkpoint);
      if (draft.result) context_.catalog.put_job(*draft.result);
    });
  };
  co_await context_.catalog_thread.run(add);
  head_ = std::move(checkpoint);
  head_pin_ = tree;
  writes_.on_record(/*is_new=*/true);
  if (tape_) tape_->commit(batch);

  unlayered_ += head_.stored + head_.files * kCostOfAFile;
  if (unlayered_ >= kWorthALayer) {
    unlayered_ = 0;
    vault.make_layers_later(head_);
  }
  // Thinning is due after a tenth of what it keeps, by count or by size.
  uncollected_ += std::max<std::uint64_t>(
      head_.stored, options_.disk_limit / std::max<std::size_t>(vault.settings().keep, 1));
  if (uncollected_ >= options_.disk_limit / 10) {
    uncollected_ = 0;
    vault.on_garbage();
  }
}

// Blocks.
snapshot::ChangeList Recorder::changes_since(const store::Pin& start, const store::Pin& last,
                                             const snapshot::Capture* capture) {
  snapshot::ChangeList list;
  if (start.hash() != last.hash()) {
    context_.vault.with_backdrop(
        options_.ground, context_.vault.objects(), [&](const snapshot::Backdrop& backdrop) {
          snapshot::diff(
              backdrop, start.hash(), last.hash(), "/",
              [&](const snapshot::Difference& difference) { list.add(difference.change, difference.path); });
        });
  }
  if (capture != nullptr) capture->list_changes(list);
  list.remove_if(
      [&](snapshot::Change change, const std::string& path) { return is_scaffolding(change, path); });
  return list;
}

Task<> Recorder::try_capture(Draft draft, std::shared_ptr<Job> job, std::shared_ptr<void>& bar) {
  const bool is_resting = !alone_ && Clock::now() < rests_until_;
  const bool is_wanted = job && job->wants_changes();
  const store::Pin start = job ? *job->baseline().tree : store::Pin();
  const store::Pin last = tracker_->tree();
  Tracker::Look look{.is_hurried = bar != nullptr,
                     .max_bytes = options_.disk_limit,
                     .only_compares = is_resting || !options_.is_automatic};
  if (look.only_compares && !is_wanted) co_return;
  bool has_told = !is_wanted;
  if (is_wanted) {
    look.on_compared = [&](const snapshot::Capture& capture) {
      post_to_loop([job, list = changes_since(start, last, &capture)] { job->set_changes(list); });
      has_told = true;
    };
  }
  look.on_read = [&] { bar.reset(); };
  co_await run_look(look);
  bar.reset();
  if (!has_told) {
    const auto list = [&] { return changes_since(start, last, nullptr); };
    job->set_changes(co_await context_.vault.workers().run(list));
  }
  if (!look.only_compares) co_await write(std::move(draft), /*always=*/false);
}

Task<> Recorder::capture(Draft draft, std::shared_ptr<Job> job, std::shared_ptr<void> bar) {
  const std::uint64_t generation = job ? job->baseline().generation : generation_;
  const auto turn = co_await turns_.enter();
  const auto began = Clock::now();
  try {
    if (generation == generation_ && !abandoned_) co_await try_capture(std::move(draft), job, bar);
  } catch (const Error& error) {
    if (deferral_.empty() && !abandoned_)
      log::info("sandbox {}: a checkpoint is deferred: {}", options_.sandbox, error.what());
    deferral_ = error.what();
    rests_until_ = Clock::now() + std::max<Clock::duration>((Clock::now() - began) * 10, kMinGap);
  }
  if (job) job->set_changes(std::nullopt);
}

void Recorder::start_ticking() {
  if (options_.is_automatic && !closed_ && !std::exchange(ticking_, true))
    tasks_.spawn("timing checkpoints", tick());
}

// Whether its files are known to be as the head has them.
bool Recorder::is_quiet() const {
  return turns_.is_free() && !writes_.is_looking() && tracker_ && tracker_->is_watching() &&
         !tracker_->may_have_changed(false);
}

bool Recorder::is_due(Clock::time_point now) {
  const auto since = now - last_look_;
  if (now < rests_until_ || since < kMinGap) return false;
  // A write through a mapping raises no event.
  if (since >= kMaxGap) return true;
  if (tape_ && since >= kBlindGap && tape_->has_news()) return true;
  if (!tracker_->is_watching()) return since >= kBlindGap || !tracker_->is_awake();
  return tracker_->may_have_changed(false) && now - tracker_->last_event() >= kPause;
}

// It sleeps for good once nothing runs.
Task<> Recorder::tick() {
  for (std::uint64_t admissions = 0; !closed_ && (!alone_ || admissions != admissions_);) {
    admissions = admissions_;
    co_await closing_.wait_until(Clock::now() + kTick);
    if (closed_ || alone_ || !turns_.is_free()) continue;
    if (is_quiet()) writes_.on_quiet();
    if (writers_ == 0 && !hooks_.is_busy()) {
      alone_ = true;
      co_await capture(unclaimed(), nullptr, raise_bar());
    } else if (is_due(Clock::now())) {
      co_await capture(unclaimed(), nullptr, nullptr);
    }
  }
  ticking_ = false;
}

Task<> Recorder::rest() {
  if (abandoned_ || closed_ || !tracker_) co_return;
  alone_ = true;
  if (options_.is_automatic && admissions_ != rested_at_) co_await capture(unclaimed(), nullptr, raise_bar());
  rested_at_ = admissions_;
  const auto turn = co_await turns_.enter();
  if (!tracker_ || !tracker_->is_awake()) co_return;
  may_lag_ = !deferral_.empty();
  const auto save = [&] { options_.is_disposable ? tracker_->forget() : tracker_->rest(); };
  const auto note = [&](store::Checkpoints& checkpoints) {
    checkpoints.set_seen(options_.sandbox, settled_->hash());
  };
  // Both only spare the next look some reading.
  if (settled_->hash() != head_.tree && !options_.is_disposable) co_await attempt(context_.vault.query(note));
  co_await attempt(context_.vault.workers().run(save));
}

void Recorder::abandon() {
  abandoned_ = true;
  if (tracker_) tracker_->abort();
}

Task<> Recorder::close() {
  closed_ = true;
  closing_.notify();
  co_await tasks_.join();
  const auto turn = co_await turns_.enter();
  // The sandbox may be held for a while yet, but its trees need not be.
  head_pin_ = {};
  settled_.reset();
  if (tape_) tape_->rewind({});
  if (tracker_ && tracker_->is_awake()) {
    context_.cleaners.post("forgetting files", [old = std::move(tracker_)]() mutable { old.reset(); });
  }
  tracker_.reset();
}

}  // namespace cubby::sandbox
