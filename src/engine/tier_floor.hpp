#pragma once

#include "isolation/tier.hpp"

namespace cubby::engine {

// `kind` if that is as strong as `least`, and otherwise the tier to move to. An emulator is worth only its
// container, unless it is the very tier that the configuration names.
inline isolation::Kind at_least(isolation::Tiers& tiers, isolation::Kind kind, isolation::Kind least) {
  const bool is_lowered = kind != least && tiers[kind].capabilities().is_emulated;
  const isolation::Kind worth = is_lowered ? isolation::Kind::container : kind;
  return worth >= least ? kind : raised(worth, least);
}

}  // namespace cubby::engine
