// Holds a key to its quota, over sandboxes that are on other nodes, in the bucket, or being made anywhere.
//
// A creation makes its claim known before it counts, so of two that race, at least one sees the other. One
// that would fit but for claims steps back, and tries again until those have become sandboxes or gone.
#pragma once

#include "engine/engine.hpp"

namespace cubby::fleet {

class Quotas {
 public:
  // Gives `claims_of` that owner, of each other node that answers.
  using Ask = std::function<Task<std::map<std::string, std::string>>(std::string owner)>;

  Quotas(engine::Engine& engine, Ask ask) : engine_(engine), ask_(std::move(ask)) {}

  // As in engine::Roaming.
  Task<engine::Roaming::Use> admit(std::string owner, std::string id, isolation::Limits limits);
  std::string claims_of(const std::string& owner) const;

 private:
  // Between nodes, so fields are only added at the end.
  struct Claim {
    std::string id;
    std::uint64_t memory = 0;  // zero for no limit
    static auto fields(auto& m) { return std::tie(m.id, m.memory); }
  };
  struct Claims {
    std::vector<Claim> all;
    static auto fields(auto& m) { return std::tie(m.all); }
  };

  // Null if other claims are in its way.
  Task<engine::Roaming::Use> try_to_admit(std::string owner, std::string id, isolation::Limits limits);

  engine::Engine& engine_;
  Ask ask_;
  // Both by owner.
  std::multimap<std::string, Claim> claims_;
  std::map<std::string, Turnstile> second_tries_;
};

}  // namespace cubby::fleet
