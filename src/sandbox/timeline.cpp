#include "sandbox/timeline.hpp"

#include <algorithm>
#include <ranges>

#include "base/text.hpp"

namespace cubby::sandbox {

using store::Checkpoint;
using store::Checkpoints;
using Kind = Checkpoint::Kind;

std::vector<Checkpoint> Timeline::list(Checkpoints& checkpoints) const {
  std::vector<Checkpoint> all = checkpoints.history(id_);
  if (own_only_) all.erase(all.begin(), std::ranges::find(all, checkpoints.origin(id_).id, &Checkpoint::id));
  return all;
}

Task<std::vector<Checkpoint>> Timeline::list() const {
  return vault_.query([self = *this](Checkpoints& checkpoints) { return self.list(checkpoints); });
}

// On the catalog's thread, so that no collection comes between reading the record and pinning its tree.
Moment Timeline::open(Checkpoint checkpoint) const {
  if (checkpoint.is_thinned) {
    fail(Errc::not_found,
         "the files of checkpoint {} have been thinned away; `cubby history {}` shows which are kept",
         checkpoint.id, name_);
  }
  store::Pin tree = vault_.objects().pin(checkpoint.tree);
  store::Pin state = vault_.objects().pin(checkpoint.state);
  store::Pin memory = vault_.objects().pin(checkpoint.memory);
  return {.checkpoint = std::move(checkpoint),
          .tree = std::move(tree),
          .state = std::move(state),
          .memory = std::move(memory)};
}

Checkpoint Timeline::resolve(Checkpoints& checkpoints, const std::string& reference) const {
  if (!own_only_) {
    if (auto found = checkpoints.find_label(id_, reference)) return std::move(*found);
    if (auto found = checkpoints.find(reference); found && found->sandbox == id_) return std::move(*found);
  }
  std::vector<Checkpoint> matches;
  for (const std::vector<Checkpoint> all = list(checkpoints);
       const Checkpoint& checkpoint : all | std::views::reverse) {
    if (reference.empty()) break;
    if (checkpoint.label == reference) return checkpoint;
    if (checkpoint.id.starts_with(reference)) matches.push_back(checkpoint);
  }
  if (matches.size() == 1) return std::move(matches[0]);
  if (matches.empty()) {
    fail(Errc::not_found, "sandbox {} has no checkpoint {}; `cubby history {}` lists them", name_,
         in_quotes(reference), name_);
  }
  fail(Errc::invalid_argument, "{} is ambiguous: it starts {} checkpoints' ids, such as {} and {}",
       in_quotes(reference), matches.size(), matches[0].id, matches[1].id);
}

Task<Moment> Timeline::find(std::string reference) const {
  return vault_.query([self = *this, reference](Checkpoints& checkpoints) {
    return self.open(self.resolve(checkpoints, reference));
  });
}

Task<Moment> Timeline::origin() const {
  return vault_.query(
      [self = *this](Checkpoints& checkpoints) { return self.open(checkpoints.origin(self.id_)); });
}

// Going back from `from`, the first checkpoint that changed anything.
std::optional<Checkpoint> Timeline::first_change(Checkpoints& checkpoints, const std::string& from) const {
  const std::string first = own_only_ ? checkpoints.origin(id_).id : "";
  for (auto at = checkpoints.find(from); at && at->id != first;) {
    auto previous = checkpoints.find(at->previous);
    // Counting what a restore changes would make it as slow as the number of files.
    if (previous && (at->files > 0 || (at->kind == Kind::restore && at->tree != previous->tree))) return at;
    at = std::move(previous);
  }
  return std::nullopt;
}

Timeline::Undoing Timeline::last_change(Checkpoints& checkpoints, const std::string& from) const {
  std::optional<Checkpoint> change = first_change(checkpoints, from);
  if (!change) fail(Errc::conflict, "sandbox {} has nothing to undo", name_);
  // What a server that was already running has written since the last command, or a service, goes with that
  // command.
  std::set<std::string> writers;
  std::optional<Checkpoint> earlier = change;
  while (earlier &&
         (earlier->kind == Kind::background || (earlier->kind == Kind::progress && !earlier->job.empty()))) {
    if (earlier->kind != Kind::background || earlier->command.empty()) writers.insert(earlier->job);
    earlier = first_change(checkpoints, earlier->previous);
  }
  const auto was_running = [&](const std::string& job) {
    return earlier->jobs.find(job) != std::string::npos;
  };
  if (earlier && earlier->kind != Kind::progress && (earlier->had_company || writers.empty()) &&
      std::ranges::all_of(writers, was_running)) {
    change = earlier;
  }
  std::optional<Checkpoint> before = checkpoints.find(change->previous);
  if (before && before->kind == Kind::sync && change->command == store::pack_command({kSyncOfCommits})) {
    change = before;
    before = checkpoints.find(change->previous);
  }
  if (!before) fail(Errc::conflict, "sandbox {} has nothing to undo", name_);
  return {.change = *change, .before = open(*before)};
}

Task<Timeline::Undoing> Timeline::last_change(Checkpoint head, std::vector<std::string> paths) const {
  const store::Pin now = vault_.objects().pin(head.tree);
  Undoing undoing{.before = {.checkpoint = std::move(head)}};
  const auto step = [&](Checkpoints& checkpoints) {
    undoing = last_change(checkpoints, undoing.before.checkpoint.id);
  };
  const auto touches_paths = [&](const snapshot::Backdrop& backdrop) {
    bool differs = false;
    for (const std::string& path : paths) {
      snapshot::diff(backdrop, undoing.before.tree.hash(), now.hash(), path,
                     [&](const snapshot::Difference& /*unused*/) { differs = true; });
    }
    return differs;
  };
  while (true) {
    try {
      co_await vault_.query(step);
    } catch (const Error& error) {
      if (error.code() != Errc::conflict || paths.empty()) throw;
      fail(error.code(), "{} in {}", error.what(), printable(join(paths, ", ")));
    }
    if (paths.empty()) co_return undoing;
    const bool is_found = co_await vault_.read(ground_, touches_paths);
    if (!is_found) continue;
    const std::vector<std::string> command = store::unpack_command(undoing.change.command);
    if (undoing.change.kind != Kind::restore || command.size() < 2 || command[0] != "undo") co_return undoing;
    // That was an undo of these paths too, so this one goes on from where it went.
    undoing.before = co_await find(command[1]);
  }
}

Task<CommonGround> Timeline::shared_with(std::string folder, Checkpoint head) const {
  CommonGround ground;
  std::vector<std::vector<std::string>> restores;  // the newest first
  const auto tree_at = [&](Checkpoints& checkpoints, const std::string& id) {
    for (auto at = checkpoints.find(id); at; at = checkpoints.find(at->parent)) {
      if (at->kind == Kind::create) return vault_.objects().pin(at->shared ? at->shared : at->tree);
      if ((at->kind == Kind::apply || at->kind == Kind::sync) && at->folder == folder)
        return vault_.objects().pin(at->shared);
      if (at->kind == Kind::restore && id == head.id) restores.push_back(store::unpack_command(at->command));
    }
    return store::Pin();
  };
  const auto search = [&](Checkpoints& checkpoints) {
    ground.tree = tree_at(checkpoints, head.id);
    std::ranges::reverse(restores);
    for (const std::vector<std::string>& command : std::exchange(restores, {})) {
      if (command.size() < 3) continue;
      const store::Pin then = tree_at(checkpoints, command[1]);
      for (const std::string& path : std::span(command).subspan(2)) ground.restored.emplace_back(path, then);
    }
  };
  co_await vault_.query(search);
  co_return ground;
}

Task<store::Pin> Timeline::first_tree(Checkpoint head) const {
  const auto search = [&](Checkpoints& checkpoints) {
    std::optional<Checkpoint> at = head;
    while (at && at->kind != Kind::create) at = checkpoints.find(at->parent);
    return at ? vault_.objects().pin(at->tree) : store::Pin();
  };
  co_return co_await vault_.query(search);
}

Task<std::optional<snapshot::ChangeList>> Timeline::changes_of(std::string job) const {
  store::Pin before;
  store::Pin after;
  const auto find_trees = [&](Checkpoints& checkpoints) {
    const std::vector<Checkpoint> own = checkpoints.of_job(id_, job);
    if (own.empty()) return true;
    const auto first = checkpoints.find(own.front().previous);
    if (!first || first->is_thinned || own.back().is_thinned) return false;
    before = vault_.objects().pin(first->tree);
    after = vault_.objects().pin(own.back().tree);
    return true;
  };
  const bool is_known = co_await vault_.query(find_trees);
  if (!is_known) co_return std::nullopt;
  const auto compare = [&](const snapshot::Backdrop& backdrop) {
    snapshot::ChangeList list;
    snapshot::diff(backdrop, before.hash(), after.hash(), "/", [&](const snapshot::Difference& difference) {
      list.add(difference.change, difference.path);
    });
    return list;
  };
  co_return co_await vault_.read(ground_, compare);
}

std::vector<std::string> choose_to_thin(const std::vector<Checkpoint>& history,
                                        const std::set<std::string>& spared, WallTime now, std::size_t keep,
                                        std::uint64_t max_bytes) {
  std::vector<std::string> chosen;
  std::set<WallTime> periods;
  std::size_t newer = 0;
  std::uint64_t bytes = 0;
  for (const Checkpoint& checkpoint : history | std::views::reverse) {
    if (!checkpoint.is_automatic() || checkpoint.is_thinned) continue;
    const WallTime time = checkpoint.created();
    const WallTime period = now - time < std::chrono::weeks(1)
                                ? WallTime(std::chrono::floor<std::chrono::hours>(time))
                                : WallTime(std::chrono::floor<std::chrono::days>(time));
    const bool is_wanted = newer++ < keep || periods.insert(period).second;
    if (is_wanted) bytes = std::min(bytes + checkpoint.stored, kMaxSize);
    if ((!is_wanted || bytes > max_bytes) && !spared.contains(checkpoint.id)) chosen.push_back(checkpoint.id);
  }
  return chosen;
}

}  // namespace cubby::sandbox
