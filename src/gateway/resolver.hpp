// Real lookups, for one sandbox. It runs only a few at once, so that slow names hold up no other sandbox.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "async/condition.hpp"
#include "gateway/reach.hpp"

namespace cubby::gateway {

class Resolver {
 public:
  struct Answer {
    std::vector<std::pair<Address, Reach>> addresses;
    std::string problem;  // if there are none
  };

  // Blocks.
  static Answer look_up(const std::string& host);
  // `host` may be an address. It throws once `is_cancelled` is set and wake() is called.
  Task<Answer> resolve(std::string host, const bool& is_cancelled);
  void wake() const;

 private:
  struct State;
  void start(const std::string& host) const;

  std::shared_ptr<State> state_;  // a lookup may outlast the sandbox
};

}  // namespace cubby::gateway
