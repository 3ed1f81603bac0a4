// Keeps a tree in step with a sandbox's live files. Every call blocks, and one thread at a time may make
// them.
//
// The tree must be of one instant, but freezing a sandbox is felt, so files are read while it runs, and then
// looked at again. If nothing has changed meanwhile, that was an instant. Only when they change twice over is
// it frozen, and then just for what has changed last.
#pragma once

#include <atomic>

#include "sandbox/vault.hpp"
#include "snapshot/capture.hpp"
#include "tree/change_finder.hpp"

namespace cubby::sandbox {

// The longest that an automatic checkpoint keeps a sandbox frozen.
constexpr Millis kFreezeBudget(100);

class Tracker {
 public:
  struct Subject {
    std::string directory;  // of what it has written
    store::Pin base;        // the tree that was mounted beneath that
    image::Ground ground = image::Ground::host;
    std::set<std::string> excluded;
  };

  struct Look {
    std::function<tree::MountedRoot(const image::Image&)> open_files;
    // Null if none of its processes can run before on_read.
    std::shared_ptr<isolation::Machine> machine;
    // The one that may have files open.
    std::shared_ptr<isolation::Machine> holder;
    // Otherwise it may give up, with an error that says why, and has a budget.
    bool must_succeed = false;
    bool is_hurried = false;  // a command may be waiting
    std::uint64_t max_bytes = kMaxSize;
    std::function<void(const snapshot::Capture&)> on_compared;
    bool only_compares = false;
    std::function<void()> on_read;
  };

  // `last` is the latest tree that the files are known to have matched.
  Tracker(Vault& vault, isolation::Tiers& tiers, Subject subject, store::Pin last)
      : vault_(vault), tiers_(tiers), subject_(std::move(subject)), tree_(std::move(last)) {}

  // After a look that failed, it may be a mixture of several moments.
  const store::Pin& tree() const { return tree_; }
  // These do not block.
  bool may_have_changed(bool thorough) {
    return !finder_ || has_hints_ || finder_->may_have_changed(thorough);
  }
  bool is_awake() const { return finder_.has_value(); }
  bool is_watching() const { return finder_ && finder_->is_watching(); }
  Clock::time_point last_event() { return finder_ ? finder_->last_event() : Clock::time_point(); }
  std::uint64_t take_stored() { return std::exchange(stored_, 0); }
  // Any thread may call it. A look that is under way fails, and so does every later one.
  void abort() { aborted_ = true; }

  void look(const Look& look);
  // Frees its memory and its watches, and leaves what it knows in the directory.
  void rest();
  // The same, for upper directories that the next machine may not have.
  void forget();

 private:
  void wake(const image::Image& image);
  // False once the tree is of one instant.
  bool take_round(const Look& look, int round, const snapshot::Backdrop& backdrop,
                  store::ObjectWriter& writer, const std::function<const tree::MountedRoot&()>& files);

  Vault& vault_;
  isolation::Tiers& tiers_;
  Subject subject_;
  store::Pin tree_;
  std::optional<tree::ChangeFinder> finder_;
  tree::Hints hints_;  // kept until a round has taken them in
  bool has_hints_ = false;
  std::uint64_t stored_ = 0;
  std::atomic<bool> aborted_ = false;
};

}  // namespace cubby::sandbox
