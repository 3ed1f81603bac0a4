// Directories that outlive sandboxes, and that several may have mounted at once. No checkpoint has them.
//
// The catalog decides which exist, as it does for sandboxes.
#pragma once

#include <map>

#include "async/condition.hpp"
#include "async/workers.hpp"
#include "base/fd.hpp"
#include "store/catalog.hpp"

namespace cubby::engine {

class Volumes {
 public:
  Volumes(std::string directory, id_t root, store::Catalog& catalog, Workers& catalog_thread,
          Workers& cleaners);
  // Call before anything else.
  void load();

  // By name or id.
  const store::VolumeRecord& get(const std::string& owner, const std::string& name) const;
  // Of any owner. Null if there is none.
  const store::VolumeRecord* with_id(const std::string& id) const;
  std::vector<store::VolumeRecord> list(const std::string& owner) const;
  const std::map<std::string, store::VolumeRecord>& all() const { return by_id_; }
  Fd open(const store::VolumeRecord& volume) const;

  // Throws unless a new volume can have that name.
  void check_free(const std::string& owner, const std::string& name) const;
  Task<store::VolumeRecord> create(std::string owner, std::string name);
  // One that another home had. `fill` blocks, and `also` is one change with its entry in the catalog.
  Task<> adopt(store::VolumeRecord volume, std::function<void(int directory)> fill,
               std::function<void()> also);
  // It can no longer be found once this has begun.
  Task<> remove(store::VolumeRecord volume);

 private:
  std::string directory_;
  id_t root_;  // a sandbox's, as we see it
  store::Catalog& catalog_;
  Workers& catalog_thread_;
  Workers& cleaners_;
  std::map<std::string, store::VolumeRecord> by_id_;
  Turnstile naming_;
};

}  // namespace cubby::engine
