// When a sandbox sleeps, and how. Sleep never ends a process that the user started.
#include "base/rollback.hpp"
#include "sandbox/sandbox.hpp"

namespace cubby::sandbox {

using namespace std::chrono_literals;

// Of one core. Servers and browsers use a little even when nobody is there.
constexpr double kIdleShare = 0.05;
// CPU time comes in ticks.
constexpr auto kIdleSlack = 20ms;

const char* Sandbox::state() const {
  if (record_.files.memory) return "hibernated";
  if (!is_running()) return "stopped";
  return is_frozen() ? "frozen" : "running";
}

Millis Sandbox::idle_time() const {
  return settings_.throwaway || !settings_.pool.empty() ? 0ms
                                                        : settings_.idle.value_or(context_.default_idle);
}

bool Sandbox::is_busy() const {
  return is_running() &&
         (capabilities().has_own_kernel ? live_->link->has_processes() : live_->machine->busy());
}

Clock::time_point Sandbox::last_active() const {
  const auto may_sleep = [&](const Job& job) {
    const auto service = std::ranges::find(settings_.services, job.record().service, &Service::name);
    return service == settings_.services.end() ? job.may_sleep() : service->every.count() == 0;
  };
  if (std::ranges::any_of(settings_.services, &Service::keeps_awake)) return Clock::now();
  return std::max({activity_.last(), network_.last_use(), journal_.last_wakeful(may_sleep)});
}

Task<> Sandbox::watch_idleness(std::shared_ptr<Live> live) {
  const Millis gap = std::clamp<Millis>(idle_time() / 4, 100ms, 15s);
  std::uint64_t cpu_us = 0;
  const auto is_current = [&] { return live_ == live && is_running() && !condemned_; };
  for (auto sampled = Clock::now(); is_current();) {
    co_await changed_.wait_until(sampled + gap);
    if (!is_current() || Clock::now() < sampled + gap) continue;
    const auto since = std::exchange(sampled, Clock::now());
    if (live->freeze) continue;
    if (is_busy()) {
      const auto measure = [&] { return live->machine->usage().cpu_us; };
      const std::uint64_t before = std::exchange(cpu_us, co_await context_.vault.workers().run(measure));
      const std::chrono::microseconds used(cpu_us - std::min(cpu_us, before));
      if (used > (sampled - since) * kIdleShare + kIdleSlack) activity_.note();
    }
    if (Clock::now() - last_active() >= idle_time()) co_await doze(live);
  }
}

Task<> Sandbox::doze(std::shared_ptr<Live> live) {
  const auto turn = co_await lifecycle_.enter();
  if (live_ != live || condemned_ || Clock::now() - last_active() < idle_time()) co_return;
  try {
    co_await fall_asleep(Cause::idle);
  } catch (const Error& error) {
    log::info("sandbox {} stays awake: {}", record_.name, error.what());
    activity_.note();
  }
}

Task<> Sandbox::sleep() {
  const auto turn = co_await lifecycle_.enter();
  refuse_if_condemned();
  if (settings_.throwaway) fail(Errc::invalid_argument, "a throwaway sandbox never sleeps");
  co_await fall_asleep(Cause::asked);
}

// Needs the lifecycle's turn.
Task<> Sandbox::fall_asleep(Cause cause) {
  if (!is_running()) co_return;
  std::string problem = obstacle_to_saving();
  const bool has_tried = problem.empty();
  try {
    if (has_tried) co_return co_await hibernate(cause);
  } catch (const Error& error) {
    problem = error.what();
    log::info("sandbox {} could not hibernate: {}", record_.name, problem);
  }
  if (!is_running() || cause == Cause::closing ||
      (cause == Cause::idle && Clock::now() - last_active() < idle_time()))
    co_return;
  sleep_problem_ = "its memory cannot be saved: " + problem;

  const std::vector<store::JobRecord> jobs = journal_.running_jobs();
  const bool has_only_services = std::ranges::count(jobs, "", &store::JobRecord::service) == 0 &&
                                 live_->link->task_count() == jobs.size() && !live_->link->has_leftovers() &&
                                 (!jobs.empty() || !is_busy());
  if (has_tried || !has_only_services || settings_.is_paused) co_return co_await freeze();
  // A command that is admitted from now on waits, and then starts the next machine.
  is_still_ = true;
  const Rollback go_on{[&] { is_still_ = false; }};
  co_await note_sleep({}, /*is_asleep=*/true);
  if (live_) co_await stop_machine("the sandbox went to sleep");
  co_await recorder_.rest();
}

// Needs the lifecycle's turn. A look freezes them too, and would let them go when it ends.
Task<> Sandbox::freeze() {
  const auto turn = co_await recorder_.turn();
  const std::shared_ptr<Live> live = live_;
  if (!is_running() || live->freeze) co_return;
  is_still_ = true;
  const Rollback go_on{[&] {
    is_still_ = false;
    if (!live->freeze) live->link->unsettle();
  }};
  // That guest stands still with the rest, so it must hold its clocks first.
  if (capabilities().has_own_kernel) co_await live->link->settle();
  const auto hold_still = [&] { return live->machine->freeze(); };
  std::unique_ptr<isolation::Freeze> frozen = co_await context_.vault.workers().run(hold_still);
  if (!live->link->is_open()) co_return;
  live->freeze = std::move(frozen);
  if (!capabilities().has_own_kernel) live->link->send(wire::HoldTime{.is_held = true});
}

void Sandbox::let_go() {
  if (!live_ || !live_->freeze) return;
  live_->freeze.reset();
  sleep_problem_.clear();
  live_->link->unsettle();
  live_->link->send(wire::HoldTime{});
}

Task<> Sandbox::note_sleep(store::Hash memory, bool is_asleep) {
  const auto write = [&] { context_.catalog.set_sleep(record_.id, memory, is_asleep); };
  if (is_enrolled_) co_await context_.catalog_thread.run(write);
  if (record_.files.memory) context_.vault.on_garbage();
  record_.files.memory = memory;
  record_.files.is_asleep = is_asleep;
}

// Needs the lifecycle's turn, and no machine.
Task<> Sandbox::forget_processes(std::string reason) {
  const std::exception_ptr failure = co_await attempt(note_sleep({}, /*is_asleep=*/false));
  journal_.interrupt_running(reason);
  co_await give_up_parked();
  co_await journal_.all_concluded();
  if (failure) std::rethrow_exception(failure);
  if (is_enrolled_) co_await journal_.close_abandoned(reason);
}

Task<> Sandbox::give_up_parked() {
  if (parked_link_) std::exchange(parked_link_, nullptr)->give_up();
  if (const auto door = std::move(parked_door_)) co_await door->close();
}

Task<> Sandbox::wake_on_schedule() {
  if (settings_.is_serving && !settings_.is_paused && settings_.pool.empty() &&
      (!is_running() || is_frozen() || is_still_))
    co_await wake(/*is_for_visitor=*/true);
}

}  // namespace cubby::sandbox
