// Frees the packs that no head names, while writers and other collectors go on.
//
// One run condemns a pack. A run that begins a grace period later deletes it, if it still
// finds no head that names it. Writers read the ledger four times in a grace period, so by then none can be
// about to name it.
//
// The ledger lists the large packs that are condemned. Small ones come with every upload, and are too many
// for that. So it has a horizon, which bars all that are older, and those to be deleted are on rolls of their
// own.
#pragma once

#include "bucket/bucket.hpp"

namespace cubby::bucket {

struct Collected {
  std::uint64_t heads = 0;
  std::uint64_t kept = 0;  // these three count packs
  std::uint64_t condemned = 0;
  std::uint64_t deleted = 0;
  Millis grace{};
};

// Blocks. If a head cannot be read, it throws and frees nothing.
Collected collect(Bucket& bucket);

}  // namespace cubby::bucket
