// A sandbox's part in making a recording, and in repeating one.
#include "base/fs.hpp"
#include "base/text.hpp"
#include "sandbox/recording.hpp"
#include "sandbox/sandbox.hpp"

namespace cubby::sandbox {

std::string Sandbox::obstacle_to_saving() const {
  return settings_.is_deterministic()
             ? "the processes of a deterministic sandbox are traced, and so cannot be saved"
             : tier().obstacle_to_saving();
}

void Sandbox::note(replay::Entry::Kind kind, std::vector<std::string> names) const {
  if (const auto& tape = recorder_.tape()) tape->add(kind, std::move(names));
}

std::shared_ptr<replay::StepTake> Sandbox::begin_take(wire::Start& start, const Command& command) {
  const std::shared_ptr<replay::Tape>& tape = recorder_.tape();
  if (!tape) return nullptr;
  if (!command.service.empty()) {
    const std::string place =
        fmt::format("service {} {}", command.service, tape->add_launch(command.service));
    start.determinism = terms_for(settings_, tape->position(), place);
    return nullptr;
  }
  replay::Position position = tape->position();
  const std::shared_ptr<const wire::Start>& original = command.original;
  if (original) start.env = original->env;
  // An earlier step may have waited longer than it does now.
  if (original) position.clock = std::max<std::uint64_t>(original->determinism.clock, 1) - 1;
  start.determinism = terms_for(settings_, position, fmt::format("step {}", position.steps + 1));
  if (original && start.determinism.is_on) start.determinism.key = original->determinism.key;
  replay::Step step{.start = start, .had_company = !recorder_.is_alone()};
  return std::make_shared<replay::StepTake>(tape, std::move(step),
                                            describe_surroundings(settings_, network_.policy()));
}

Task<std::vector<std::string>> Sandbox::take_files(store::Pin tree, std::vector<std::string> paths) {
  co_await wake();
  const auto hold = co_await recorder_.hold();
  co_await recorder_.look();
  std::set<std::string> reachable;
  std::vector<std::string> mounted;
  const auto sort_out = [&, now = recorder_.tree()](const snapshot::Backdrop& backdrop) {
    for (const std::string& path : paths) {
      // A file may have been written through a link.
      for (const bool follow : {false, true}) {
        const snapshot::Located then =
            snapshot::locate(backdrop, tree.hash(), normal_path(sandbox_path(path)), follow);
        const auto is_around = [&](const std::string& mount) { return is_within(then.path(), mount); };
        if (std::ranges::any_of(recorder_.excluded(), is_around)) {
          mounted.push_back(path);
          break;
        }
        if (then.file || snapshot::locate(backdrop, now.hash(), then.path(), /*follow=*/false).file)
          reachable.insert(then.path());
      }
    }
  };
  co_await context_.vault.read(ground(), sort_out);
  std::vector wanted(reachable.begin(), reachable.end());
  co_await write_paths(tree, std::move(wanted));
  co_return mounted;
}

}  // namespace cubby::sandbox
