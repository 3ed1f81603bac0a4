// What a sandbox may reach, its services, and the way in to its ports.
#include <algorithm>

#include "async/alarm.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "sandbox/sandbox.hpp"

namespace cubby::sandbox {
namespace {

using namespace std::chrono_literals;

constexpr auto kReadyPatience = 60s;
// For a port that no service has declared, but one may be about to open.
constexpr auto kStartingPatience = 10s;
constexpr auto kFirstProbeGap = 2ms;
constexpr auto kMaxProbeGap = 100ms;

}  // namespace

// The settings in memory change only once they are durable. Those of a new sandbox are stored with it.
Task<> Sandbox::change_settings(std::function<void(Settings&)> edit) {
  const auto turn = co_await editing_.enter();
  Settings changed = settings_;
  edit(changed);
  changed.network.peers = settings_.network.peers;
  check_changeable(changed);
  if (is_enrolled_) {
    journal_.enroll_now();
    const std::string stored = to_stored(changed);
    co_await context_.catalog_thread.run([&] { context_.catalog.set_settings(record_.id, stored); });
  }
  settings_.network = std::move(changed.network);
  settings_.services = std::move(changed.services);
  settings_.is_serving = changed.is_serving;
  settings_.labels = std::move(changed.labels);
  settings_.lease = std::move(changed.lease);
  settings_.is_paused = changed.is_paused;
  if (settings_.lease) context_.on_lease_change();
}

Task<> Sandbox::allow(NetworkSettings more) {
  return change_network([more = std::move(more)](Settings& settings) { settings.network.add(more); });
}

Task<> Sandbox::change_network(std::function<void(Settings&)> edit) {
  // A machine that is starting has been given the old files.
  const auto turn = co_await lifecycle_.enter();
  refuse_if_condemned();
  const isolation::Supplies before = network_.supplies();
  {
    const Rollback apply{[&] { refresh_network(); }};
    const auto change = [&](Settings& settings) {
      edit(settings);
      if (is_running()) network_.prepare_for(settings.network);
    };
    co_await change_settings(change);
  }
  if (network_.supplies() != before) co_await resupply();
}

// Needs the lifecycle's turn.
Task<> Sandbox::resupply() {
  if (!is_running()) co_return;
  const isolation::MachineSpec names{
      .hostname = hostname(), .machine_id = settings_.machine_id, .supplies = network_.supplies()};
  const auto write = [&, machine = live_->machine] { machine->resupply(names); };
  co_await context_.vault.workers().run(write);
}

Task<> Sandbox::revoke(std::vector<std::string> rules) {
  const auto edit = [&](Settings& settings) {
    for (const std::string& rule : rules) settings.network.revoke(rule);
  };
  co_await change_settings(edit);
  refresh_network();
  if (is_running()) network_.prepare_for(settings_.network);
}

const Service& Sandbox::service(const std::string& name) const {
  const auto found = std::ranges::find(settings_.services, name, &Service::name);
  if (found != settings_.services.end()) return *found;
  fail(Errc::not_found, "sandbox {} has no service {}; `cubby service ls {}` lists them", record_.name,
       in_quotes(name), record_.name);
}

Task<> Sandbox::add_service(Service service) {
  if (settings_.tier() == isolation::Kind::isolate && service.every.count() == 0) {
    fail(Errc::unsupported,
         "an isolate runs one command at a time and listens on no port, so its services need --every; for a "
         "server use --isolation container, gvisor or microvm");
  }
  service.command = with_defaults(settings_, std::move(service.command));
  service.since = wall_now();
  const Activity::Hold is_wanted = activity_.hold();
  co_await wake();
  const auto edit = [&](Settings& settings) {
    settings.services.push_back(service);
    settings.is_serving = true;
  };
  co_await change_settings(edit);
  // One of that name may still be in its grace after `rm`.
  if (const auto leaving = journal_.running_service(service.name)) co_await leaving->finished();
  refuse_if_condemned();
  services_.add(service, /*is_new=*/true);
  co_await await_service(service);
}

Task<> Sandbox::restart_service(std::string name) {
  const Service wanted = service(name);
  const bool was_running = is_running();
  co_await wake();
  if (was_running || has_kept_processes() || wanted.every.count() != 0) {
    note(replay::Entry::Kind::restart, {name});
    co_await services_.restart(name);
  }
  co_await await_service(wanted);
}

Task<> Sandbox::remove_service(std::string name) {
  service(name);
  if (is_frozen() || is_hibernated()) co_await wake();
  const auto edit = [&](Settings& settings) {
    service(name);
    std::erase_if(settings.services, [&](const Service& one) { return one.name == name; });
  };
  co_await change_settings(edit);
  co_await services_.remove(name);
}

Task<> Sandbox::await_service(Service service) {
  if (service.every.count() != 0) co_return;
  const Activity::Hold is_wanted = activity_.hold();
  const auto deadline = Clock::now() + kReadyPatience;
  std::string problem =
      fmt::format("port {} did not answer in {}", service.port, format_duration(kReadyPatience));
  for (Millis gap = kFirstProbeGap; Clock::now() < deadline; gap = std::min<Millis>(gap * 2, kMaxProbeGap)) {
    const Services::Status* status = services_.status(service.name);
    if (status == nullptr || !is_running())
      fail(Errc::conflict, "service {} was stopped meanwhile", service.name);
    if (!status->problem.empty()) {
      problem = status->problem;
      break;
    }
    const bool is_ready = status->is_running() && (service.port == 0 || co_await answers(service.port));
    if (is_ready) co_return;
    co_await services_.wait_until(Clock::now() + gap);
  }
  fail(Errc::unavailable,
       "service {1} is declared, but not ready: {2}; `cubby service logs {0} {1}` shows its output, and "
       "`cubby service rm {0} {1}` removes it",
       record_.name, service.name, problem);
}

// The last daemon may have died while it was removing one.
void Sandbox::resume_services() {
  if (live_) live_->has_served = true;
  for (const store::JobRecord& job : journal_.running_jobs()) {
    if (job.service.empty() || services_.status(job.service) != nullptr) continue;
    tasks_.spawn("ending a removed service", kill_job(journal_.running_service(job.service)));
  }
  services_.start();
}

Task<std::shared_ptr<Job>> Sandbox::launch_service(Service service) {
  if (auto running = journal_.running_service(service.name)) co_return running;
  if (service.every.count() != 0 && !settings_.pool.empty()) co_return nullptr;
  co_await recorder_.admit();
  if (!is_running() || stopping_ || is_still_ || is_frozen()) co_return nullptr;
  watch_disk();
  service.command.service = service.name;
  const std::shared_ptr<Job> job =
      journal_.start(*live_->link, environment(service.command), service.command);
  co_await job->started();
  co_return job;
}

Task<std::shared_ptr<Job>> Sandbox::last_job_of(std::string name) {
  service(name);
  if (const Services::Status* status = services_.status(name); status != nullptr && status->job) {
    co_return status->job;
  }
  const std::string id =
      co_await context_.catalog_thread.run([&] { return context_.catalog.last_job_of(record_.id, name); });
  if (id.empty()) co_return nullptr;
  co_return co_await journal_.find(id);
}

Task<> Sandbox::note_serving(bool is_serving) {
  if (settings_.is_serving == (is_serving && !settings_.services.empty())) co_return;
  const auto edit = [&](Settings& settings) {
    settings.is_serving = is_serving && !settings.services.empty();
  };
  // A full disk must keep nothing from starting or stopping.
  if (co_await attempt(change_settings(edit))) edit(settings_);
}

void Sandbox::bring_back(Millis delay) {
  if (settings_.is_serving && !settings_.services.empty() && !settings_.is_paused &&
      !record_.files.is_asleep && !condemned_ && !live_) {
    tasks_.spawn("bringing back a sandbox's services", start_serving(Clock::now() + delay));
  }
}

Task<> Sandbox::start_serving(Clock::time_point due) {
  while (!condemned_ && Clock::now() < due) co_await changed_.wait_until(due);
  const auto turn = co_await lifecycle_.enter();
  if (settings_.is_serving && !record_.files.is_asleep && !condemned_ && !live_) co_await start_machine();
}

Task<bool> Sandbox::answers(std::uint16_t port) const {
  if (!is_running() || is_frozen() || is_still_) co_return false;
  const std::shared_ptr<isolation::Machine> machine = live_->machine;
  const std::unique_ptr<Stream> stream = co_await machine->dial(port);
  co_return stream != nullptr;
}

Task<std::unique_ptr<Stream>> Sandbox::dial(std::uint16_t port) {
  const auto began = Clock::now();
  const Rollback forget{[&] { last_probes_.erase(port); }};
  const Activity::Hold is_wanted = activity_.hold();
  for (Millis gap = kFirstProbeGap;; gap = std::min<Millis>(gap * 2, kMaxProbeGap)) {
    // It may be restored meanwhile, but a stop ends the wait. A start is noted only after its machine runs.
    if (gap > kFirstProbeGap && !settings_.is_serving && (stopping_ || !is_running())) break;
    co_await wake(/*is_for_visitor=*/true);
    Clock::time_point deadline;
    for (const Service& service : settings_.services) {
      if (service.port == port) deadline = began + kReadyPatience;
      if (service.port == 0) deadline = std::max(deadline, live_->started + kStartingPatience);
    }
    // However many wait, few of them try.
    if (gap == kFirstProbeGap || Clock::now() - last_probes_[port] >= gap / 4) {
      last_probes_[port] = Clock::now();
      const std::shared_ptr<isolation::Machine> machine = live_->machine;
      std::unique_ptr<Stream> stream = co_await machine->dial(port);
      if (stream) {
        stream->keep(is_wanted);
        co_return stream;
      }
    }
    if (Clock::now() >= deadline) break;
    co_await changed_.wait_until(Clock::now() + gap);
  }
  fail(Errc::unavailable,
       "nothing answers on port {} of the sandbox; `cubby service add` keeps a server running there", port);
}

}  // namespace cubby::sandbox
