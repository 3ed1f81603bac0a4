// Keeping the store small, and checking that it is whole.
#pragma once

#include "sandbox/vault.hpp"

namespace cubby::engine {

struct Collected {
  std::uint64_t thinned = 0;  // checkpoints
  std::uint64_t freed = 0;    // bytes, of packs and layers
  std::uint64_t kept = 0;     // of packs
};

struct Damage {
  std::string sandbox;
  std::string checkpoint;
  std::string path;
  std::string problem;
  bool repaired = false;
};

struct Checked {
  std::uint64_t checkpoints = 0;
  std::uint64_t objects = 0;
  std::vector<Damage> damage;
};

class Upkeep {
 public:
  Upkeep(sandbox::Vault& vault, store::Catalog& catalog, Workers& catalog_thread);
  Task<> shut_down();

  // Collects soon, and not so often that it takes much of the machine's time.
  void request();
  // Thins histories and frees what nothing needs. One that is `thorough` leaves no unused byte, and forgets
  // the copies that no sandbox has.
  Task<Collected> collect(bool thorough);
  // Reads every object of every checkpoint, and every layer.
  Task<Checked> check();

  std::function<Task<>(bool thorough)> before_collecting;

 private:
  Task<> collect_on_request();
  std::uint64_t thin();

  sandbox::Vault& vault_;
  store::Catalog& catalog_;
  Workers& catalog_thread_;
  Workers thread_{1, Workers::Urgency::background};
  Turnstile turns_;
  Clock::time_point due_;
  Clock::duration gap_;
  Condition changed_;
  bool stopping_ = false;
  TaskGroup tasks_;
};

}  // namespace cubby::engine
