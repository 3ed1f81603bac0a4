#include "sandbox/journal.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <ranges>

#include "base/log.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "sandbox/output_reader.hpp"
#include "sandbox/saved_memory.hpp"

namespace cubby::sandbox {
namespace {

using namespace std::chrono_literals;
using store::JobRecord;

// A job that ends sooner is written to the catalog once, not twice.
constexpr auto kRecordStartAfter = 10ms;
constexpr std::size_t kMaxRemark = 32_KiB;
constexpr std::size_t kMaxRecent = 16;
constexpr std::uint64_t kLogBudget = 256_MiB;
constexpr std::uint64_t kShedEvery = 8_MiB;
constexpr std::size_t kMaxFollowerBacklog = 1024;

// The guest keeps this for the next daemon, so it is a stored format.
struct JobNote {
  std::uint64_t number = 0;
  std::vector<std::string> command;
  std::string user;
  std::string directory;
  bool terminal = false;
  bool has_input = false;
  bool input_is_tied = false;
  std::uint64_t started_ms = 0;
  std::uint64_t kills_before = 0;
  std::string service;
  std::string key;
  std::string before;
  std::string remark;
  bool is_promised_input = false;
  bool may_sleep = false;
  static auto fields(auto& m) {
    return std::tie(m.number, m.command, m.user, m.directory, m.terminal, m.has_input, m.input_is_tied,
                    m.started_ms, m.kills_before, m.service, m.key, m.before, m.remark, m.is_promised_input,
                    m.may_sleep);
  }
};

std::shared_ptr<Job> make_job(const std::string& sandbox, const std::shared_ptr<GuestTask>& task,
                              const JobNote& note) {
  std::array<char, 16> id{};
  char* const end = std::to_chars(id.begin(), id.end(), task->id(), 36).ptr;
  auto job = std::make_shared<Job>(JobRecord{.id = std::string(id.data(), end),
                                             .sandbox = sandbox,
                                             .number = note.number,
                                             .command = note.command,
                                             .user = note.user,
                                             .directory = note.directory,
                                             .terminal = note.terminal,
                                             .started = WallTime(Millis(note.started_ms)),
                                             .service = note.service,
                                             .key = note.key,
                                             .before = note.before},
                                   task, note.has_input);
  job->set_remark(note.remark);
  if (note.may_sleep) job->let_sleep();
  return job;
}

}  // namespace

std::optional<wire::TaskId> task_id_of(const std::string& job) {
  return parse_number<wire::TaskId>(job, 36);
}

Task<std::optional<JobRecord>> Journal::Follower::next() {
  while (ended.empty() && !closed) co_await changed.wait();
  if (ended.empty()) co_return std::nullopt;
  JobRecord record = std::move(ended.front());
  ended.pop_front();
  co_return record;
}

void Journal::Follower::close() {
  closed = true;
  changed.notify();
}

Task<> Journal::load() {
  const std::uint64_t stored =
      co_await context_.catalog_thread.run([&] { return context_.catalog.last_job_number(sandbox_); });
  last_number_ = std::max(last_number_, stored);
  logged_since_shedding_ = kShedEvery;
}

void Journal::resume(const std::shared_ptr<GuestTask>& task, const std::string& note) {
  const auto decoded = wire::decode<JobNote>(note);
  if (decoded.number > kMaxSize ||
      decoded.started_ms > static_cast<std::uint64_t>(kMaxDuration.count()) * 2) {
    fail(Errc::internal, "the guest has altered a job's note");
  }
  last_number_ = std::max(last_number_, decoded.number);
  const auto job = make_job(sandbox_, task, decoded);
  if (const auto& tape = recorder_.tape(); tape && decoded.service.empty())
    tape->add(replay::Entry::Kind::loss);
  if (decoded.input_is_tied) job->lose_input(decoded.is_promised_input);
  // A machine that was restored counts from zero.
  adopt(job, std::min(decoded.kills_before, probes_.out_of_memory_kills()));
}

Task<> Journal::revive(std::vector<std::string> jobs, int directory) {
  while (!live_.empty()) co_await concluded_.wait();
  for (const std::string& id : jobs) {
    std::string retired;
    const auto retire = [&] {
      const auto old = context_.catalog.job(sandbox_, id);
      if (old && old->status != store::JobStatus::running)
        context_.catalog.rename_job(sandbox_, id, retired = random_id());
    };
    co_await context_.catalog_thread.run(retire);
    const auto copy = [&, logs = context_.output_logs] {
      if (!retired.empty())
        store::copy_output_log(logs, log_prefix(sandbox_, id), logs, log_prefix(sandbox_, retired));
      store::copy_output_log(directory, MemoryNote::log_of(id), logs, log_prefix(sandbox_, id));
    };
    co_await context_.log_thread.run(copy);
  }
}

Task<> Journal::close_abandoned(std::string reason) {
  for (JobRecord& record :
       co_await context_.catalog_thread.run([&] { return context_.catalog.running_jobs(sandbox_); })) {
    if (live_.contains(record.id)) continue;
    mark_lost(record, reason);
    co_await context_.log_thread.run([&] {
      const store::OutputLogWriter log(context_.output_logs, log_prefix(sandbox_, record.id));
      record.output_bytes = log.end();
      record.log_bytes = log.disk_size();
    });
    co_await store(record);
  }
}

void Journal::enroll_now() {
  if (enroll_) context_.catalog_thread.post("recording a sandbox", std::exchange(enroll_, nullptr));
}

std::shared_ptr<Job> Journal::start(GuestLink& link, std::vector<std::string> environment,
                                    const Command& command, const store::Checkpoint* claim) {
  const JobNote note{.number = ++last_number_,
                     .command = abridged(command.argv),
                     .user = command.user,
                     .directory = sandbox_path(command.directory),
                     .terminal = command.terminal.has_value(),
                     .has_input = command.has_input || command.terminal,
                     .input_is_tied = command.input_is_tied,
                     .started_ms = to_epoch_ms(wall_now()),
                     .kills_before = probes_.out_of_memory_kills(),
                     .service = command.service,
                     .key = command.key,
                     .before = claim != nullptr ? claim->parent : "",
                     .remark = command.remark.size() > kMaxRemark ? "" : command.remark,
                     .is_promised_input = !command.input_digest.empty(),
                     .may_sleep = command.may_sleep};
  wire::Start start{.task = task_id_of(claim != nullptr ? claim->job : random_id()).value_or(0),
                    .argv = command.argv,
                    .env = std::move(environment),
                    .directory = note.directory,
                    .user = command.user,
                    .has_input = command.has_input,
                    .has_terminal = note.terminal,
                    .window = command.terminal.value_or(wire::WindowSize{}),
                    .timeout_ms = static_cast<std::uint64_t>(command.timeout.value_or(0ms).count()),
                    .note = wire::encode(note)};
  std::shared_ptr<replay::StepTake> take = probes_.begin_take(start, command);
  const auto task = link.start(start);
  task->record_to(std::move(take));
  kills_explained_ = std::min(kills_explained_, note.kills_before);  // a new machine counts from zero
  auto job = make_job(sandbox_, task, note);
  if (command.wants_changes) job->ask_for_changes();
  if (command.is_part_of_sync) job->make_part_of_sync();
  adopt(job, note.kills_before);
  return job;
}

void Journal::adopt(const std::shared_ptr<Job>& job, std::uint64_t kills_before) {
  live_[job->record().id] = job;
  job->set_baseline(recorder_.begin_writer());
  auto cursor = std::make_unique<GuestTask::Cursor>(job->task(), job->task()->buffered_from());
  tasks_.spawn("a job", supervise(job, std::move(cursor), kills_before));
}

Task<> Journal::supervise(std::shared_ptr<Job> job, std::unique_ptr<GuestTask::Cursor> cursor,
                          std::uint64_t kills_before) {
  GuestTask& task = *job->task();
  std::uint64_t log_bytes = 0;
  TaskGroup writers;
  writers.spawn("logging a job's output", log_output(job, std::move(cursor), log_bytes));

  const bool refused = co_await attempt(task.started()) != nullptr;
  if (!co_await task.ended_by(Clock::now() + kRecordStartAfter)) {
    enroll_now();
    writers.spawn("recording a job", store(job->record()));
    co_await task.ended();
  }
  if (is_leaving_ && !task.exit()) {
    co_await writers.join();
    job->interrupt(
        "the daemon stopped; the job is hibernated with its sandbox, and attaching to it wakes it");
    job->conclude(/*memory_ran_out=*/false);
    job->set_changes(std::nullopt);
    job->settle("");
    recorder_.end_writer();
    concluded_.notify();
    co_return;
  }
  // A service that keeps failing is no sign of use.
  if (job->record().service.empty()) last_end_ = Clock::now();

  // Whatever fails, the job must conclude: stopping the sandbox waits for that.
  std::exception_ptr failure = co_await attempt(probes_.check_disk());
  const bool has_key = !job->record().key.empty();
  if (has_key) co_await writers.join();
  job->conclude(ran_out_of_memory(*job, kills_before));
  if (const std::shared_ptr<replay::StepTake> take = task.record_to(nullptr)) {
    if (job->was_killed()) take->disturb("it was killed");
    take->end(job->record(), task.exit(), !refused);
  }
  if (refused || has_key) {
    recorder_.end_writer();
  } else {
    recorder_.end_job(job);
  }
  concluded_.notify();
  if (has_key) co_await commit(job, log_bytes);

  if (!refused) announce(job->record());
  co_await writers.join();
  if (!refused && !enroll_) {
    JobRecord record = job->record();
    record.log_bytes = log_bytes;
    failure = co_await attempt(store(std::move(record)));
  }
  task.send(wire::Release{});
  live_.erase(job->record().id);
  concluded_.notify();
  if (!job->remark().empty()) ended_.emplace_back(task.pid(), job->record().id);
  if (ended_.size() > kMaxRecent) ended_.erase(ended_.begin());
  if (failure) std::rethrow_exception(failure);
}

Task<> Journal::commit(std::shared_ptr<Job> job, std::uint64_t log_bytes) {
  JobRecord record = job->record();
  record.log_bytes = log_bytes;
  const bool never_began = !job->task()->has_started() && job->task()->exit();
  const auto free_key = [&] { context_.catalog.checkpoints().free_key(sandbox_, record.key, record.id); };
  std::string problem;
  try {
    Task<> ending = never_began ? context_.catalog_thread.run(free_key) : recorder_.commit(job, record);
    co_await std::move(ending);
  } catch (const Error& error) {
    problem = fmt::format("its result could not be committed: {}", error.what());
  }
  job->set_changes(std::nullopt);
  job->settle(problem);
}

// The kernel counts its kills, but does not say whose they were.
bool Journal::ran_out_of_memory(const Job& job, std::uint64_t kills_before) {
  const auto& exit = job.task()->exit();
  if (job.was_killed() || (exit && (exit->ending == wire::Ending::timed_out || exit->code == 0))) {
    return false;
  }
  if (exit && exit->ran_out_of_memory) return true;
  try {
    const std::uint64_t kills = probes_.out_of_memory_kills();
    const bool died_of_sigkill =
        !exit || exit->code == (exit->ending == wire::Ending::signaled ? SIGKILL : 128 + SIGKILL);
    // A job that merely failed is not blamed for a kill that another has answered for.
    if (kills <= (died_of_sigkill ? kills_before : std::max(kills_before, kills_explained_))) return false;
    kills_explained_ = kills;
    return true;
  } catch (const Error& error) {
    log::failure("reading a sandbox's memory events", error);
    return false;
  }
}

Task<> Journal::log_output(std::shared_ptr<Job> job, std::unique_ptr<GuestTask::Cursor> cursor,
                           std::uint64_t& disk_size) {
  const std::string prefix = log_prefix(sandbox_, job->record().id);
  std::optional<store::OutputLogWriter> log;
  bool has_warned = false;
  const bool is_timed = !job->record().service.empty();
  // A resumed job may have a log already, though it writes no more.
  for (std::uint64_t offset = job->task()->buffered_from();;) {
    const std::vector<wire::Chunk> chunks = co_await cursor->read(offset);
    if (chunks.empty() && (log || offset == 0)) break;
    try {
      co_await context_.log_thread.run([&] {
        if (!log) log.emplace(context_.output_logs, prefix);
        log->append(chunks);
        disk_size = log->disk_size();
        if (is_timed && !chunks.empty())
          store::add_output_time(context_.output_logs, prefix, chunks[0].offset, wall_now());
      });
    } catch (const Error& error) {
      // The job goes on. Whoever reads the log later is told of the gap.
      if (!std::exchange(has_warned, true)) log::failure("logging a job's output", error);
    }
    if (chunks.empty()) break;
    offset = chunks.back().end();
  }
}

Task<> Journal::store(JobRecord record) {
  logged_since_shedding_ += record.log_bytes;
  const bool sheds = record.log_bytes > 0 && logged_since_shedding_ >= kShedEvery;
  if (sheds) logged_since_shedding_ = 0;
  co_await context_.catalog_thread.run([&] {
    context_.catalog.put_job(record);
    if (!sheds) return;
    for (const std::string& id : context_.catalog.shed_logs(sandbox_, kLogBudget)) {
      store::remove_output_log(context_.output_logs, log_prefix(sandbox_, id));
    }
  });
}

void Journal::announce(const JobRecord& record) {
  std::erase_if(followers_, [](const auto& weak) { return weak.expired(); });
  for (const auto& weak : followers_) {
    const auto follower = weak.lock();
    if (follower->ended.size() >= kMaxFollowerBacklog) follower->closed = follower->fell_behind = true;
    if (!follower->closed) follower->ended.push_back(record);
    follower->changed.notify();
  }
}

std::shared_ptr<Journal::Follower> Journal::follow() {
  std::erase_if(followers_, [](const auto& weak) { return weak.expired(); });
  auto follower = std::make_shared<Follower>();
  followers_.push_back(follower);
  return follower;
}

void Journal::interrupt_running(const std::string& reason) {
  for (const auto& [id, job] : live_) job->interrupt(reason);
}

void Journal::note_denial(const store::Denial& denial) {
  for (const auto& [id, job] : live_) job->note_denial(denial);
}

std::shared_ptr<Job> Journal::running_service(const std::string& name) const {
  for (const auto& [id, job] : live_) {
    if (job->running() && job->record().service == name) return job;
  }
  return nullptr;
}

std::shared_ptr<Job> Journal::unfinished(const std::string& id) const {
  const auto found = live_.find(id);
  return found == live_.end() || found->second->is_finished() ? nullptr : found->second;
}

std::vector<std::shared_ptr<Job>> Journal::processes() const {
  std::vector<std::shared_ptr<Job>> found;
  for (const auto& [id, job] : live_) {
    if (job->running() && job->task()->pid() != 0) found.push_back(job);
  }
  return found;
}

std::string Journal::job_with_pid(std::uint32_t pid) const {
  for (const auto& [id, job] : live_) {
    if (job->task()->pid() == pid) return id;
  }
  for (const auto& [last_pid, id] : ended_ | std::views::reverse) {
    if (last_pid == pid) return id;
  }
  return "";
}

std::size_t Journal::running() const {
  return static_cast<std::size_t>(
      std::ranges::count_if(live_, [](const auto& entry) { return entry.second->running(); }));
}

Clock::time_point Journal::last_wakeful(const std::function<bool(const Job&)>& may_sleep) const {
  const auto is_wakeful = [&](const auto& entry) {
    const Job& job = *entry.second;
    return job.running() && (job.task()->is_watched() || !may_sleep(job));
  };
  return std::ranges::any_of(live_, is_wakeful) ? Clock::now() : last_end_;
}

std::vector<JobRecord> Journal::running_jobs() const {
  std::vector<JobRecord> records;
  for (const auto& [id, job] : live_) {
    if (job->running()) records.push_back(job->record());
  }
  return records;
}

Task<> Journal::all_concluded() {
  while (running() > 0) co_await concluded_.wait();
}

Task<> Journal::close() {
  co_await tasks_.join();
  for (const auto& weak : followers_) {
    if (const auto follower = weak.lock()) follower->close();
  }
}

Task<std::shared_ptr<Job>> Journal::find(std::string id) {
  if (const auto found = live_.find(id); found != live_.end()) co_return found->second;
  auto record = co_await context_.catalog_thread.run([&] { return context_.catalog.job(sandbox_, id); });
  if (!record) fail(Errc::not_found, "the sandbox has no job {}; `cubby jobs` lists them", in_quotes(id));
  // Its result could not be stored, or its guest has yet to answer.
  if (record->status == store::JobStatus::running && !probes_.is_hibernated())
    mark_lost(*record, "its result is not known");
  co_return std::make_shared<Job>(std::move(*record));
}

Task<std::vector<JobRecord>> Journal::page(std::uint64_t after, std::size_t limit) {
  // The catalog's thread answers in order, so a job that this misses is still live when it returns.
  std::vector<JobRecord> records =
      co_await context_.catalog_thread.run([&] { return context_.catalog.jobs(sandbox_, after, limit); });
  const std::uint64_t last = records.size() == limit && limit > 0 ? records.back().number : kMaxSize;
  std::erase_if(records, [&](const JobRecord& record) { return live_.contains(record.id); });
  for (const auto& [id, job] : live_) {
    const std::uint64_t number = job->record().number;
    if (job->task()->has_started() && number > after && number <= last) records.push_back(job->record());
  }
  std::ranges::sort(records, {}, &JobRecord::number);
  co_return records;
}

Task<std::vector<JobRecord>> Journal::recent(std::size_t count) {
  const std::uint64_t after = last_number_ - std::min<std::uint64_t>(last_number_, count);
  std::vector<JobRecord> records = co_await page(after, count);
  for (const auto& [id, job] : live_) {
    if (job->running() && job->record().number <= after) records.push_back(job->record());
  }
  std::ranges::sort(records, {}, &JobRecord::number);
  co_return records;
}

}  // namespace cubby::sandbox
