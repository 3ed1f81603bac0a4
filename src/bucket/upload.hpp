// Sends a bucket the objects of some trees that it lacks, and then the head that names them.
#pragma once

#include "bucket/bucket.hpp"
#include "store/object_store.hpp"

namespace cubby::bucket {

// A head that has more small packs is due for an upload that is `whole`, which joins them.
constexpr std::size_t kMaxSmallPacks = 256;

struct Shipment {
  std::string key;
  Head head;        // but for its packs
  std::string tag;  // of the version that it is to replace

  // Each tree, after one that differs little from it and is in `held` or earlier in this list. The caller has
  // all of them pinned.
  std::vector<std::pair<store::Hash, store::Hash>> trees;
  std::vector<PackId> held;  // by that version
  // Nothing is taken to be in `held` unseen. Then the result leaves out those that are of little use.
  bool is_whole = false;
  bool resends = false;       // all of it, for a bucket that is damaged
  bool looks_around = false;  // for what other nodes have sent, if there is much to send
};

struct Shipped {
  Bucket::Written written;
  std::uint64_t sent = 0;
  std::uint64_t reused = 0;
};

// Blocks.
Shipped upload(Bucket& bucket, const store::ObjectStore& objects, Shipment shipment);

}  // namespace cubby::bucket
