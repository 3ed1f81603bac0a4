#include "engine/environments/history.hpp"

#include "async/together.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "engine/environments/health.hpp"
#include "engine/environments/mock_service.hpp"
#include "engine/past.hpp"
#include "mock/collections.hpp"
#include "sandbox/saved_memory.hpp"

namespace cubby::engine {
namespace {

using Kind = store::Checkpoint::Kind;
using States = std::map<std::string, mock::State>;

EnvironmentCheckpoint new_checkpoint(const Environment& environment, Kind kind) {
  return {.id = random_id(),
          .parent = environment.plan.head,
          .kind = kind,
          .created_ms = to_epoch_ms(wall_now())};
}

Task<std::vector<Turnstile::Turn>> hold_mocks(Environment& environment) {
  std::vector<Turnstile::Turn> turns;
  for (const Member& member : environment.members) {
    if (member.mock) turns.push_back(co_await member.mock->turn());
  }
  co_return turns;
}

Task<States> states_of(Environment& environment) {
  const std::vector<Turnstile::Turn> turns = co_await hold_mocks(environment);
  States states;
  for (const Member& member : environment.members) {
    if (member.mock) states[member.plan.name] = co_await member.mock->state();
  }
  co_return states;
}

// Each service stops as it arrives, and none goes on before all have and the mocks have been copied. Nothing
// changes while it stands still, so each is then as it was at that last moment.
class Meeting {
 public:
  explicit Meeting(Environment& environment)
      : environment_(environment),
        absent_(std::ranges::count_if(environment.members,
                                      [](const Member& member) { return member.sandbox != nullptr; })) {}

  Task<> attend(SandboxPtr sandbox, bool with_memory, bool is_explicit, sandbox::Moment& moment) {
    const Sandbox::Meet meet = [this] { return arrive(); };
    Rollback call_off{[&] { end(/*has_failed=*/true); }};
    try {
      moment = co_await sandbox->save_at_meeting(meet, with_memory, is_explicit);
    } catch (const Error&) {
      if (!has_failed_) throw;
    }
    call_off.dismiss();
  }

  Task<> chair(States& states) {
    Rollback call_off{[&] { end(/*has_failed=*/true); }};
    while (absent_ > 0 && !is_over_) co_await changed_.wait();
    if (!is_over_) states = co_await states_of(environment_);
    call_off.dismiss();
    end(/*has_failed=*/false);
  }

 private:
  Task<> arrive() {
    --absent_;
    changed_.notify();
    while (!is_over_) co_await changed_.wait();
    if (has_failed_) fail(Errc::unavailable, "another service could not be saved");
  }

  void end(bool has_failed) {
    is_over_ = true;
    has_failed_ |= has_failed;
    changed_.notify();
  }

