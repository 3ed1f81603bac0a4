#include "engine/replay/stage.hpp"

#include <ranges>

#include "async/pause.hpp"
#include "base/fs.hpp"
#include "base/text.hpp"
#include "engine/past.hpp"
#include "sandbox/recording.hpp"

namespace cubby::engine {
namespace {

using namespace std::chrono_literals;
using replay::Entry;
using store::Checkpoint;
using Kind = Entry::Kind;

constexpr std::size_t kMaxSurroundings = 16_MiB;
constexpr std::size_t kMaxWarnings = 100;
constexpr std::chrono::microseconds kLongestPause = 5s;

// Newest first, back to where the recording began.
std::vector<Checkpoint> recorded_line(const std::vector<Checkpoint>& history, std::string head) {
  std::vector<Checkpoint> line;
  for (const Checkpoint& checkpoint : std::views::reverse(history)) {
    if (checkpoint.id != head) continue;
    line.push_back(checkpoint);
    if (checkpoint.kind <= Checkpoint::Kind::fork && !checkpoint.recording) break;
    head = checkpoint.parent;
  }
  return line;
}

sandbox::Command command_of(const wire::Start& start, const replay::Script::Item* end) {
  sandbox::Command command{.argv = start.argv,
                           .directory = start.directory,
                           .user = start.user,
                           .has_input = start.has_input,
                           .original = std::make_shared<const wire::Start>(start)};
  // They are given as they were, and are here to be checked.
  for (const std::string& variable : start.env) command.env.emplace(cut(variable, '='));
  if (start.has_terminal) command.terminal = start.window;
  if (end != nullptr && end->entry.outcome.disturbance.empty())
    command.timeout = std::min(Millis(end->entry.outcome.duration_us / 100) + 1min, Millis(kMaxDuration));
  return command;
}

bool is_among(const sandbox::Service& service, const std::vector<sandbox::Service>& all) {
  const auto essence = [](const sandbox::Service& one) {
    return std::tie(one.name, one.command.argv, one.command.env, one.command.directory, one.command.user);
  };
  return std::ranges::any_of(
      all, [&](const sandbox::Service& other) { return essence(other) == essence(service); });
}

}  // namespace

void require_recording(const Sandbox& sandbox) {
  if (sandbox.settings().recording && sandbox.recorder().is_automatic()) return;
  fail(Errc::conflict,
       "{} has no recording; `cubby create` and `cubby env create` make one with --record or --deterministic",
       sandbox.record().name);
}

Stage::Stage(Engine& engine, SandboxPtr original, Ignored ignored, ReplayReport& report)
    : engine_(engine), original_(std::move(original)), ignored_(std::move(ignored)), report_(report) {}

Task<std::string> Stage::prepare(std::optional<std::string> from) {
  const std::string& name = original_->record().name;
  if (original_->settings().is_member()) service_ = base_name(name);
  require_recording(*original_);
  sandbox::Vault& vault = engine_.vault();
  const sandbox::Moment head = co_await original_->save();
  const sandbox::Timeline timeline = original_->timeline();
  std::string first_id;
  if (from) first_id = (co_await timeline.find(*from)).checkpoint.id;

  std::vector<Checkpoint> line;
  const auto list = [&](store::Checkpoints& checkpoints) {
    line = recorded_line(checkpoints.history(original_->record().id), head.checkpoint.id);
    for (const Checkpoint& checkpoint : line) {
      if (!checkpoint.is_thinned) trees_[checkpoint.tree] = vault.objects().pin(checkpoint.tree);
    }
  };
  co_await vault.query(list);
  if (line.empty()) fail(Errc::not_found, "sandbox {} has been removed", name);
  const auto first = from ? std::ranges::find(line, first_id, &Checkpoint::id) : line.end() - 1;
  if (first == line.end())
    fail(Errc::invalid_argument, "checkpoint {} is not on the recorded way to the present of {}", first_id,
         name);

  const auto read = [&, recording = vault.objects().pin(head.checkpoint.recording)] {
    script_ = std::make_shared<const replay::Script>(vault.objects(), recording,
                                                     replay::Position::parse(first->position).entries);
    playback_ = std::make_shared<replay::Playback>(script_);
  };
  co_await vault.workers().run(read);
  pair_up();
  report_.steps += steps_.size();

  const std::string other_image = co_await image_warning(vault, head.checkpoint);
  has_other_image_ = !other_image.empty();

  if (has_other_image_) report_.warnings.push_back(other_image);
  if (replay::Position::parse(head.checkpoint.position).has_gaps)
    report_.warnings.push_back(
        fmt::format("the recording of {} reached its limit, and lacks some of what followed", name));
  co_return first->id;
}

void Stage::pair_up() {
  std::set<Step*> open;
  for (const Item& item : items()) {
    const Entry& entry = item.entry;
    if (entry.kind == Kind::loss) {
      fail(Errc::conflict,
           "the daemon of {} ended during step {} or the next, which so is not all in the recording; replay "
           "from a later checkpoint",
           original_->record().name, entry.step);
    }
    if (const auto step = steps_.find(entry.step); entry.kind == Kind::end && step != steps_.end()) {
      step->second.end = &item;
      open.erase(&step->second);
    }
    if (entry.kind == Kind::start || entry.kind == Kind::end || entry.kind == Kind::edit) {
      for (Step* step : std::exchange(open, {})) step->overlaps = true;
    }
    if (entry.kind != Kind::start) continue;
    const auto [step, is_new] = steps_.emplace(entry.step, Step{.start = &item});
    if (!is_new) fail(Errc::damaged, "the recording is damaged: it has step {} twice", entry.step);
    open.insert(&step->second);
  }
  std::erase_if(steps_, [](const auto& step) {
    return step.second.end != nullptr && step.second.end->entry.outcome.was_refused;
  });
}

bool Stage::has_running(bool is_compared) const {
  return std::ranges::any_of(steps_, [&](const auto& step) {
    return step.second.runner && step.second.is_compared() == is_compared;
  });
}

void Stage::adjust(sandbox::Settings& settings) const {
  sandbox::Recording recording = *settings.recording;
  recording.is_replay = true;
  recording.playback = playback_;
  settings.recording = std::make_shared<const sandbox::Recording>(std::move(recording));
  settings.history = false;
  settings.idle = 0ms;
  settings.space.clear();
  if (!service_.empty()) return;
  settings.throwaway = true;
  settings.ttl.reset();
  settings.network = {};
  settings.services.clear();
}

void Stage::warn(const Step& step, std::string_view text) const {
  if (report_.warnings.size() >= kMaxWarnings) return;
  report_.warnings.push_back(fmt::format("step {}{}{} {}", step.start->entry.step,
                                         service_.empty() ? "" : " of ", service_, printable(text)));
}

Task<std::optional<Divergence>> Stage::perform(const Item& item, bool is_under_way) {
  const Entry& entry = item.entry;
  const auto step = steps_.find(entry.step);
  std::optional<Divergence> result;
  if (entry.kind == Kind::start && step != steps_.end()) co_await begin(step->second);
  if (entry.kind == Kind::end && step != steps_.end() && step->second.end == &item)
    result = co_await conclude(step->second);
  if (entry.kind == Kind::edit) co_await take_files(entry, entry.names);
  // The fork has just done the first.
  if (entry.kind == Kind::boot && (std::exchange(has_booted_, true) || is_under_way)) {
    co_await fork_->stop();
    co_await fork_->start();
    co_await await_services();
  }
  if (entry.kind == Kind::restart && !entry.names.empty())
    co_await attempt(fork_->restart_service(entry.names[0]));
  if (entry.kind == Kind::kill && !entry.names.empty()) {
    for (const auto& [number, one] : steps_) {
      if (one.job && one.start->entry.command.start.task == sandbox::task_id_of(entry.names[0]))
        co_await fork_->kill_job(one.job);
    }
  }
  if (entry.kind != Kind::exchange) last_time_us_ = entry.time_us;
  co_return result;
}

// A service that failed then may fail now, and the steps will tell whether that matters.
Task<> Stage::await_services() {
  for (const sandbox::Service& service : std::vector(fork_->settings().services)) {
    if (service.port != 0) co_await attempt(fork_->await_service(service));
  }
}

Task<> Stage::set_surroundings(const Item& start) {
  const auto read = [&] { return script_->read(start, replay::kSurroundings, kMaxSurroundings); };
  const std::string text = co_await engine_.vault().workers().run(read);
  if (std::exchange(surroundings_, text) == text) co_return;
  const sandbox::Settings wanted = sandbox::read_surroundings(text);
  const std::function<void(sandbox::Settings&)> edit = [&](sandbox::Settings& settings) {
    settings.network = wanted.network;
  };
  co_await fork_->change_network(edit);
  const std::vector<sandbox::Service> present = fork_->settings().services;
  for (const sandbox::Service& service : present) {
    if (!is_among(service, wanted.services)) co_await fork_->remove_service(service.name);
  }
  for (const sandbox::Service& service : wanted.services) {
    if (!is_among(service, present)) co_await attempt(fork_->add_service(service));
  }
}

Task<> Stage::begin(Step& step) {
  const Entry& entry = step.start->entry;
  // Steps that shared the sandbox share their answers.
  const auto is_alone = [](const auto& one) { return !one.second.start->entry.command.had_company; };
  const auto next = std::find_if(steps_.upper_bound(entry.step), steps_.end(), is_alone);
  if (!entry.command.had_company)
    playback_->set_steps(entry.step, next == steps_.end() ? kMaxSize : next->first - 1);
  co_await set_surroundings(*step.start);

  if (step.end == nullptr) warn(step, "has not ended, and is not compared");
  if (step.end != nullptr && !step.is_compared() && !step.overlaps) co_return;
  const bool has_steps = has_running(/*is_compared=*/true) || has_running(/*is_compared=*/false);
  // What runs in the background had this long to get ready.
  if (entry.command.had_company && last_time_us_ != 0 && entry.time_us > last_time_us_ &&
      (has_steps || fork_->settings().services.empty())) {
    co_await pause_until(Clock::now() + std::chrono::microseconds(std::min<std::uint64_t>(
                                            entry.time_us - last_time_us_, kLongestPause.count())));
  }
  Runner::Feed feed;
  if (step.end != nullptr)
    feed = [this, &end = *step.end](sandbox::Job& job) { return give_input(job, end); };
  auto runner = std::make_unique<Runner>(fork_);
  try {
    co_await runner->start(command_of(entry.command.start, step.end), feed);
  } catch (const Error& error) {
    if (error.code() != Errc::invalid_argument) throw;
    step.refusal = error.what();
    co_return;
  }
  step.job = runner->job();
  step.runner = std::move(runner);
}

Task<> Stage::give_input(sandbox::Job& job, const Item& end) const {
  const Download write = [&](std::string data) { return job.task()->write_input(std::move(data)); };
  const std::function<void(const Sink&)> produce = [&](const Sink& sink) {
    const Source source = script_->source(end, replay::kInput);
    std::string buffer(64_KiB, '\0');
    while (const std::size_t count = source(buffer)) sink({buffer.data(), count});
  };
  // The job may end without reading it all.
  if (end.parts[replay::kInput].size > 0) co_await attempt(drain_writer(produce, write));
  if (end.entry.outcome.had_end_of_input) job.close_input();
}

Task<> Stage::take_files(const Entry& entry, std::vector<std::string> paths) {
  const auto tree = trees_.find(entry.tree);
  if (!entry.has_tree || tree == trees_.end())
    fail(Errc::not_found, "the files of {} after step {} are in no checkpoint; replay from a later one",
         original_->record().name, entry.step);
  for (const std::string& path : co_await fork_->take_files(tree->second, std::move(paths))) {
    if (report_.warnings.size() < kMaxWarnings)
      report_.warnings.push_back(fmt::format(
          "a change to {} is not repeated, since no checkpoint has what is in a mount", printable(path)));
  }
}

Task<std::optional<Divergence>> Stage::conclude(Step& step) {
  const Entry& end = step.end->entry;
  const bool was_disturbed = !step.is_compared();
  Run run{.outcome = {.status = store::JobStatus::interrupted, .exit_code = 125}};
  if (step.runner) {
    if (was_disturbed) step.runner->kill();
    run = co_await step.runner->finish();
    step.runner.reset();
  }
  // While others run, the files are theirs too, and are compared when the last has ended.
  const bool is_last = !has_running(/*is_compared=*/true);
  const auto tree = end.has_tree && is_last ? trees_.find(end.tree) : trees_.end();
  if (was_disturbed) {
    warn(step, fmt::format("is not compared, since {}; the replay goes on from the files that it left",
                           end.outcome.disturbance));
    std::vector<std::string> all{"/"};
    if (tree != trees_.end()) co_await take_files(end, std::move(all));
    co_return std::nullopt;
  }

  Run recorded{.outcome = end.outcome};
  const auto read = [&] {
    recorded.out = script_->read(*step.end, replay::kStdout, replay::Transcript::kKept);
    recorded.err = script_->read(*step.end, replay::kStderr, replay::Transcript::kKept);
  };
  // They are needed only to show a difference.
  if (recorded.outcome.out != run.outcome.out || recorded.outcome.err != run.outcome.err)
    co_await engine_.vault().workers().run(read);
  if (tree == trees_.end() && is_last)
    warn(step, "has no checkpoint of its own, so its files are not compared");
  if (tree != trees_.end()) {
    recorded.files = tree->second;
    run.files = co_await fork_->present();
  }
  // Servers write their logs and data whenever they please.
  const bool has_servers = !fork_->settings().services.empty() || has_running(/*is_compared=*/false);
  const Scope scope{.top = has_servers ? sandbox::kWorkspace : "/", .ignored = ignored_};
  Divergence divergence{.service = service_,
                        .step = end.step,
                        .command = sandbox::abridged(step.start->entry.command.start.argv)};
  divergence.discrepancies = co_await compare(engine_.vault(), fork_->ground(), recorded, run, scope);
  // An imported recording may claim the very status that stands for a refusal.
  if (!step.refusal.empty() && !divergence.discrepancies.listed.empty())
    divergence.discrepancies.listed.front().found = step.refusal;
  // With company, it may yet come.
  const auto next = steps_.upper_bound(end.step);
  if (!step.start->entry.command.had_company &&
      (next == steps_.end() || !next->second.start->entry.command.had_company)) {
    if (const std::string unsent = playback_->unsent(end.step, end.time_us); !unsent.empty())
      divergence.discrepancies.listed.push_back({.aspect = "request",
                                                 .expected = "it is in the recording, and was not sent again",
                                                 .found = printable(unsent)});
  }
  explain(step, run, divergence);
  co_return divergence;
}

// The first that the evidence supports, from the surest to the least sure.
void Stage::explain(const Step& step, const Run& run, Divergence& divergence) const {
  const replay::Step& began = step.start->entry.command;
  const replay::Outcome& recorded = step.end->entry.outcome;
  const auto is_new = [&](const std::string& target) {
    return std::ranges::count(recorded.denied, target) == 0;
  };
  const auto denied = std::ranges::find_if(run.outcome.denied, is_new);
  if (denied != run.outcome.denied.end()) {
    std::vector<Discrepancy>& listed = divergence.discrepancies.listed;
    listed.insert(listed.begin(), {.aspect = "request",
                                   .expected = "the recording has nothing like it",
                                   .found = "a connection to " + *denied});
  }
  std::vector<std::string> mounts;
  for (const isolation::Mount& mount : fork_->settings().all_mounts()) mounts.push_back(mount.guest);
  const bool is_fixed = began.start.determinism.is_on && fork_->settings().is_deterministic();
  const std::array<std::tuple<bool, const char*, std::string>, 9> causes{{
      {denied != run.outcome.denied.end(), kUnrecordedCause, kUnrecordedExplanation},
      {!is_fixed && original_->settings().recording->seed, "tier",
       "only the container tier fixes the clock, randomness and process ids"},
      {!is_fixed, "not_deterministic",
       "the sandbox was made with --record alone, so its clock, randomness and process ids are real; "
       "--deterministic fixes them"},
      {!mounts.empty(), "changed_input",
       fmt::format(
           "what is mounted on {} is not recorded and may have changed; a replay also mounts it read-only",
           join(mounts, ", "))},
      {has_other_image_, "changed_input", "the software of the host image is not what it was"},
      {began.had_company || step.overlaps, "race",
       "other commands or services ran at the same time, and their order is not fixed"},
      {recorded.was_parallel || run.outcome.was_parallel, "race",
       "it runs threads or processes side by side, and their order is not fixed"},
      {began.start.has_terminal, "terminal",
       "its input was typed over time, and a replay gives it all at once"},
      {true, "unfixed_source",
       "it may read something that is not fixed, such as rdtsc, rdrand, free space or /proc/meminfo"},
  }};
  const auto* const cause = std::ranges::find_if(causes, [](const auto& one) { return std::get<bool>(one); });
  std::tie(std::ignore, divergence.cause, divergence.explanation) = *cause;
}

void Stage::kill_steps() const {
  for (const auto& [number, step] : steps_) {
    if (step.runner) step.runner->kill();
  }
}

Task<> Stage::close() {
  kill_steps();
  for (auto& [number, step] : steps_) {
    if (step.runner) co_await step.runner->finish();
  }
}

}  // namespace cubby::engine
