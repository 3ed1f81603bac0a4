#include "isolation/isolate/isolate_tier.hpp"

#include "base/fs.hpp"
#include "base/units.hpp"
#include "isolation/container/boot_steps.hpp"
#include "wire/isolate_protocol.hpp"

namespace cubby::isolation {
namespace {

Capabilities capabilities_on(const Host& host) {
  Capabilities capabilities = host.capabilities;
  // A runaway script ends when it has filled its limit, which should not take long.
  capabilities.usual_memory = 512_MiB;
  return capabilities;
}

std::vector<Fd> mounts_of_isolate() {
  std::vector<Fd> mounts;
  for (const std::string& path :
       {runtime_path("v8/lib"), find_optional_program(wire::kIsolateProgram).value_or(wire::kIsolateProgram)})
    restrict_mount(mounts.emplace_back(clone_mount(AT_FDCWD, path)).get(), MOUNT_ATTR_RDONLY | kPlain);
  return mounts;
}

}  // namespace

IsolateTier::IsolateTier(Host& host) : ContainerTier(host, capabilities_on(host), mounts_of_isolate) {}

Task<std::unique_ptr<Machine>> IsolateTier::start(MachineSpec spec) {
  spec.supplies[wire::kIsolateLimit] =
      std::make_shared<const std::string>(std::to_string(spec.limits.memory.value_or(0)));
  return ContainerTier::start(std::move(spec));
}

std::string IsolateTier::obstacle() const {
  const bool is_built = find_optional_program(wire::kIsolateProgram).has_value();
  if (!exists(AT_FDCWD, runtime_path("v8/lib")))
    return how_to_install("V8") + (is_built ? "" : ", and build Cubby again");
  return is_built ? "" : "this Cubby was built without V8; build it again, now that V8 is installed";
}

}  // namespace cubby::isolation
