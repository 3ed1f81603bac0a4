// How a sandbox comes to be: new, forked, or for one step of a build.
#include <sched.h>

#include <algorithm>

#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "engine/engine.hpp"
#include "engine/first_files.hpp"

namespace cubby::engine {
namespace {

void check_cpus(const isolation::Limits& limits) {
  cpu_set_t available;
  if (limits.cpus && ::sched_getaffinity(0, sizeof available, &available) == 0 &&
      *limits.cpus > CPU_COUNT(&available)) {
    fail(Errc::invalid_argument, "the cpus limit is {}, but this machine has {}", *limits.cpus,
         CPU_COUNT(&available));
  }
}

store::Checkpoint first_checkpoint(store::Checkpoint::Kind kind, const store::Hash& tree) {
  return {.id = random_id(), .kind = kind, .created_ms = to_epoch_ms(wall_now()), .tree = tree};
}

}  // namespace

void Engine::check_free(const std::string& owner, const std::string& name) const {
  if (stopping_) fail(Errc::unavailable, "the daemon is stopping");
  sandbox::check_name(name);
  if (entries_.contains({owner, name})) {
    fail(Errc::already_exists,
         "there is already a sandbox called {}; use it, or remove it with `cubby rm {}`", name, name);
  }
}

void Engine::check_secrets(const std::string& owner, const sandbox::NetworkSettings& network) const {
  for (const std::string& name : network.secrets) {
    if (keyring_.find(owner, name) != nullptr) continue;
    fail(Errc::not_found, "there is no secret {}; `cubby secret set NAME --host HOST` makes one",
         in_quotes(name));
  }
}

void Engine::check_quota(const std::string& owner, isolation::Limits& limits) const {
  if (owner == kLocalOwner) return;
  std::vector<isolation::Limits> others;
  for (const SandboxPtr& sandbox : list(owner, /*even_unfinished=*/true)) others.push_back(sandbox->limits());
  keys_.rights_of(owner).check_quota(limits, others, context_.default_limits);
}

std::string Engine::free_space_name(const std::string& owner, const std::string& wanted) const {
  constexpr std::size_t kMaxStem = 33;
  std::set<std::string> tied;
  for (const SandboxPtr& sandbox : list(owner, /*even_unfinished=*/true))
    tied.insert(sandbox->settings().space);
  std::string name = wanted;
  for (int number = 2; tied.contains(name) || spaces_.tree({owner, name}).hash(); ++number)
    name = fmt::format("{}-{}", wanted.substr(0, kMaxStem), number);
  return name;
}

Task<SandboxPtr> Engine::create(NewSandbox request) {
  const std::string id = random_id();
  const std::string name = request.name.value_or((request.settings.throwaway ? "run-" : "box-") + id);
  check_free(request.owner, name);
  if (!request.is_fork) {
    keys_.rights_of(request.owner).check_settings(request.settings, context_.default_limits);
    check_secrets(request.owner, request.settings.network);
  }
  check_quota(request.owner, request.settings.limits);
  sandbox::Settings settings = sandbox::checked(std::move(request.settings));
  check_cpus(settings.limits);
  settings.machine_id = random_hex(32);
  // The default follows the free space, and must not shrink later under what the sandbox holds.
  if (!settings.limits.disk) settings.limits.disk = context_.default_limits.disk;

  FirstFiles files;
  std::optional<store::Pin> state;
  if (request.history.empty()) {
    if (!request.tree) files = co_await gather_first_files(library_, request, settings);
    check_free(request.owner, name);
    check_quota(request.owner, settings.limits);
    store::Checkpoint& first = request.history.emplace_back(
        first_checkpoint(store::Checkpoint::Kind::create, request.tree.value_or(files.tree).hash()));
    if (!request.tree && files.project.hash() != first.tree) first.shared = files.project.hash();
    first.state = state.emplace(spaces_.tree({request.owner, settings.space})).hash();
    request.head = first.id;
  }
  for (const sandbox::VolumeUse& volume : settings.volumes) volumes_.get(request.owner, volume.id);
  if (request.has_own_space) settings.space = free_space_name(request.owner, settings.space);
  for (store::Checkpoint& checkpoint : request.history) checkpoint.sandbox = id;
  for (store::JobRecord& job : request.journal) job.sandbox = id;
  const store::Hash base = std::ranges::find(request.history, request.head, &store::Checkpoint::id)->tree;
  store::SandboxRecord record{.id = id,
                              .owner = request.owner,
                              .name = name,
                              .created = wall_now(),
                              .files = {.directory = id, .base = base},
                              .head = request.head};
  const auto sandbox = std::make_shared<Sandbox>(context_, std::move(record), std::move(settings));
  entries_[{request.owner, name}].sandbox = sandbox;

  if (const std::exception_ptr failure = co_await attempt(start_and_enroll(sandbox, std::move(request)))) {
    withdraw(sandbox);
    co_await forget_and_demolish(sandbox);
    std::rethrow_exception(failure);
  }
  publish(sandbox);
  co_return sandbox;
}

Task<> Engine::start_and_enroll(SandboxPtr sandbox, NewSandbox request) {
  const store::Checkpoint head = *std::ranges::find(request.history, request.head, &store::Checkpoint::id);
  co_await sandbox->create(head);
  if (request.has_own_space) {
    const sandbox::Spaces::Name space{request.owner, sandbox->settings().space};
    co_await spaces_.rewind(space, vault_.objects().pin(head.state));
  }
  store::SandboxRecord record = sandbox->record();
  record.settings = sandbox::to_stored(sandbox->settings());
  sandbox->note_enrolled();
  const bool lasts = !sandbox->settings().throwaway;
  const bool has_jobs = !request.journal.empty();
  const auto enroll = [this, record, lasts, history = std::move(request.history),
                       journal = std::move(request.journal)] {
    catalog_.add_sandbox(record, history, journal, /*durable=*/lasts);
  };
  if (!lasts) {
    sandbox->journal().defer_enrolment(enroll);
  } else {
    co_await catalog_thread_.run(std::ref(enroll));
  }
  if (has_jobs) co_await sandbox->journal().load();
  context_.check_owner(record.owner);
}

Task<std::vector<SandboxPtr>> Engine::fork(SandboxPtr parent, std::optional<std::string> reference,
                                           std::vector<std::string> names,
                                           std::function<void(sandbox::Settings&)> adjust) {
  const std::string owner = parent->record().owner;
  for (const std::string& name : names) {
    if (!adjust || !name.empty()) check_free(owner, name);
  }
  const sandbox::Timeline timeline = parent->timeline();
  Task<sandbox::Moment> finding = reference ? timeline.find(*reference) : parent->save();
  const sandbox::Moment from = co_await std::move(finding);

  std::vector<SandboxPtr> forks;
  Rollback undo{[&] {
    for (const SandboxPtr& sandbox : forks) discard(sandbox);
  }};
  for (const std::string& name : names) {
    store::Checkpoint first = first_checkpoint(store::Checkpoint::Kind::fork, from.tree.hash());
    first.parent = first.previous = from.checkpoint.id;
    first.image = from.checkpoint.image;
    first.state = from.state.hash();
    first.command = store::pack_command({"fork", parent->record().name});
    NewSandbox request{.owner = owner,
                       .name = name.empty() ? std::nullopt : std::optional(name),
                       .settings = parent->settings(),
                       .history = {first},
                       .head = first.id,
                       .is_fork = true,
                       .has_own_space = !parent->settings().space.empty()};
    request.settings.throwaway = request.settings.is_paused = false;
    request.settings.lease.reset();
    request.settings.labels.clear();
    if (request.has_own_space && !name.empty()) request.settings.space = name;
    if (adjust) adjust(request.settings);
    forks.push_back(co_await create(std::move(request)));
  }
  undo.dismiss();
  co_return forks;
}

Task<SandboxPtr> Engine::open_workshop(std::string owner, sandbox::Settings settings, store::Hash tree) {
  NewSandbox request{.owner = std::move(owner),
                     .name = "build-" + random_id(),
                     .settings = std::move(settings),
                     .tree = vault_.objects().pin(tree)};
  co_return co_await create(std::move(request));
}

}  // namespace cubby::engine
