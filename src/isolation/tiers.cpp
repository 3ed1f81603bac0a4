// Opens the tiers on one host, and keeps its keeper alive.
#include <csignal>

#include "base/fs.hpp"
#include "base/units.hpp"
#include "isolation/container/container_tier.hpp"
#include "isolation/container/mounts.hpp"
#include "isolation/gvisor/gvisor_machine.hpp"
#include "isolation/gvisor/gvisor_tier.hpp"
#include "isolation/isolate/isolate_tier.hpp"
#include "isolation/microvm/microvm_tier.hpp"

namespace cubby::isolation {
namespace {

class AllTiers final : public Tiers {
 public:
  AllTiers(const HostSettings& settings, const Surroundings& surroundings) : host_(settings, surroundings) {
    tasks_.spawn("watching the keeper", keep_keeper_alive());
  }

  Tier& operator[](Kind kind) override {
    if (kind == Kind::gvisor) return gvisor_;
    if (kind == Kind::microvm) return microvms_;
    if (kind == Kind::isolate) return isolates_;
    return containers_;
  }

  image::IdRange ids() const override { return host_.identity.ids; }

  std::map<std::string, std::unique_ptr<Machine>> take_survivors() override {
    std::map<std::string, std::unique_ptr<Machine>> survivors;
    for (const auto& holding : std::exchange(host_.inheritance, {}).holdings) {
      if (holding->guest.wait_until_ended(Millis(0))) continue;
      survivors[holding->facts.sandbox] = take_over(holding);
    }
    return survivors;
  }

  tree::MountedRoot mount_image(const image::Image& image) override {
    return host_.mounts.mount_image(image);
  }
  tree::MountedRoot mount_files(const MachineSpec& spec) override { return host_.mounts.mount_files(spec); }

  void forget_names(int part) override {
    try {
      reconfigure_mount(part, ".", {});
    } catch (const Error& error) {
      // The sandbox has moved the part away, and made a plain directory in its place.
      if (error.os_error() != EINVAL) throw;
    }
  }

  std::map<std::string, std::string> upper_directories(const std::string& directory,
                                                       const image::Image& image) const override {
    std::map<std::string, std::string> uppers;
    for (const image::Part& part : image.parts) {
      uppers[part.target] = fmt::format("{}/{}/{}", directory, part.name, kUpperDir);
    }
    return uppers;
  }

  Task<> shut_down() override {
    stopping_ = true;
    if (keeper_death_) keeper_death_->interrupt();
    co_await tasks_.join();
    co_await containers_.shut_down();
    co_await isolates_.shut_down();
    co_await host_.reapers.run([&] { host_.close(); });
  }

 private:
  std::unique_ptr<Machine> take_over(const std::shared_ptr<Holding>& holding) {
    const std::string& tier = holding->facts.tier;
    Cgroup cgroup(holding->facts.cgroups);
    if (tier == to_string(Kind::gvisor))
      return std::make_unique<GvisorMachine>(host_, holding, std::move(cgroup));
    if (tier == to_string(Kind::microvm) || tier == kEmulatedTier) {
      // It would pass for one that is not emulated.
      if (tier == kEmulatedTier && !microvms_.capabilities().is_emulated) holding->guest.signal(SIGKILL);
      return std::make_unique<MicroVm>(host_, holding, std::move(cgroup));
    }
    return std::make_unique<Container>(host_, holding, std::move(cgroup));
  }

  Task<> keep_keeper_alive() {
    while (!stopping_) {
      keeper_death_ = std::make_unique<Stream>(host_.keeper.death_notice());
      co_await keeper_death_->readable();
      if (stopping_) break;
      co_await host_.launchers.run([&] { host_.keeper.replace_if_dead(); });
    }
  }

  Host host_;
  ContainerTier containers_{host_};
  IsolateTier isolates_{host_};
  GvisorTier gvisor_{host_};
  MicroVmTier microvms_{host_};
  std::unique_ptr<Stream> keeper_death_;
  TaskGroup tasks_;
  bool stopping_ = false;
};

}  // namespace

std::unique_ptr<Tiers> open_tiers(const HostSettings& settings) {
  const Surroundings surroundings = Surroundings::observe(settings.home);
  try {
    return std::make_unique<AllTiers>(settings, surroundings);
  } catch (const Error& error) {
    remove_old_cgroups(open_dir(AT_FDCWD, settings.home).get());
    throw with_advice(error, surroundings);
  }
}

}  // namespace cubby::isolation
