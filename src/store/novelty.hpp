// The objects of a tree that another tree may lack. It costs about what differs between them.
#pragma once

#include <functional>
#include <unordered_set>

#include "store/contents.hpp"

namespace cubby::store {

class Novelty {
 public:
  // An object may be visited more than once. A list is any object that is not a file's chunk.
  using Visitor = std::function<void(const Hash& object, bool is_list)>;

  Novelty(const ObjectSource& source, Visitor visit) : source_(source), visit_(std::move(visit)) {}

  // Visits all of `tree` that is neither in `known` nor in a tree that was added before.
  void add(const Hash& known, const Hash& tree);

 private:
  void add_directory(const Entry* known, const Entry& entry);
  void add_extents(const Extent& whole, unsigned depth);

  const ObjectSource& source_;
  Visitor visit_;
  std::unordered_set<Hash> directories_;
};

}  // namespace cubby::store
