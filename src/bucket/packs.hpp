// What this node knows of a bucket's packs, and which of them a head may begin to name. Any thread may call
// it, and every call blocks.
//
// A pack that no head has named for a grace period may be deleted. So a head may name a pack that its last
// version did not only if a recent ledger neither condemns it nor has it behind its horizon, and it has been
// seen since that ledger's generation began.
#pragma once

#include <set>

#include "bucket/format.hpp"
#include "bucket/s3.hpp"

namespace cubby::bucket {

class Packs {
 public:
  // The end of a pack, which has its index.
  struct Tail {
    PackIndex index;
    std::uint64_t start = 0;
    std::string bytes;
  };

  // `index` is the path of a cache, and `id` is that of the ledger.
  Packs(S3& s3, const std::string& index, std::string id)
      : s3_(s3), id_(std::move(id)), index_(index), sizes_(index_.packs()) {}

  S3& s3() const { return s3_; }
  // A recent one. Throws if the bucket has been emptied.
  std::shared_ptr<const Ledger> ledger();
  bool may_name(PackId pack);
  // Whether they may all be named, by a head that is written at once.
  bool confirm(const std::vector<PackId>& packs);

  // Zero if it is not known.
  std::uint64_t size_of(PackId pack);
  std::optional<store::Location> find(const store::Hash& object);
  // Throws Errc::damaged if it is missing or damaged.
  Tail learn(PackId pack);
  // Some of the large packs that other nodes have written.
  void look_around();
  // `generation` is from before it was written.
  void add(PackId pack, std::uint64_t size, const PackIndex& index, std::uint64_t generation);
  // Those that an upload may be about to name are kept too.
  void forget_all_but(const std::set<PackId>& kept);

 private:
  bool is_fit(PackId pack, const Ledger& ledger);

  S3& s3_;
  std::string id_;
  std::mutex mutex_;
  store::ObjectIndex index_;
  std::map<store::PackId, std::uint64_t> sizes_;
  std::shared_ptr<const Ledger> ledger_;
  WallTime read_at_;
  std::set<PackId> barred_;
  std::set<PackId> seen_;              // in this generation
  std::map<PackId, WallTime> wanted_;  // when an upload last had a use for each
};

}  // namespace cubby::bucket
