// What all histories share: the store, the layers that are made from it, and the images beneath them.
#pragma once

#include <deque>
#include <mutex>

#include "async/condition.hpp"
#include "async/stream.hpp"
#include "async/workers.hpp"
#include "image/host_image.hpp"
#include "isolation/tier.hpp"
#include "snapshot/diff.hpp"
#include "snapshot/layer_cache.hpp"
#include "snapshot/memory_cache.hpp"
#include "store/catalog.hpp"
#include "tree/watcher.hpp"

namespace cubby::sandbox {

struct HistorySettings {
  std::size_t keep = 1000;  // automatic checkpoints that are not thinned
  std::uint64_t layer_cache = 10_GiB;
  std::uint64_t memory_cache = 10_GiB;
  std::size_t watches = 0;
};

class Vault {
 public:
  // The image as it is now, mounted for reading.
  struct Scenery {
    std::shared_ptr<const image::Image> image;
    tree::MountedRoot files;
  };

  Vault(const std::string& home, const HistorySettings& settings, isolation::Tiers& tiers,
        image::HostImage& host_image, store::Catalog& catalog, Workers& catalog_thread);
  // Call before anything else.
  void open(bool has_survivors);
  Task<> shut_down();

  const HistorySettings& settings() const { return settings_; }
  image::IdRange ids() const { return host_image_.ids(); }
  store::ObjectStore& objects() { return objects_; }
  snapshot::LayerCache& layers() { return layers_; }
  snapshot::MemoryCache& memories() { return memories_; }
  tree::Watcher& watcher() { return watcher_; }
  Workers& workers() { return workers_; }
  // For saving and fetching memory, which takes long and is not to hold up checkpoints.
  Workers& memory_workers() { return memory_workers_; }

  // These three block. Any thread may call them.
  std::shared_ptr<const image::Image> image_of(image::Ground ground);
  std::shared_ptr<const Scenery> scenery(image::Ground ground);
  template <typename Work>
  auto with_backdrop(image::Ground ground, const store::ObjectSource& source, Work work) {
    const auto held = scenery(ground);
    return work(snapshot::Backdrop{.objects = source, .image = held->files, .ids = ids()});
  }

  // Runs `work` on a worker, with a backdrop.
  template <typename Work>
  auto read(image::Ground ground, Work work) {
    return workers_.run([this, ground, work] { return with_backdrop(ground, objects_, work); });
  }
  // Runs `work` on the catalog's thread, with its checkpoints.
  template <typename Work>
  auto query(Work work) {
    return catalog_thread_.run([this, work] { return work(catalog_.checkpoints()); });
  }

  // Makes `tree` ready to mount, on the layers of `ancestor` or of the nearest checkpoint before it that has
  // any. The caller holds a lease and a pin.
  Task<> make_layers(store::Hash tree, std::string ancestor);
  // The same, on the layers of `near` if it has any.
  Task<> make_layers_on(store::Hash tree, store::Pin near);
  // As make_layers, for a tree that is about to be mounted. Each of its layers is verified, now or soon.
  Task<std::vector<std::string>> layers_to_mount(store::Hash tree, std::string ancestor);
  enum class Occasion : std::uint8_t { before_mounting, after_mounting, check };
  // Blocks. Returns the path of a file that was damaged, and tells on_damage.
  std::optional<std::string> verify_layer(const store::Hash& tree, Occasion occasion);
  // A layer that is being verified in the background cannot be evicted. None is while the result lives.
  Task<Turnstile::Turn> pause_verifying() { return verifying_.enter(); }
  // While the result lives, no layer is begun in the background. It never waits, and is null if one is under
  // way.
  Task<Turnstile::Turn> defer_layers();
  void make_layers_later(const store::Checkpoint& checkpoint);
  void tidy_layers_later();

  // Tells whoever collects that there may be something to free.
  std::function<void()> on_garbage = [] {};
  std::function<void(const snapshot::LayerCache::Damage&)> on_damage;

 private:
  Task<store::Pin> nearest_layered(std::string ancestor);
  Task<> make_in_background(store::Checkpoint checkpoint, store::Pin tree);
  Task<> keep_draining();
  Task<> verify_mounted();

  HistorySettings settings_;
  isolation::Tiers& tiers_;
  image::HostImage& host_image_;
  store::Catalog& catalog_;
  Workers& catalog_thread_;
  store::ObjectStore objects_;
  snapshot::LayerCache layers_;
  snapshot::MemoryCache memories_;
  tree::Watcher watcher_;
  std::optional<Stream> events_;

  std::mutex mutex_;
  std::string bare_directory_;
  std::shared_ptr<const image::Image> bare_image_;
  std::map<image::Ground, std::shared_ptr<const Scenery>> sceneries_;

  Workers workers_{8};
  Workers memory_workers_{4};
  Workers background_{1, Workers::Urgency::background};
  Workers verifier_{1, Workers::Urgency::background};
  std::deque<store::Hash> unverified_;  // layers that have been mounted since their last verification began
  bool is_verifying_ = false;
  Turnstile verifying_;
  Turnstile building_;
  std::map<std::string, std::string> wanted_layers_;  // by sandbox: its latest checkpoint to get one
  Condition stopped_;
  bool stopping_ = false;
  TaskGroup tasks_;
};

}  // namespace cubby::sandbox
