// The catalog's notes on what a bucket has of this home, and word of each change that it should get. As with
// the rest of the catalog, every call blocks and one thread makes them all.
#pragma once

#include <map>

#include "store/database.hpp"

namespace cubby::store {

class Holdings {
 public:
  // `subject` is the id of a sandbox, an environment or a volume, or OWNER/NAME for a space. It is empty for
  // a key, a secret, an image, a template or a pool.
  using Listener = std::function<void(const std::string& subject)>;

  explicit Holdings(Database& database) : database_(database) {}

  std::map<std::string, std::string> all();
  void put(const std::string& key, const std::string& record);
  void remove(const std::string& key);
  void clear();

  // It is called before the change is committed. Until this, changes cost nothing more.
  void listen(Listener listener);

 private:
  Database& database_;
  Listener listener_;
};

}  // namespace cubby::store
