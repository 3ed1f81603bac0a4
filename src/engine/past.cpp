#include "engine/past.hpp"

#include "base/fs.hpp"
#include "image/bare_image.hpp"
#include "snapshot/archive.hpp"
#include "snapshot/patch.hpp"

namespace cubby::engine {
namespace {

using snapshot::Backdrop;
using snapshot::File;
using snapshot::Located;

std::string info_record(const Backdrop& backdrop, const store::Hash& tree, const std::string& path,
                        const File& file) {
  const store::Entry& entry = file.entry;
  const auto seconds =
      static_cast<std::uint64_t>(std::clamp<time_t>(entry.modified().tv_sec, 0, time_t{1} << 40U));
  wire::FileInfo info{.name = base_name(path),
                      .mode = entry.mode,
                      .size = entry.is_symlink() ? entry.text.size() : entry.size,
                      .uid = entry.uid,
                      .gid = entry.gid,
                      .modified_ms = seconds * 1000 + entry.modified_ns / 1'000'000,
                      .link_target = entry.is_symlink() ? entry.text : "",
                      .leads_to_directory = entry.is_directory()};
  try {
    const auto target =
        entry.is_symlink() ? snapshot::locate(backdrop, tree, path, /*follow=*/true).file : std::nullopt;
    if (target) info.leads_to_directory = target->entry.is_directory();
  } catch (const Error& error) {
    if (error.os_error() != ELOOP) throw;
  }
  std::string record;
  wire::append_message(record, info);
  return record;
}

void read_from(const Backdrop& backdrop, const store::Checkpoint& checkpoint, wire::Operation operation,
               const std::string& path, const Sink& sink) {
  using enum wire::Operation;
  const Located found =
      snapshot::locate(backdrop, checkpoint.tree, path, operation == read || operation == list);
  if (!found.file) fail(Errc::not_found, "checkpoint {} has no file {}", checkpoint.id, path);
  const store::Entry& entry = found.file->entry;
  if (operation == stat) return sink(info_record(backdrop, checkpoint.tree, path, *found.file));
  if (operation == pack) {
    const std::string name = base_name(path);
    snapshot::Archiver archiver(sink);
    archiver.add_tree(found, name == ".." ? "." : name);
    return archiver.finish();
  }
  if (operation == read) {
    if (!entry.is_file()) {
      fail(Errc::invalid_argument, "{} is {}", path,
           entry.is_directory() ? "a directory" : "not a regular file");
    }
    return found.folder.stream(*found.file, sink);
  }
  if (!entry.is_directory()) fail(Errc::invalid_argument, "{} is not a directory", path);
  for (const File& file : found.name.empty() ? found.folder.list() : found.folder.enter(found.name).list()) {
    sink(info_record(backdrop, checkpoint.tree, join_path(found.path(), file.entry.name), file));
  }
}

}  // namespace

Task<> read_past(sandbox::Vault& vault, image::Ground ground, sandbox::Moment moment,
                 wire::Operation operation, std::string path, Download download) {
  path = sandbox::sandbox_path(path);
  const std::function<void(const Sink&)> write = [&](const Sink& sink) {
    vault.with_backdrop(ground, vault.objects(), [&](const Backdrop& backdrop) {
      read_from(backdrop, moment.checkpoint, operation, path, sink);
    });
  };
  co_await drain_writer(write, std::move(download));
}

Task<> write_diff(sandbox::Vault& vault, std::shared_ptr<sandbox::Sandbox> sandbox, DiffRequest request,
                  Download download) {
  const std::string path = normal_path(sandbox::sandbox_path(request.path));
  const sandbox::Timeline timeline = sandbox->timeline(request.inside);
  Task<sandbox::Moment> finding = request.from ? timeline.find(*request.from) : timeline.origin();
  const sandbox::Moment from = co_await std::move(finding);
  sandbox::Moment to;
  if (request.to) {
    to = co_await timeline.find(*request.to);
  } else {
    to.tree = co_await sandbox->present();
  }
  const auto compare = [&](const Backdrop& backdrop, const Sink& sink) {
    const Located top = snapshot::locate(backdrop, to.tree.hash(), path, /*follow=*/false);
    snapshot::diff(
        backdrop, from.tree.hash(), to.tree.hash(), path, [&](const snapshot::Difference& difference) {
          if (sandbox->recorder().is_scaffolding(difference.change, difference.path)) return;
          sink(request.format
                   ? request.format(difference.change, difference.path)
                   : snapshot::patch_for(
                         difference, is_within(top.path(), sandbox::kWorkspace) ? sandbox::kWorkspace : "/"));
        });
  };
  const std::function<void(const Sink&)> write = [&](const Sink& sink) {
    vault.with_backdrop(sandbox->ground(), vault.objects(),
                        [&](const Backdrop& backdrop) { compare(backdrop, sink); });
  };
  co_await drain_writer(write, std::move(download));
}

Task<std::optional<snapshot::ChangeList>> changes_of(std::shared_ptr<sandbox::Sandbox> sandbox,
                                                     std::shared_ptr<sandbox::Job> job) {
  if (job->wants_changes()) co_return co_await job->changes();
  if (!sandbox->recorder().is_automatic()) co_return std::nullopt;
  // Its checkpoint may be on the way.
  (co_await sandbox->recorder().turn()).reset();
  if (sandbox->recorder().is_behind()) co_return std::nullopt;
  const sandbox::Timeline timeline = sandbox->timeline();
  co_return co_await timeline.changes_of(job->record().id);
}

Task<std::string> image_warning(sandbox::Vault& vault, store::Checkpoint checkpoint) {
  const auto differs = [&] {
    return !checkpoint.image.empty() && checkpoint.image != image::kBareFingerprint &&
           checkpoint.image != vault.image_of(image::Ground::host)->fingerprint;
  };
  const bool has_changed = co_await vault.workers().run(differs);
  if (!has_changed) co_return "";
  co_return fmt::format(
      "checkpoint {} was made on other software than this machine has now; its own files are as they were, "
      "and the rest "
      "of /usr and /etc is this machine's",
      checkpoint.id);
}

}  // namespace cubby::engine
