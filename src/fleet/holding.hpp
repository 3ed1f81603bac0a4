// This node's hold on one head.
#pragma once

#include "fleet/pace.hpp"
#include "fleet/parcel.hpp"
#include "fleet/summary.hpp"

namespace cubby::fleet {

// What the catalog has of it. A stored format.
struct Held {
  Name name;
  bucket::Version version;      // the last that this node wrote
  bool is_away = false;         // only the bucket has it now
  std::uint64_t behind_ms = 0;  // as of a failure
  // Since the last upload that was whole: what that named, and what has been sent.
  std::uint64_t named = 0;
  std::uint64_t sent = 0;
  static auto fields(auto& m) { return std::tie(m.name, m.version, m.is_away, m.behind_ms, m.named, m.sent); }
};

struct Holding : Held {
  // The oldest change that no upload has begun to take, and that of the upload under way.
  std::optional<WallTime> changed;
  std::optional<WallTime> sending;
  std::string problem;
  Pace pace;
  Clock::time_point due;  // of the next upload, at the soonest
  Millis pause{};         // after the last failure
  bool is_queued = false;
  bool may_be_lost = false;  // so the next upload asks, even if it has nothing to send
  bool may_be_torn = false;  // its files may have been written as the last daemon died
  Clock::time_point confirmed;

  Packer packer;
  store::Pin parcel;                 // of that version
  std::vector<store::Hash> covered;  // sorted: trees that its packs are known to have
  std::string states;                // of its sandboxes, or whether it is in use, as last seen
  bool is_active = false;            // as that version says
  std::uint64_t sweep = 0;           // in which it was last seen
  // Whoever has pulled it is about to use it, so another pull is refused as if it were running.
  Clock::time_point claimed_until;

  std::size_t uses = 0;
  WallTime last_use = wall_now();
  bool is_leaving = false;
  Condition settled;  // a use has ended, or it has left or stayed
  Turnstile turns;    // of uploads, arrivals and departures
};

using HoldingPtr = std::shared_ptr<Holding>;

}  // namespace cubby::fleet
