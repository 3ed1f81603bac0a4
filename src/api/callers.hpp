// The requests that each key has under way on the TCP listeners.
#pragma once

#include "engine/keys.hpp"
#include "http/exchange.hpp"

namespace cubby::api {

class Callers {
 public:
  explicit Callers(std::size_t max_requests) : max_requests_(max_requests) {}

  // The request counts while the result lives. Throws if the key has too many. Visitors of its sandboxes'
  // ports are counted apart.
  [[nodiscard]] std::shared_ptr<void> admit(const store::KeyRecord& key, http::Exchange& exchange,
                                            bool is_visitor = false);
  void cut_requests_of(const std::string& owner);

 private:
  std::size_t max_requests_;
  std::multimap<std::pair<std::string, bool>, http::Exchange*> requests_;  // by engine::owner_of
};

}  // namespace cubby::api
