// Saved memory. In the store it is a tree of one directory, and a runtime restores from a copy of that.
//
// The copies are a cache. They are never synced, so those from before the host last started are dropped. Any
// thread may call it, and every call blocks.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "store/object_store.hpp"

namespace cubby::snapshot {

class MemoryCache {
 public:
  // An empty directory, which goes with its owner unless it is stored.
  class Draft {
   public:
    explicit Draft(std::string path);
    Draft(Draft&&) noexcept = default;
    ~Draft();
    int directory() const { return directory_.get(); }

   private:
    friend MemoryCache;
    std::string path_;
    Fd directory_;
  };
  struct Stored {
    store::Pin tree;
    std::uint64_t gained = 0;  // by the store
  };
  // The path of a copy, which stays while this lives.
  using Lease = std::shared_ptr<const std::string>;

  MemoryCache(const std::string& directory, store::ObjectStore& objects, std::uint64_t capacity);

  Draft draft() const;
  // Returns when it is durable.
  Stored store(Draft draft);
  Lease open(const store::Hash& tree);
  // One file, from the store.
  std::string read(const store::Hash& tree, const std::string& name) const;

  // These leave a copy that is leased, and return the bytes that they free.
  std::uint64_t drop(const store::Hash& tree);
  std::uint64_t keep_only(const std::set<store::Hash>& wanted);

 private:
  struct Copy {
    Lease path;
    std::uint64_t size = 0;
    std::uint64_t used = 0;  // the higher, the later
  };

  Lease adopt(Draft& draft, const store::Hash& tree);
  std::uint64_t drop_if(const std::function<bool(const store::Hash&, const Copy&)>& is_unwanted);
  void make_room();

  std::string directory_;
  store::ObjectStore& objects_;
  std::uint64_t capacity_;
  std::mutex mutex_;
  std::map<store::Hash, Copy> copies_;
  std::uint64_t size_ = 0;
  std::uint64_t uses_ = 0;
};

}  // namespace cubby::snapshot
