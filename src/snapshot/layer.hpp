// A layer: a directory that, in an overlay above one tree's layers, shows another tree.
#pragma once

#include "base/units.hpp"
#include "image/root_builder.hpp"
#include "store/object_store.hpp"

namespace cubby::snapshot {

// What each name adds to the size of a layer, beside its contents.
constexpr std::uint64_t kSizeOfAName = 4_KiB;

// Fills the empty directory `dir`, and returns about how much disk that took. `keep_going` may throw. It and
// `objects` may be used by several threads at once.
std::uint64_t write_layer(const store::ObjectSource& objects, const store::Hash& from, const store::Hash& to,
                          int dir, image::IdRange ids, const std::function<void()>& keep_going);

// The path of the first file in such a directory that is not as it was written. It reads only the
// files whose change time is `changed_since` or later.
std::optional<std::string> find_damage(const store::ObjectSource& objects, const store::Hash& from,
                                       const store::Hash& to, int dir, std::int64_t changed_since,
                                       const std::function<void()>& keep_going);

}  // namespace cubby::snapshot
