// Layers on disk, so that a tree can be mounted. Any thread may call it.
//
// A tree has one layer at most, which lies on the layer of an earlier tree, or on none. A layer is never
// synced, and can always be made again from the store.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <set>

#include "image/root_builder.hpp"
#include "store/object_store.hpp"

namespace cubby::snapshot {

class LayerCache {
 public:
  static constexpr std::size_t kMaxDepth = 16;

  // While a copy of it lives, the layers of a tree stay, and so do those that are made for it later.
  using Lease = std::shared_ptr<const store::Hash>;

  struct Damage {
    std::string path;                 // of the first file that differs
    std::set<store::Hash> withdrawn;  // the layer's tree, and those that lay on it
    std::uint64_t number = 0;
    bool was_mounted = false;  // before it was verified
  };
  // The layers of a tree, by when they are to be verified. Reading a large one takes far longer than mounting
  // it, so that waits until afterwards, unless an earlier daemon left it.
  struct Doubts {
    std::vector<store::Hash> before_mounting;
    std::vector<store::Hash> afterwards;
  };

  LayerCache(std::string directory, store::ObjectStore& store, image::IdRange ids, std::uint64_t capacity);

  // Call once, before anything else. What the last daemon left is kept only if it closed the cache, or if
  // some of it is `in_use`, which shows that the host has not crashed.
  void open(bool in_use);
  // Ends the builds that are under way, with an error, and refuses more.
  void interrupt() { interrupted_ = true; }
  // Syncs the layers, so that the next daemon can trust them.
  void close();

  // These four do not block.
  Lease lease(const store::Hash& tree);
  bool has(const store::Hash& tree) const;
  // The directories of a tree that it has, from the top down.
  std::vector<std::string> stack(const store::Hash& tree);
  Doubts doubts(const store::Hash& tree) const;

  // Makes the layer of `tree`, on that of its ancestor `near` if that is still here. Small layers beneath are
  // merged into it when the stack is full, or if there is `time_to_merge`.
  void build(const store::Hash& tree, const store::Hash& near, bool time_to_merge);

  // For files that are written first and become a tree afterwards.
  std::string new_draft();
  void adopt(const std::string& draft, const store::Hash& tree, std::uint64_t size);

  // Deletes drafts that were given up, and the layers that were used longest ago until the rest fit. With
  // `wanted`, it also deletes those of all other trees, and if `thorough`, even when that takes the layers on
  // top of them. Returns the bytes freed.
  std::uint64_t evict(const std::set<store::Hash>* wanted = nullptr, bool thorough = false);
  void give_up(const std::string& draft);
  std::vector<store::Hash> trees() const;
  // Compares a layer with the store, and withdraws it if they differ. If `in_haste`, files that were read a
  // moment ago and have not been written since are not read again: that would only read the page cache.
  std::optional<Damage> verify(const store::Hash& tree, bool in_haste);
  // The number of the last that was found. It does not block.
  std::uint64_t damages() const { return damages_; }

 private:
  struct Layer {
    store::Hash from;
    std::uint64_t size = 0;
    std::uint64_t last_use = 0;
    std::size_t children = 0;
    std::int64_t read_at = 0;   // by the file clock, when all of it was last verified
    bool is_inherited = false;  // and not yet verified
  };

  static std::string name_of(const store::Hash& tree, const Layer& layer);
  std::size_t depth_of(store::Hash tree) const;
  void add(const std::string& draft, const store::Hash& tree, const Layer& layer);
  void withdraw(store::Hash tree, std::string_view prefix);
  void keep_going() const;
  std::string seal() const;

  std::string path_;
  Fd directory_;
  store::ObjectStore& store_;
  image::IdRange ids_;
  std::uint64_t capacity_;
  std::atomic<bool> interrupted_ = false;
  std::atomic<std::uint64_t> damages_ = 0;

  mutable std::mutex mutex_;
  std::map<store::Hash, Layer> layers_;
  std::multiset<store::Hash> leased_;
  std::set<store::Hash> building_;
  std::condition_variable built_;
  std::vector<std::string> rubbish_;
  std::uint64_t uses_ = 0;
};

}  // namespace cubby::snapshot
