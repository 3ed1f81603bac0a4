// Which nodes a fleet has, as Kubernetes last said. A node is alive while its Lease is renewed, by our own
// clock. This only decides when to take over: what makes that safe is the epoch.
#pragma once

#include "async/condition.hpp"
#include "async/workers.hpp"
#include "fleet/kubernetes.hpp"

namespace cubby::fleet {

struct Member {
  std::string node;
  std::optional<Endpoint> link;
  bool is_ready = false;
  bool is_alive = true;
  Load load;
};

class Members {
 public:
  struct Hooks {
    std::function<Load()> load;
    std::function<void(const std::string& node)> on_death;
    // This node's own Lease had run out.
    std::function<void()> on_lapse;
  };

  explicit Members(const FleetSettings& settings) : settings_(settings), kubernetes_(settings) {}

  // The id of each node of this fleet starts so.
  std::string stem() const { return fmt::format("{}.{}.", kubernetes_.space(), settings_.service); }
  // Throws if Kubernetes will not have it.
  Task<> start(std::string node, Hooks hooks);
  Task<> shut_down(bool resigns);

  // Renews the Lease and reads the others', unless that was begun after `since`.
  Task<> refresh(Clock::time_point since = Clock::now());
  // All but this node, alive or not.
  std::map<std::string, Member>& others() { return others_; }
  const Member* find(const std::string& node) const {
    return others_.contains(node) ? &others_.at(node) : nullptr;
  }
  // Whether others may have taken this node for dead since then.
  bool may_have_lapsed(Clock::time_point since) const;

 private:
  Task<> keep_renewing();
  void take(std::map<std::string, Pod> pods, Clock::time_point now);

  FleetSettings settings_;
  Kubernetes kubernetes_;
  Workers thread_{1};
  std::string node_;
  Hooks hooks_;
  std::map<std::string, Member> others_;
  std::map<std::string, std::pair<std::string, Clock::time_point>>
      renewals_;  // by node: the last, and when we saw it
  Clock::time_point refreshed_;
  Clock::time_point lapsed_ = Clock::now();
  Turnstile turns_;
  bool stopping_ = false;
  Condition stopped_;
  TaskGroup tasks_;
};

}  // namespace cubby::fleet
