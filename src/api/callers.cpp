#include "api/callers.hpp"

namespace cubby::api {

std::shared_ptr<void> Callers::admit(const store::KeyRecord& key, http::Exchange& exchange, bool is_visitor) {
  const std::pair group(engine::owner_of(key.name), is_visitor);
  const std::size_t limit = is_visitor ? max_requests_ / 2 : max_requests_;
  if (requests_.count(group) >= limit)
    fail(Errc::unavailable, "the key has {} requests under way, which is the limit", limit);
  return {this,
          [place = requests_.emplace(group, &exchange)](Callers* self) { self->requests_.erase(place); }};
}

void Callers::cut_requests_of(const std::string& owner) {
  for (auto at = requests_.lower_bound({owner, false}); at != requests_.end() && at->first.first == owner;
       ++at)
    at->second->cut();
}

}  // namespace cubby::api
