// Running a command at most once for a key.
//
// Keys are in the history. One checkpoint claims a key before its job starts, and another is committed with
// the job's result. So a key means what the checkpoints that lead to the head say: with both it is done, with
// only the first it is running or was cut off, and with neither it is free.
#include <algorithm>

#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "sandbox/sandbox.hpp"

namespace cubby::sandbox {
namespace {

using store::Checkpoint;

// A stored format: a repeat is compared with what an earlier release made of the first.
std::string digest_of(const Command& command) {
  store::Hasher hasher;
  std::vector<std::string> variables;
  for (const auto& [name, value] : command.env) variables.push_back(fmt::format("{}={}", name, value));
  for (const std::string& part :
       {store::pack_command(command.argv), store::pack_command(variables),
        normal_path(sandbox_path(command.directory)), command.user, command.input_digest}) {
    hasher.add(store::Hash::of(part).bytes());
  }
  return hasher.finish().hex();
}

}  // namespace

// Needs the recorder's turn. Null if the key is free.
Task<std::shared_ptr<Job>> Sandbox::find_keyed(Command command) {
  std::vector<Checkpoint> marks;
  std::optional<store::JobRecord> stored;
  const auto look_up = [&, head = recorder_.head().id] {
    marks = context_.catalog.checkpoints().with_key(head, command.key);
    if (!marks.empty()) stored = context_.catalog.job(record_.id, marks[0].job);
    if (!marks.empty() && !stored) stored = context_.catalog.job(marks.back().sandbox, marks[0].job);
  };
  co_await context_.catalog_thread.run(look_up);
  if (marks.empty()) co_return nullptr;

  const Checkpoint& claim = marks.front();
  if (claim.request != digest_of(command)) {
    fail(Errc::conflict,
         "the key {} was used for another command, or other input, variables, directory or user: {}",
         in_quotes(command.key), in_quotes(shell_join(store::unpack_command(claim.command))));
  }
  if (auto job = journal_.unfinished(claim.job)) co_return job;
  // A fork has its parent's keys, but the journal goes with the parent.
  store::JobRecord record{.id = claim.job,
                          .sandbox = record_.id,
                          .command = store::unpack_command(claim.command),
                          .user = command.user,
                          .directory = sandbox_path(command.directory),
                          .started = claim.created(),
                          .status = store::JobStatus::exited,
                          .exit_code = static_cast<int>(marks.back().exit_code)};
  // An import may name any job.
  if (stored && stored->key == command.key) record = *stored;
  record.key = command.key;
  record.before = claim.parent;
  if (marks.back().kind != Checkpoint::Kind::command && record.status != store::JobStatus::interrupted)
    mark_lost(record, "it began, but the files went on without its end");
  co_return std::make_shared<Job>(std::move(record));
}

// Null if the machine has ended meanwhile, and nothing was claimed.
Task<std::shared_ptr<Job>> Sandbox::claim_and_start(Command command, std::unique_ptr<OutputReader>& output) {
  const std::shared_ptr<GuestLink> link = co_await wake_to_write();
  const auto hold = co_await recorder_.hold();
  if (auto job = co_await find_keyed(command)) co_return job;
  co_await recorder_.save_present();
  if (!link->is_open()) co_return nullptr;
  Checkpoint claim{.kind = Checkpoint::Kind::progress,
                   .command = store::pack_command(abridged(command.argv)),
                   .job = random_id(),
                   .key = command.key,
                   .request = digest_of(command)};
  co_await recorder_.record(std::move(claim), /*always=*/true);
  Rollback unclaim{[&] {
    context_.catalog_thread.post("freeing a key",
                                 [&catalog = context_.catalog, id = record_.id, head = recorder_.head()] {
                                   catalog.checkpoints().free_key(id, head.key, head.job);
                                 });
  }};
  const std::shared_ptr<Job> job = journal_.start(*link, environment(command), command, &recorder_.head());
  unclaim.dismiss();
  output = read_output(job, 0);
  co_return job;
}

Task<Sandbox::StartedJob> Sandbox::start_once(Command command) {
  if (settings_.throwaway) fail(Errc::invalid_argument, "a key needs a sandbox that lasts; use `cubby exec`");
  // The job that has the key may be running in there.
  if (is_hibernated()) co_await wake();
  StartedJob started;
  {
    const auto turn = co_await recorder_.turn();
    started.job = co_await find_keyed(command);
  }
  for (int tries = 0; !started.job; ++tries) {
    if (tries == 10) fail(Errc::unavailable, "sandbox {} keeps stopping", record_.name);
    started.job = co_await claim_and_start(command, started.output);
  }
  started.is_repeat = !started.output;
  if (started.is_repeat) started.output = read_output(started.job, 0);
  // With no word from the guest it may have run, and so it counts as cut off.
  const std::exception_ptr failure = co_await attempt(started.job->started());
  if (!failure || !started.job->task()->exit()) co_return started;
  co_await started.job->finished();
  std::rethrow_exception(failure);
}

}  // namespace cubby::sandbox
