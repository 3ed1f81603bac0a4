// Keeps one group of the things that every node has in step with the bucket. Nobody holds these: the last
// change wins. Credentials are a group of their own, so that a revocation never waits behind an image.
//
// Credentials are encrypted whole, in a place that their key names, so nodes with other keys never meet them.
#pragma once

#include "fleet/common_items.hpp"
#include "fleet/remote.hpp"

namespace cubby::fleet {

class Commons {
 public:
  enum class Group : std::uint8_t { credentials, assets };
  // Has the other nodes read the bucket.
  using Tell = std::function<Task<>()>;

  // With no `tell` it is in no fleet. Then pools stay here, and so does whatever has another's name when it
  // joins.
  Commons(engine::Engine& engine, Remote& remote, Group group, Tell tell);
  Task<> start();
  // Call it once the remote has been shut down.
  Task<> shut_down();

  void on_change();
  void on_bell();
  // Returns when this node has what the bucket has now.
  Task<> refresh();
  // Waits until the bucket and the other nodes have this node's changes. False if the bucket fails first, or
  // at the deadline.
  Task<bool> settle(Clock::time_point deadline);
  const std::string& problem() const { return problem_; }
  std::set<bucket::PackId> packs() const;
  std::set<store::Hash> trees() const;

 private:
  // As of the last time that this node and the bucket agreed. A stored format.
  struct Known {
    bucket::Version version;
    store::Hash digest;  // of this node's record; none if it had none
    static auto fields(auto& m) { return std::tie(m.version, m.digest); }
  };

  Task<Inventory> inventory();
  Item open(const std::string& id, const bucket::Head& head) const;
  Task<> remember(std::string id, Known known);
  Task<> take_in();
  Task<> take_in(Item item, bucket::Version version, store::Hash own);
  Task<bool> send_out();
  Task<> send(std::string id, Item item);
  Task<> keep_in_step();

  engine::Engine& engine_;
  Remote& remote_;
  Group group_;
  Tell tell_;
  std::string prefix_;
  std::map<std::string, Known> known_;  // by id
  std::string problem_;
  bool has_changed_ = true;
  bool has_rung_ = true;
  bool owes_bell_ = false;
  bool is_busy_ = false;
  bool stopping_ = false;
  Turnstile turns_;
  Condition changed_;
  TaskGroup tasks_;
};

}  // namespace cubby::fleet
