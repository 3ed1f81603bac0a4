// What a sandbox is lent or pooled for, and pausing it.
#include "base/fs.hpp"
#include "base/walk.hpp"
#include "sandbox/sandbox.hpp"

namespace cubby::sandbox {

Task<> Sandbox::pause(bool keeps_processes, bool only_if_due) {
  const auto turn = co_await lifecycle_.enter();
  refuse_if_condemned();

  const auto edit = [&](Settings& settings) {
    if (!only_if_due || (settings.lease && settings.lease->end <= wall_now())) settings.is_paused = true;
  };
  co_await change_settings(edit);
  if (!settings_.is_paused) co_return;
  if (keeps_processes) co_return co_await fall_asleep(Cause::asked);
  const std::string reason = "the sandbox was paused without its processes";
  if (live_) co_await stop_machine(reason);
  if (record_.files.memory) co_await forget_processes(reason);
  co_await recorder_.rest();
}

// Needs the lifecycle's turn.
Task<> Sandbox::thaw() {
  const auto edit = [](Settings& settings) {
    settings.is_paused = false;
    if (settings.lease) settings.lease->end = wall_now() + settings.lease->span;
  };
  if (settings_.is_paused) co_await change_settings(edit);
  let_go();
}

Task<> Sandbox::start() {
  co_await wake();
}

Task<> Sandbox::make_ready() {
  for (const Service& service : std::vector(settings_.services)) {
    if (service.every.count() == 0) co_await await_service(service);
  }
  if (capabilities().has_own_kernel) {
    // A new kernel takes twice as long over its first command.
    const Command nothing{.argv = {"true"}, .directory = "/", .timeout = std::chrono::seconds(1)};
    co_await probe(nothing);
  }
  // So the first command is not held up by a first look, nor blamed for what has changed so far.
  co_await save();
  const auto turn = co_await lifecycle_.enter();
  if (is_busy()) co_await freeze();
}

Task<> Sandbox::assign(Settings settings) {
  const auto turn = co_await lifecycle_.enter();
  if (!is_running()) fail(Errc::unavailable, "the copy from the pool has stopped; try again");
  const std::shared_ptr<Live> live = live_;

  record_.created = wall_now();
  settings_ = std::move(settings);
  recorder_.set_mode(recorder_options());
  refresh_network();
  network_.prepare_for(settings_.network);
  co_await resupply();
  if (capabilities().has_own_kernel) live->link->send(wire::Rename{.hostname = hostname()});
  let_go();
  activity_.note();
  if (idle_time().count() > 0) tasks_.spawn("watching for idleness", watch_idleness(live));

  store::SandboxRecord record = record_;
  record.settings = to_stored(settings_);
  const auto store = [&catalog = context_.catalog, record, lasts = !settings_.throwaway] {
    catalog.reassign(record, lasts);
  };
  if (settings_.throwaway) co_return context_.catalog_thread.post("claiming a copy", store);
  co_await context_.catalog_thread.run(store);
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
