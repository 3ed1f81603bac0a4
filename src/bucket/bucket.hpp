// A bucket that nodes share: heads, which change, and the packs that they name. Any thread may call it, and
// every call blocks.
#pragma once

#include "bucket/packs.hpp"

namespace cubby::bucket {

// A head as the bucket has it. With no tag there is none.
struct Version {
  std::string tag;
  Head head;

  static auto fields(auto& m) { return std::tie(m.tag, m.head); }
  bool is_there() const { return !tag.empty() && !head.is_removed; }
};

// Makes sure that the store can fence, and gives the ledger, which is made if there is none.
Ledger join(S3& s3, std::optional<Millis> grace);

class Bucket {
 public:
  struct Written {
    bool is_ours = false;
    Version now;
  };

  // `directory` is for a cache, and `id` is the ledger's.
  Bucket(Place place, Variables variables, const std::string& directory, const std::string& id);

  S3& s3() { return s3_; }
  Packs& packs() { return packs_; }

  Version read(const std::string& key, Effort effort = Effort::full);
  // The same, but one that is damaged counts as removed, at epoch 0.
  Version read_or_discount(const std::string& key);
  // Only over the version that has that tag.
  Written write(const std::string& key, Head head, const std::string& tag, Effort effort = Effort::full);
  // By key. Those that have not changed since the last call are not read again. One that is damaged is
  // thrown, unless there is `on_damage`.
  std::map<std::string, Version> list(const std::string& prefix,
                                      const std::function<void(const Error&)>& on_damage = {});
  // Returns false if it has changed. Whoever holds it is told.
  bool remove(const std::string& key, const Version& version, const std::string& own_node);

  void set_id(const std::string& id, const std::string& key, Effort effort = Effort::full);
  // Empty if none has it.
  std::string key_with_id(const std::string& id, Effort effort = Effort::full);

  // Every node listens for the bell, and then reads its notices and what all share.
  void ring();
  std::string bell();
  // Tells a node that the head is no longer its own.
  void notify(const std::string& node, const std::string& key);
  // Each notice's own key, and the head's.
  std::map<std::string, std::string> notices(const std::string& node);

 private:
  S3 s3_;
  Packs packs_;
  std::mutex mutex_;
  std::map<std::string, Version> listed_;
};

}  // namespace cubby::bucket
