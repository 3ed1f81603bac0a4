#include "fleet/unrecorded.hpp"

#include "base/log.hpp"
#include "fleet/summary.hpp"

namespace cubby::fleet {

Task<> save_unrecorded(engine::Engine& engine) {
  const std::vector<SandboxPtr> sandboxes = engine.all();
  for (const SandboxPtr& sandbox : sandboxes) {
    try {
      if (travels(*sandbox) && sandbox->recorder().unsaved_since()) co_await sandbox->save();
    } catch (const Error& error) {
      log::info("sandbox {} goes up as of its last checkpoint: {}", sandbox->record().name, error.what());
    }
  }
}

}  // namespace cubby::fleet
