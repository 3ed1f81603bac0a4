#include "sandbox/tracker.hpp"

#include "base/fs.hpp"
#include "base/rollback.hpp"

namespace cubby::sandbox {
namespace {

// In the sandbox's directory: a tree's hash, and the finder's knowledge of the files when they matched it.
constexpr const char* kStamps = "stamps";
constexpr int kFrozenRound = 2;
constexpr std::uint64_t kMuchData = 64_MiB;

// NOLINTNEXTLINE(misc-no-recursion): store::kMaxTreeDepth bounds it
void hint_differences(const store::ObjectSource& objects, const store::Entry* from, const store::Entry* to,
                      tree::Hints& hints) {
  store::Directory::compare(store::Directory(objects, from), store::Directory(objects, to),
                            [&](const store::Entry* before, const store::Entry* after) {
                              tree::Hints& child = hints.children[(after != nullptr ? after : before)->name];
                              // An image's directory is not compared as a whole for the sake of one file in
                              // it.
                              child.deep = after == nullptr || !after->is_directory() ||
                                           (before != nullptr && !before->is_directory());
                              if (!child.deep) hint_differences(objects, before, after, child);
                            });
}

}  // namespace

void Tracker::wake(const image::Image& image) {
  if (finder_) return;
  const std::string saved =
      read_file_if_exists(AT_FDCWD, join_path(subject_.directory, kStamps), 4_GiB).value_or("");
  const std::string heading = tree_.hash().hex() + "\n";
  // With no stamps, all that is in the upper directories counts as changed. So does all that was there once:
  // a crash of the host may have taken it.
  const auto hint_all = [&] {
    const store::Entry base = store::root_of(vault_.objects(), subject_.base.hash());
    const store::Entry last = store::root_of(vault_.objects(), tree_.hash());
    hint_differences(vault_.objects(), &base, &last, hints_);
    has_hints_ = has_hints_ || !hints_.children.empty();
  };
  const bool has_stamps = saved.starts_with(heading);
  if (!has_stamps) hint_all();
  finder_.emplace(vault_.watcher(), tiers_.upper_directories(subject_.directory, image),
                  store::kMaxTreeDepth);
  Rollback undo{[&] { finder_.reset(); }};
  if (has_stamps && !finder_->load(std::string_view(saved).substr(heading.size()))) hint_all();
  undo.dismiss();
}

void Tracker::rest() {
  if (finder_ && !has_hints_ && exists(AT_FDCWD, subject_.directory)) {
    write_file(AT_FDCWD, join_path(subject_.directory, kStamps), tree_.hash().hex() + "\n" + finder_->save(),
               0600);
  }
  forget();
}

void Tracker::forget() {
  finder_.reset();
  hints_ = {};
  has_hints_ = false;
}

void Tracker::look(const Look& look) {
  const auto scenery = vault_.scenery(subject_.ground);
  wake(*scenery->image);
  std::optional<tree::MountedRoot> opened;
  const auto files = [&]() -> const tree::MountedRoot& {
    return opened ? *opened : opened.emplace(look.open_files(*scenery->image));
  };
  store::ObjectWriter writer(vault_.objects());
  const Rollback count{[&] { stored_ += writer.stored(); }};
  const snapshot::Backdrop backdrop{.objects = writer, .image = scenery->files, .ids = vault_.ids()};
  for (int round = 0; take_round(look, round, backdrop, writer, files);) ++round;
}

bool Tracker::take_round(const Look& look, int round, const snapshot::Backdrop& backdrop,
                         store::ObjectWriter& writer,
                         const std::function<const tree::MountedRoot&()>& files) {
  tree::ChangeFinder& finder = *finder_;  // NOLINT(bugprone-unchecked-optional-access): look has woken it
  const bool is_still = !look.machine || round >= kFrozenRound;
  const auto deadline =
      round >= kFrozenRound && !look.must_succeed ? Clock::now() + kFreezeBudget : Clock::time_point::max();
  std::unique_ptr<isolation::Freeze> freeze = round >= kFrozenRound ? look.machine->freeze() : nullptr;
  const auto keep_going = [&] {
    if (aborted_) fail(Errc::unavailable, "the sandbox was removed");
    if (freeze && Clock::now() > deadline) {
      fail(Errc::unavailable, "its files change too fast to be read within the freeze budget of {}",
           format_duration(kFreezeBudget));
    }
  };

  std::function<tree::OpenFiles()> open_files;
  if (look.holder) open_files = [&] { return look.holder->open_files(); };
  const bool had_hints = std::exchange(has_hints_, true);
  has_hints_ = finder.collect(hints_, open_files, look.must_succeed) || had_hints;
  if (!has_hints_) return false;

  snapshot::Capture::Subject subject{
      .files = files(), .excluded = subject_.excluded, .keep_going = keep_going};
  if (tiers_[isolation::Kind::container].capabilities().splits_links) {
    subject.true_inode = [&](const std::string& path) { return finder.upper_inode(path); };
  }
  snapshot::Capture capture(std::move(subject), backdrop, tree_.hash(), hints_);
  if (round == 0 && look.on_compared) look.on_compared(capture);
  if (look.only_compares) return false;
  if (!look.must_succeed && capture.bytes_to_read() > look.max_bytes) {
    fail(Errc::no_space, "{} have changed, which is more than its disk limit",
         format_size(capture.bytes_to_read()));
  }
  if (look.is_hurried && !is_still && capture.bytes_to_read() > kMuchData && finder.is_watching() &&
      Clock::now() - finder.last_event() < Millis(2) && finder.may_have_changed(false)) {
    fail(Errc::unavailable, "much has changed, and its processes are still writing");
  }

  // A name that came after the finder had looked may go again before it next does, and it would never know.
  tree::Hints unknown;
  if (!is_still) {
    capture.each_found([&](const std::string& path) {
      if (!finder.upper_inode(path)) unknown.at(path);
    });
  }
  const bool found_anything = capture.found_anything();
  const bool is_awaited = freeze || (is_still && look.is_hurried);
  const bool is_whole = capture.read(writer, is_awaited ? &vault_.objects() : nullptr);
  freeze.reset();
  finder.guard_against_old_names(capture.has_touched_links(), !look.machine, [&](const std::string& target) {
    if (files().parts.contains(target)) tiers_.forget_names(files().parts.at(target).get());
  });
  if (is_still && is_whole && look.on_read) look.on_read();
  const store::Hash tree = capture.build(writer);
  writer.commit();
  tree_ = vault_.objects().pin(tree);
  if (is_whole) {
    hints_ = std::move(unknown);
    has_hints_ = !hints_.children.empty();
  } else if (is_still) {
    fail(Errc::conflict, "its files changed while they were being read; try again");
  }
  return !is_still && found_anything;
}

}  // namespace cubby::sandbox
