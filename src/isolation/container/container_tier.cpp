#include "isolation/container/container_tier.hpp"

#include "base/log.hpp"
#include "isolation/container/claim.hpp"
#include "isolation/container/container.hpp"
#include "isolation/container/criu.hpp"
#include "isolation/container/memory.hpp"

namespace cubby::isolation {

using namespace std::chrono_literals;

ContainerTier::ContainerTier(Host& host, Capabilities capabilities, BlankMaker::IsolateMounts isolate)
    : host_(host),
      capabilities_(std::move(capabilities)),
      wants_blanks_(!isolate),
      blank_maker_(host, capabilities_.defaults_from(host.settings.defaults), std::move(isolate)) {
  tasks_.spawn("making blanks", keep_blanks_ready());
}

std::string ContainerTier::obstacle_to_saving() const {
  if (host_.identity.rootless)
    return "on the container tier that needs a daemon that is root; --isolation gvisor does not";
  return Criu::obstacle();
}

// CRIU reads the images of its earlier releases.
void ContainerTier::check(const Needs& needs) const {
  if (const std::string problem = obstacle_to_saving(); !problem.empty())
    throw Error(Errc::unsupported, problem);
  host_.programs.require(needs.programs);
  require_cpu(needs.cpu);
}

Task<std::unique_ptr<Machine>> ContainerTier::start(MachineSpec spec) {
  if (spec.memory)
    co_return co_await host_.slow_launchers.run([&] { return restore_container(host_, spec); });
  std::optional<Blank> blank;
  if (host_.confinement_for(spec) == Confinement::standard && !spec.is_deterministic && !blanks_.empty()) {
    blank.emplace(std::move(blanks_.front()));
    blanks_.pop_front();
  }
  auto machine = co_await host_.launchers.run([&] { return launch(spec, std::move(blank)); });
  wants_blanks_ = true;
  blanks_changed_.notify();
  co_return machine;
}

std::unique_ptr<Machine> ContainerTier::launch(const MachineSpec& spec, std::optional<Blank> blank) {
  FileSystem files;
  try {
    files = host_.mounts.make(spec);
    if (!blank || blank->guest.wait_until_ended(0ms))
      blank.emplace(blank_maker_.make(host_.confinement_for(spec), spec.is_deterministic));
    claim(*blank, spec, files.mounts, host_.identity, host_.cgroups);
  } catch (const Error& error) {
    throw with_advice(error, host_.surroundings);
  }

  auto holding = host_.hold({.facts = {.sandbox = spec.name,
                                       .pid = static_cast<std::uint32_t>(blank->pid),
                                       .cgroups = blank->cgroup.directories(),
                                       .programs = host_.programs.build()},
                             .channel = std::move(blank->channel),
                             .guest = std::move(blank->guest)});
  Container::Borrowed borrowed{.overlays = std::move(files.loan)};
  if (spec.limits.memory == blank->limits.memory && spec.limits.pids == blank->limits.pids &&
      !spec.limits.cpus) {
    borrowed.recycle_cgroup = [this](Cgroup cgroup) { blank_maker_.recycle(std::move(cgroup)); };
  }
  return std::make_unique<Container>(host_, std::move(holding), std::move(blank->cgroup),
                                     std::move(blank->exits), std::move(borrowed));
}

Task<> ContainerTier::keep_blanks_ready() {
  while (!stopping_) {
    try {
      while (wants_blanks_ && blanks_.size() < host_.settings.blanks && !stopping_) {
        blanks_.push_back(
            co_await blank_makers_.run([&] { return blank_maker_.make(Confinement::standard); }));
      }
    } catch (const Error& error) {
      // The next start tries for itself, and gives its caller the error.
      log::failure("making a blank", error);
    }
    if (!stopping_) co_await blanks_changed_.wait();
  }
}

Task<> ContainerTier::shut_down() {
  stopping_ = true;
  blanks_changed_.notify();
  co_await tasks_.join();
  co_await host_.reapers.run([&] {
    for (Blank& blank : blanks_) blank.channel.reset();
    for (const Blank& blank : blanks_) blank.guest.wait_until_ended(10s);
    blanks_.clear();
    blank_maker_.remove_spare_cgroups();
  });
}

}  // namespace cubby::isolation
