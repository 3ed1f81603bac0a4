// Brings the store the objects of some trees that it lacks, from the packs that a head names. Every call
// blocks.
#pragma once

#include "bucket/packs.hpp"
#include "store/reach.hpp"

namespace cubby::bucket {

class Download final : public store::ObjectSource {
 public:
  Download(Packs& packs, store::ObjectStore& objects, std::vector<PackId> named);

  // From the store, or else from the bucket.
  std::string get(const store::Hash& hash) const override;
  // Finds out what is missing of it.
  void want(const store::Hash& tree);
  // Fetches all that is wanted so far.
  void fetch();
  // The same, and keeps each of those trees in the store.
  std::vector<store::Pin> finish();

 private:
  void open_packs(bool even_known) const;
  const store::Location& place_of(const store::Hash& hash) const;
  std::string read(PackId pack, std::uint64_t offset, std::uint64_t size) const;
  void keep(store::ObjectWriter& writer, const store::Hash& hash, PackId pack, std::string_view record) const;

  Packs& packs_;
  store::ObjectStore& objects_;
  // While it is open, no collection takes what has been found or fetched.
  mutable store::ObjectWriter writer_;
  mutable std::vector<PackId> unopened_;
  mutable std::map<PackId, Packs::Tail> tails_;
  mutable std::unordered_map<store::Hash, store::Location> places_;
  std::vector<store::Hash> trees_;
  std::vector<store::Hash> missing_;
  store::Reach reach_;
};

}  // namespace cubby::bucket
