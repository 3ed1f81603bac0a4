// When a sandbox was last wanted.
#pragma once

#include <memory>

#include "async/task.hpp"

namespace cubby::sandbox {

class Activity {
 public:
  // It is wanted for as long as this lives, which may be longer than the sandbox does.
  using Hold = std::shared_ptr<void>;

  void note() { *last_ = Clock::now(); }
  Hold hold() const {
    return {last_.get(), [last = last_](void* /*unused*/) { *last = Clock::now(); }};
  }
  Clock::time_point last() const { return last_.use_count() > 1 ? Clock::now() : *last_; }

 private:
  std::shared_ptr<Clock::time_point> last_ = std::make_shared<Clock::time_point>(Clock::now());
};

}  // namespace cubby::sandbox