  Environment& environment_;
  std::ptrdiff_t absent_;
  bool is_over_ = false;
  bool has_failed_ = false;
  Condition changed_;
};

Task<> go_back(SandboxPtr sandbox, sandbox::Moment moment) {
  Sandbox::Return request{.reference = moment.checkpoint.id, .discards = true, .keeps_state = true};
  co_await sandbox->go_back(std::move(request));
}

// Needs the turn, and `restoring` in the catalog. The write at its end makes the mocks follow.
Task<> move_to(Environments& all, EnvironmentPtr environment, const Instant& target) {
  std::vector<Task<>> moves;
  for (Member& member : environment->members) {
    member.healthy_job.clear();
    if (member.sandbox) moves.push_back(go_back(member.sandbox, target.moments.at(member.plan.name)));
  }
  co_await together(std::move(moves));

  const std::vector<Turnstile::Turn> turns = co_await hold_mocks(*environment);
  std::vector<EnvironmentCheckpoint> added(1, new_checkpoint(*environment, Kind::restore));
  added[0].parent = target.checkpoint.id;
  added[0].mocks = target.checkpoint.mocks;
  added[0].parts = target.checkpoint.parts;
  added[0].has_memory = target.checkpoint.has_memory;
  Rollback undo{[&, plan = environment->plan, mocks = environment->mocks] {
    environment->plan = plan;
    environment->mocks = mocks;
  }};
  environment->plan.head = added[0].id;
  environment->plan.restoring.clear();
  environment->mocks = target.mocks;
  const std::function<void(store::Catalog&)> drop = [&](store::Catalog& catalog) {
    catalog.environments().drop_mock_changes(environment->record.id);
  };
  co_await all.save(environment, std::move(added), drop);
  undo.dismiss();
  for (const Member& member : environment->members) {
    if (member.mock) member.mock->forget_state();
  }
}

Task<> begin_move(Environments& all, EnvironmentPtr environment, const Instant& target,
                  std::vector<EnvironmentCheckpoint> added) {
  Rollback undo{[&, before = environment->plan.restoring] { environment->plan.restoring = before; }};
  environment->plan.restoring = target.checkpoint.id;
  co_await all.save(environment, std::move(added));
  undo.dismiss();
}

// While the result lives, no call between its services goes through.
auto settle(Environment& environment) {
  environment.is_settling = true;
  ++environment.restores;
  return Rollback([&environment] {
    environment.is_settling = false;
    environment.changed.notify();
  });
}

Task<> note_ill_health(Environment& environment, Member& member, std::vector<std::string>& warnings) {
  const Wait wait{.is_given_up = [&environment, restores = environment.restores] {
    return environment.restores != restores;
  }};
  try {
    co_await await_health(environment, member, wait);
  } catch (const Error& error) {
    warnings.push_back(fmt::format("service {} is restored, but {}", member.plan.name, error.what()));
  }
}

std::string diff_states(const mock::State& from, const mock::State& to, const std::string& service,
                        const EnvironmentDiff& request) {
  mock::State::Entries both = from.entries();
  both.insert(to.entries().begin(), to.entries().end());
  std::string text;
  for (const auto& entry : both) {
    const std::string* const before = from.find(entry.first);
    const std::string* const after = to.find(entry.first);
    const std::string path = mock::path_of_key(entry.first);
    if (path.empty() || (before != nullptr && after != nullptr && *before == *after)) continue;
    const snapshot::Change change = before == nullptr ? snapshot::Change::added : snapshot::Change::modified;
    text += request.format(service, after == nullptr ? snapshot::Change::deleted : change, path);
  }
  return text;
}

}  // namespace

Task<Instant> capture(Environments& all, EnvironmentPtr environment, bool with_memory, bool is_explicit) {
  Instant instant{.checkpoint = new_checkpoint(*environment, Kind::manual)};
  States states;
  Meeting meeting(*environment);
  std::vector<Task<>> tasks;
  for (const Member& member : environment->members) {
    if (member.sandbox)
      tasks.push_back(
          meeting.attend(member.sandbox, with_memory, is_explicit, instant.moments[member.plan.name]));
  }
  tasks.push_back(meeting.chair(states));
  co_await together(std::move(tasks));
  instant.mocks = co_await store_states(all.engine().vault(), std::move(states));
  instant.checkpoint.mocks = instant.mocks.hash();
  instant.checkpoint.has_memory = with_memory;
  for (const auto& [name, moment] : instant.moments)
    instant.checkpoint.parts.push_back({name, moment.checkpoint.id});
  co_return instant;
}

Task<EnvironmentCheckpoint> origin_of(EnvironmentPtr environment) {
  EnvironmentCheckpoint checkpoint = new_checkpoint(*environment, Kind::create);
  checkpoint.mocks = environment->mocks.hash();
  for (const Member& member : environment->members) {
    if (!member.sandbox) continue;
    const sandbox::Timeline timeline = member.sandbox->timeline();
    const sandbox::Moment origin = co_await timeline.origin();
    checkpoint.parts.push_back({member.plan.name, origin.checkpoint.id});
  }
  co_return checkpoint;
}

Task<std::vector<EnvironmentCheckpoint>> history_of(Environments& all, EnvironmentPtr environment) {
  std::vector<EnvironmentCheckpoint> history;
  const auto select = [&](store::Catalog& catalog) {
    history = catalog.environments().history(environment->record.id);
  };
  co_await all.engine().with_catalog(select);
  co_return history;
}

Task<Instant> find_instant(Environments& all, EnvironmentPtr environment, std::string reference) {
  const std::string& name = environment->record.name;
  const std::vector<EnvironmentCheckpoint> history = co_await history_of(all, environment);
  const auto has_prefix = [&](const EnvironmentCheckpoint& one) { return one.id.starts_with(reference); };
  auto found = std::ranges::find(history.rbegin(), history.rend(), reference, &EnvironmentCheckpoint::label);
  if (found == history.rend() && std::ranges::count_if(history, has_prefix) > 1)
    fail(Errc::invalid_argument, "several checkpoints of {} begin with {}", name, in_quotes(reference));
  if (found == history.rend()) found = std::ranges::find_if(history.rbegin(), history.rend(), has_prefix);
  if (found == history.rend() || reference.empty())
    fail(Errc::not_found, "environment {0} has no checkpoint {1}; `cubby env history {0}` lists them", name,
         in_quotes(reference));

  Instant instant{.checkpoint = *found, .mocks = all.engine().vault().objects().pin(found->mocks)};
  for (const EnvironmentCheckpoint::Part& part : instant.checkpoint.parts) {
    const SandboxPtr sandbox = environment->get(part.service).sandbox;
    if (!sandbox) fail(Errc::not_found, "environment {} has been removed", name);
    const sandbox::Timeline timeline = sandbox->timeline();
    instant.moments[part.service] = co_await timeline.find(part.checkpoint);
  }
  co_return instant;
}

Task<EnvironmentCheckpoint> make_checkpoint(Environments& all, EnvironmentPtr environment, std::string label,
                                            bool with_memory) {
  const auto turn = co_await environment->turns.enter();
  environment->check_whole();
  // A fork may use again the labels that it has inherited.
  bool is_taken = false;
  for (const EnvironmentCheckpoint& old : co_await history_of(all, environment))
    is_taken = (is_taken && old.kind != Kind::fork) || old.label == label;
  if (is_taken && !label.empty())
    fail(Errc::already_exists, "a checkpoint of {} has the label {} already; choose another",
         environment->record.name, in_quotes(label));

  Instant instant = co_await capture(all, environment, with_memory, /*is_explicit=*/true);
  instant.checkpoint.label = std::move(label);
  Rollback undo{[&] { environment->plan.head = instant.checkpoint.parent; }};
  environment->plan.head = instant.checkpoint.id;
  std::vector<EnvironmentCheckpoint> added(1, instant.checkpoint);
  co_await all.save(environment, std::move(added));
  undo.dismiss();
  co_return instant.checkpoint;
}

Task<Restored> restore(Environments& all, EnvironmentPtr environment, std::string reference) {
  auto turn = co_await environment->turns.enter();
  environment->check_usable();
  const Instant target = co_await find_instant(all, environment, reference);
  for (const auto& [name, moment] : target.moments) {
    if (moment.memory.hash())
      co_await sandbox::check_memory(all.engine().context(), environment->get(name).sandbox->settings(),
                                     moment.memory.hash(), "fork it instead, without --memory");
  }
  Restored restored{.target = target.checkpoint};
  {
    const auto settling = settle(*environment);
    const Instant left = co_await capture(all, environment, /*with_memory=*/false, /*is_explicit=*/true);
    restored.left = left.checkpoint;
    std::vector<EnvironmentCheckpoint> added(1, left.checkpoint);
    co_await begin_move(all, environment, target, std::move(added));
    if (const std::exception_ptr failure = co_await attempt(move_to(all, environment, target))) {
      // If this fails too, the catalog still says where it was going.
      if (environment->interruption.empty()) {
        co_await begin_move(all, environment, left, std::vector<EnvironmentCheckpoint>());
        co_await move_to(all, environment, left);
      }
      std::rethrow_exception(failure);
    }
  }
  // It may never be healthy, and must not hold up the next restore.
  turn.reset();
  std::vector<Task<>> waits;
  for (Member& member : environment->members) {
    waits.push_back(note_ill_health(*environment, member, restored.warnings));
    if (std::string notice = member.sandbox ? member.sandbox->take_notice() : ""; !notice.empty())
      restored.warnings.push_back(std::move(notice));
  }
  co_await together(std::move(waits));
  co_return restored;
}

Task<> finish_restore(Environments& all, EnvironmentPtr environment) {
  const auto turn = co_await environment->turns.enter();
  const auto settling = settle(*environment);
  if (environment->plan.restoring.empty()) co_return;
  const Instant target = co_await find_instant(all, environment, environment->plan.restoring);
  co_await move_to(all, environment, target);
}

Task<> write_diff(Environments& all, EnvironmentPtr environment, EnvironmentDiff request, Download download) {
  sandbox::Vault& vault = all.engine().vault();
  auto turn = co_await environment->turns.enter();
  environment->check_usable();
  const Instant from = co_await find_instant(all, environment, request.from);
  Task<Instant> finding = request.to
                              ? find_instant(all, environment, *request.to)
                              : capture(all, environment, /*with_memory=*/false, /*is_explicit=*/false);
  const Instant to = co_await std::move(finding);
  turn.reset();
  for (const Member& member : environment->members) {
    const std::string& name = member.plan.name;
    environment->check_usable();
    if (member.sandbox) {
      DiffRequest files{.from = from.moments.at(name).checkpoint.id, .to = to.moments.at(name).checkpoint.id};
      files.format = [&](snapshot::Change change, const std::string& path) {
        return request.format(name, change, path);
      };
      co_await write_diff(vault, member.sandbox, std::move(files), download);
      continue;
    }
    const auto compare = [&] {
      return diff_states(read_state(vault, from.mocks.hash(), name), read_state(vault, to.mocks.hash(), name),
                         name, request);
    };
    std::string text = co_await all.workers().run(compare);
    if (!text.empty()) co_await download(std::move(text));
  }
}

}  // namespace cubby::engine
