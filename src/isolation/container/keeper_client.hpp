// The daemon's side of the keeper.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/process.hpp"
#include "isolation/container/keeper_protocol.hpp"

namespace cubby::isolation {

// A running sandbox, as far as keepers know it.
struct Holding {
  Hold facts;
  Fd channel;
  Process guest;
};

// What the keeper of an earlier daemon holds. Empty if there is none.
struct Inheritance {
  Fd old_keeper;
  Fd user_namespace;
  std::vector<std::shared_ptr<Holding>> holdings;
};
Inheritance inherit_from_keeper(int home);

// Any thread may call it. Every call blocks, briefly.
class KeeperClient {
 public:
  // Starts a keeper, gives it the inheritance, and retires the old one.
  KeeperClient(int home, const Inheritance& inheritance);

  // A process in new namespaces, and in `cgroup` unless that is -1, which waits for a plan on `control`.
  std::pair<pid_t, Process> clone(int control, int cgroup);
  void hold(const std::shared_ptr<Holding>& holding);

  // A descriptor that becomes readable when the present keeper ends.
  Fd death_notice();
  void replace_if_dead();
  void retire();

 private:
  void start();
  void send(const Holding& holding) const;

  int home_;
  std::mutex mutex_;
  Process process_;
  Fd socket_;
  std::vector<std::weak_ptr<Holding>> holdings_;
};

}  // namespace cubby::isolation
