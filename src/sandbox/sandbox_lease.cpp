// Pausing a sandbox, and what it is lent for.
#include "base/fs.hpp"
#include "base/walk.hpp"
#include "sandbox/sandbox.hpp"

namespace cubby::sandbox {

// Needs the lifecycle's turn. A look freezes them too, and would let them go when it ends.
Task<> Sandbox::freeze() {
  const auto turn = co_await recorder_.turn();
  const std::shared_ptr<Live> live = live_;
  if (!is_running() || live->freeze) co_return;
  const auto hold_still = [&] { return live->machine->freeze(); };
  std::unique_ptr<isolation::Freeze> frozen = co_await context_.vault.workers().run(hold_still);
  if (!live->link->is_open()) co_return;
  live->freeze = std::move(frozen);
  live->link->send(wire::HoldTime{.is_held = true});
}

void Sandbox::let_go() {
  if (!live_ || !live_->freeze) return;
  live_->freeze.reset();
  live_->link->send(wire::HoldTime{});
}

Task<> Sandbox::pause(bool keeps_processes, bool only_if_due) {
  const auto turn = co_await lifecycle_.enter();
  refuse_if_condemned();
  if (keeps_processes) co_await freeze();
  const auto edit = [&](Settings& settings) {
    if (!only_if_due || (settings.lease && settings.lease->end <= wall_now())) settings.is_paused = true;
  };
  const std::exception_ptr failure = co_await attempt(change_settings(edit));
  if (!settings_.is_paused) let_go();
  if (failure) std::rethrow_exception(failure);
  if (keeps_processes || !settings_.is_paused) co_return;
  if (live_) co_await stop_machine("the sandbox was paused without its processes");
  co_await recorder_.rest();
}

// Needs the lifecycle's turn.
Task<> Sandbox::thaw() {
  if (!settings_.is_paused) co_return;
  const auto edit = [](Settings& settings) {
    settings.is_paused = false;
    if (settings.lease) settings.lease->end = wall_now() + settings.lease->span;
  };
  co_await change_settings(edit);
  let_go();
}

const char* Sandbox::state() const {
  if (!is_running()) return "stopped";
  return is_frozen() ? "frozen" : "running";
}

Task<> Sandbox::start() {
  co_await wake();
}

Task<> Sandbox::change_lease(std::function<void(Lease&)> edit) {
  const auto change = [&](Settings& settings) {
    if (settings.lease) edit(*settings.lease);
  };
  co_await change_settings(change);
}

Task<> Sandbox::set_label(std::string name, std::string value) {
  const auto edit = [&](Settings& settings) { settings.labels[name] = value; };
  co_await change_settings(edit);
}

Task<Sandbox::Usage> Sandbox::usage() const {
  const std::shared_ptr<isolation::Machine> machine = live_ ? live_->machine : nullptr;
  const auto measure = [&, files = join_path(context_.directory, record_.files.directory)] {
    const Fd directory = open_if_exists(AT_FDCWD, files, O_RDONLY | O_DIRECTORY);
    return Usage{.machine = machine ? machine->usage() : isolation::Usage(),
                 .disk = directory ? disk_usage(directory.get()) : 0};
  };
  co_return co_await context_.vault.workers().run(measure);
}

}  // namespace cubby::sandbox
