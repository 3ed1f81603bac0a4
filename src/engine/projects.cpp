#include "engine/projects.hpp"

#include <unistd.h>

#include "base/fs.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "guest/account.hpp"
#include "snapshot/archive.hpp"
#include "snapshot/layer.hpp"
#include "snapshot/merge.hpp"
#include "tree/extract.hpp"

namespace cubby::engine {
namespace {

using image::Ground;
using sandbox::kWorkspace;
using sandbox::Moment;
using sandbox::Vault;
using snapshot::Backdrop;
using store::Checkpoint;

std::string key_of(const Copy& copy) {
  return fmt::format("{} {}", copy.key, copy.user);
}

std::pair<uid_t, gid_t> host_ids_of(const std::string& user, image::IdRange ids) {
  const guest::Account account = guest::find_account(user, "", "");
  const auto on_host = [&](id_t id) { return ids.first + (id < ids.count ? id : 0); };
  return {on_host(account.uid), on_host(account.gid)};
}

Ingested store_draft(Vault& vault, const std::string& draft, bool to_mount) {
  tree::MountedRoot files;
  files.parts["/"] = open_dir(AT_FDCWD, draft);
  store::ObjectWriter writer(vault.objects());
  return vault.with_backdrop(Ground::host, writer, [&](const Backdrop& backdrop) {
    const std::set<std::string> excluded;
    tree::Hints hints;
    hints.at(kWorkspace).deep = true;
    snapshot::Capture capture({.files = files, .excluded = excluded}, backdrop, {}, hints);
    std::uint64_t size = capture.bytes_to_read();
    capture.each_found([&](const std::string& /*path*/) { size += snapshot::kSizeOfAName; });
    capture.read(writer, nullptr);
    const store::Hash tree = capture.build(writer);
    writer.commit();
    Ingested ingested{
        .tree = vault.objects().pin(tree), .layer = vault.layers().lease(tree), .stored = writer.stored()};
    if (to_mount && tree) vault.layers().adopt(draft, tree, size);
    return ingested;
  });
}

void unpack_into(Vault& vault, const std::string& draft, const Source& source, const Copy& copy,
                 std::uint64_t max_bytes) {
  const auto owner = host_ids_of(copy.user, vault.ids());
  const image::RootBuilder root(AT_FDCWD, draft, vault.ids());
  root.directory(base_name(kWorkspace), 0777);
  const Fd top = open_dir(root.fd(), base_name(kWorkspace));
  // git refuses a repository in another's directory, and what `sync` adds takes its directory's owner.
  check(::fchown(top.get(), owner.first, owner.second), "give {} to the copy's user", kWorkspace);
  tree::extract(source, top.get(), {.keep_setuid = true, .owner = owner, .max_bytes = max_bytes});
}

[[noreturn]] void report(const std::vector<snapshot::Conflict>& conflicts) {
  constexpr std::size_t kShown = 50;
  std::vector<std::string> named;
  for (const snapshot::Conflict& conflict : std::span(conflicts).first(std::min(conflicts.size(), kShown))) {
    named.push_back(fmt::format("{} ({})", printable(conflict.path), conflict.cause));
  }
  fail(Errc::conflict,
       "nothing was changed, because of {}: {}{}; make the two sides agree there, and try again",
       count_of(conflicts.size(), "conflict"), join(named, ", "), conflicts.size() > kShown ? ", ..." : "");
}

struct Outcome {
  store::Pin tree;  // the destination's, with the other side's changes
  store::Pin shared;
};

Task<Outcome> merge(Vault& vault, const sandbox::Sandbox& sandbox, const Exchange& exchange, store::Pin host,
                    Moment present, bool into_host) {
  const sandbox::Timeline timeline = sandbox.timeline();
  const sandbox::CommonGround base = co_await timeline.shared_with(exchange.folder, present.checkpoint);
  snapshot::MergeRequest request{.directory = kWorkspace,
                                 .base = base.tree.hash(),
                                 .host = host.hash(),
                                 .sandbox = present.tree.hash(),
                                 .into_host = into_host,
                                 .ignored = exchange.ignored,
                                 .included = exchange.included};
  for (const auto& [path, tree] : base.restored) request.other_bases.emplace_back(path, tree.hash());
  store::Pin first;
  if (into_host && sandbox.settings().image) first = co_await timeline.first_tree(present.checkpoint);
  request.first = first.hash();
  // A sync from the wrong folder would delete the project, and the next apply would do so on the host.
  const auto& project = sandbox.settings().project;
  request.checks_kinship = !into_host && (!project || project->directory != exchange.folder);
  request.mounts = sandbox.recorder().excluded();
  const auto work = [&] {
    store::ObjectWriter writer(vault.objects());
    const snapshot::Merged merged = vault.with_backdrop(
        sandbox.ground(), writer,
        [&](const Backdrop& backdrop) { return snapshot::merge(backdrop, writer, request); });
    writer.commit();
    if (!merged.conflicts.empty()) report(merged.conflicts);
    return Outcome{.tree = vault.objects().pin(merged.tree), .shared = vault.objects().pin(merged.shared)};
  };
  co_return co_await vault.workers().run(work);
}

Task<store::Pin> ingest_folder(Vault& vault, const sandbox::Sandbox& sandbox, const Exchange& exchange) {
  const Ingested ingested = co_await ingest(vault, sandbox.record().owner, exchange.copy,
                                            sandbox.limits().disk.value_or(kMaxSize), /*to_mount=*/false);
  co_return ingested.tree;
}

std::string relative(const std::string& path) {
  return path.substr(std::min(path.size(), std::string_view(kWorkspace).size() + 1));
}

Task<store::Pin> tree_of(Task<Outcome> merging) {
  const Outcome outcome = co_await std::move(merging);
  co_return outcome.tree;
}

Task<store::Pin> as_it_is(Moment present) {
  co_return present.tree;
}

}  // namespace

Task<bool> has_copy(Vault& vault, std::string owner, Copy copy) {
  return vault.query([owner, key = key_of(copy)](store::Checkpoints& checkpoints) {
    return checkpoints.find_copy(owner, key).has_value();
  });
}

Task<Ingested> ingest(Vault& vault, std::string owner, Copy copy, std::uint64_t max_bytes, bool to_mount) {
  Ingested ingested;
  if (!copy.archive) {
    const auto find = [&](store::Checkpoints& checkpoints) {
      const auto tree = checkpoints.find_copy(owner, key_of(copy));
      if (!tree) fail(Errc::not_found, "the daemon does not have that copy, or no longer; send it again");
      ingested.tree = vault.objects().pin(*tree);
    };
    co_await vault.query(find);
    co_return ingested;
  }

  const std::string draft = vault.layers().new_draft();
  const Rollback discard{[&] {
    vault.layers().give_up(draft);
    vault.tidy_layers_later();
    vault.on_garbage();
  }};
  const std::function<void(const Source&)> unpack = [&](const Source& source) {
    unpack_into(vault, draft, source, copy, max_bytes);
  };
  co_await feed_reader(copy.archive, unpack);
  ingested = co_await vault.workers().run([&] { return store_draft(vault, draft, to_mount); });
  const auto remember = [&](store::Checkpoints& checkpoints) {
    checkpoints.add_copy(owner, key_of(copy), ingested.tree.hash());
  };
  if (!copy.key.empty()) co_await vault.query(remember);
  co_return ingested;
}

Task<> check_beside_mounts(Vault& vault, store::Pin tree, std::vector<isolation::Mount> mounts) {
  std::erase_if(mounts, [](const isolation::Mount& mount) { return !is_within(mount.guest, kWorkspace); });
  const auto check_all = [&](const Backdrop& backdrop) {
    for (const isolation::Mount& mount : mounts) {
      const auto file = snapshot::locate(backdrop, tree.hash(), mount.guest, /*follow=*/false).file;
      if (file && (mount.guest != kWorkspace || file->entry.object)) {
        fail(Errc::conflict,
             "the mount on {} would hide what is copied there; exclude that, or mount elsewhere",
             mount.guest);
      }
    }
  };
  if (!mounts.empty()) co_await vault.read(Ground::host, check_all);
}

Task<ApplyPlan> plan_apply(Vault& vault, std::shared_ptr<sandbox::Sandbox> sandbox, Exchange exchange) {
  ApplyPlan plan{.ground = sandbox->ground()};
  plan.before = co_await ingest_folder(vault, *sandbox, exchange);
  const Moment present = co_await sandbox->save();
  plan.checkpoint = present.checkpoint;
  const Outcome outcome = co_await merge(vault, *sandbox, exchange, plan.before, present, /*into_host=*/true);
  plan.after = outcome.tree;
  constexpr std::size_t kMaxOffers = 16;
  if (sandbox->offers().size() >= kMaxOffers) sandbox->offers().erase(sandbox->offers().begin());
  sandbox->offers()[exchange.folder] = {.checkpoint = present.checkpoint, .tree = outcome.shared};
  co_return plan;
}

void describe_plan(Vault& vault, const ApplyPlan& plan,
                   const std::function<void(snapshot::Change, const std::string&)>& on_change,
                   const Sink& archive) {
  std::optional<snapshot::Archiver> archiver;
  if (archive) archiver.emplace(archive);
  vault.with_backdrop(plan.ground, vault.objects(), [&](const Backdrop& backdrop) {
    snapshot::diff(backdrop, plan.before.hash(), plan.after.hash(), kWorkspace,
                   [&](const snapshot::Difference& difference) {
                     const std::string path = relative(difference.path);
                     if (path.empty()) return;
                     on_change(difference.change, path);
                     if (archiver && difference.after != nullptr && !difference.after->entry.is_directory()) {
                       archiver->add(difference.to, *difference.after, path);
                     }
                   });
  });
  if (archiver) archiver->finish();
}

Task<> confirm_apply(Vault& vault, std::shared_ptr<sandbox::Sandbox> sandbox, std::string folder,
                     std::string checkpoint) {
  const sandbox::Timeline timeline = sandbox->timeline();
  const auto offer = sandbox->offers().extract(folder);
  if (!offer || offer.mapped().checkpoint.id != checkpoint) {
    fail(Errc::conflict, "those are not the changes that were last sent to {}; apply again", folder);
  }
  const Moment& applied = offer.mapped();
  const Checkpoint head = sandbox->recorder().head();
  const sandbox::CommonGround shared = co_await timeline.shared_with(folder, head);
  // A sandbox that has gone back meanwhile no longer has those changes, and must not undo them on the host.
  const auto is_ancestor = [&](store::Checkpoints& checkpoints) {
    std::optional<Checkpoint> at = head;
    while (at && at->id != applied.checkpoint.id) at = checkpoints.find(at->parent);
    return at.has_value();
  };
  const bool still_has_them = co_await vault.query(is_ancestor);
  if (!still_has_them || (shared.tree.hash() == applied.tree.hash() && shared.restored.empty())) co_return;
  Checkpoint record{.kind = Checkpoint::Kind::apply,
                    .command = store::pack_command({"apply"}),
                    .folder = folder,
                    .shared = applied.tree.hash()};
  co_await sandbox->rewrite(as_it_is, std::move(record), /*always=*/true);
}

Task<snapshot::ChangeList> sync(Vault& vault, std::shared_ptr<sandbox::Sandbox> sandbox, Exchange exchange) {
  const store::Pin host = co_await ingest_folder(vault, *sandbox, exchange);
  store::Pin before;
  const std::function<Task<store::Pin>(Moment)> plan = [&](Moment present) {
    before = present.tree;
    return tree_of(merge(vault, *sandbox, exchange, host, std::move(present), /*into_host=*/false));
  };
  Checkpoint record{.kind = Checkpoint::Kind::sync,
                    .command = store::pack_command({"sync"}),
                    .folder = exchange.folder,
                    .shared = host.hash()};
  const sandbox::Timeline timeline = sandbox->timeline();
  const sandbox::CommonGround last =
      co_await timeline.shared_with(exchange.folder, sandbox->recorder().head());
  const bool is_news = last.tree.hash() != host.hash() || !last.restored.empty();
  const Checkpoint synced = co_await sandbox->rewrite(plan, std::move(record), /*always=*/is_news);
  const auto list = [&](const Backdrop& backdrop) {
    snapshot::ChangeList changes;
    snapshot::diff(backdrop, before.hash(), synced.tree, kWorkspace,
                   [&](const snapshot::Difference& difference) {
                     if (!relative(difference.path).empty())
                       changes.add(difference.change, relative(difference.path));
                   });
    return changes;
  };
  co_return co_await vault.read(sandbox->ground(), list);
}

}  // namespace cubby::engine
