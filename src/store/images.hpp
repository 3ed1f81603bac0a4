// The catalog's record of images, and of the steps that made them. As with the rest of it, every call blocks
// and one thread makes them all. The objects that a record names must be on the disk before it is.
#pragma once

#include "store/database.hpp"
#include "store/records.hpp"

namespace cubby::store {

class Images {
 public:
  explicit Images(Database& database) : database_(database) {}

  std::vector<ImageRecord> all();
  // These two are durable. The first replaces an image of that name.
  void put(const ImageRecord& image);
  void remove(const std::string& owner, const std::string& name);

  std::optional<StepRecord> find_step(const std::string& owner, const std::string& key);
  std::vector<Hash> step_trees();
  void put_step(const StepRecord& step);
  // Keeps the steps that an image names, and those that have been used since the time for their kind.
  // Dependencies also go when their basis does; `host` is the basis that the host image is now.
  void expire_steps(WallTime steps_since, WallTime dependencies_since, const std::string& host);
  void remove_steps(const std::optional<std::string>& owner);

 private:
  Database& database_;
};

}  // namespace cubby::store
