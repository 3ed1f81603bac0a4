#include "store/novelty.hpp"

#include "store/directory.hpp"

// NOLINTBEGIN(misc-no-recursion): kMaxTreeDepth bounds it
namespace cubby::store {

void Novelty::add(const Hash& known, const Hash& tree) {
  if (!tree || tree == known) return;
  visit_(tree, /*is_list=*/true);
  const Entry before = root_of(source_, known);
  add_directory(&before, root_of(source_, tree));
}

void Novelty::add_directory(const Entry* known, const Entry& entry) {
  if (!entry.object || !directories_.insert(entry.object).second) return;
  const Directory before(source_, known);
  const Directory after(source_, &entry);
  std::unordered_set<Hash> old_pages;
  for (const Directory::Page& page : before.pages()) old_pages.insert(page.object);
  if (entry.depth > 0) visit_(entry.object, /*is_list=*/true);
  for (const Directory::Page& page : after.pages()) {
    if (!old_pages.contains(page.object)) visit_(page.object, /*is_list=*/true);
  }
  Directory::compare(before, after, [&](const Entry* old, const Entry* fresh) {
    if (fresh == nullptr || !fresh->object) return;
    if (old != nullptr && std::tuple(old->object, old->depth, old->is_directory()) ==
                              std::tuple(fresh->object, fresh->depth, fresh->is_directory())) {
      return;
    }
    if (fresh->is_directory()) return add_directory(old, *fresh);
    add_extents({.object = fresh->object, .size = fresh->size}, fresh->depth);
  });
}

void Novelty::add_extents(const Extent& whole, unsigned depth) {
  if (!whole.object) return;
  visit_(whole.object, /*is_list=*/depth > 0);
  if (depth == 0) return;
  for (const Extent& part : read_extents(source_, whole, depth)) add_extents(part, depth - 1);
}

}  // namespace cubby::store
// NOLINTEND(misc-no-recursion)
