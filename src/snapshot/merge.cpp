#include "snapshot/merge.hpp"

#include <git2.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "snapshot/patch.hpp"
#include "tree/ignore.hpp"

// NOLINTBEGIN(misc-no-recursion): store::kMaxTreeDepth bounds it
namespace cubby::snapshot {
namespace {

using store::Directory;
using store::Entry;

constexpr mode_t kPermissions = 0777;

// Nothing if the changes overlap, or one of the three is not text.
std::optional<std::string> merge_text(const std::string& base, const std::string& ours,
                                      const std::string& theirs) {
  if (ours == theirs || base == theirs) return ours;
  if (base == ours) return theirs;
  start_git_library();
  std::array<git_merge_file_input, 3> inputs{};
  for (std::size_t i = 0; const std::string* text : {&base, &ours, &theirs}) {
    if (text->find('\0') != std::string::npos) return std::nullopt;
    inputs.at(i++) = {.version = GIT_MERGE_FILE_INPUT_VERSION, .ptr = text->data(), .size = text->size()};
  }
  git_merge_file_result result{};
  const Rollback release{[&] { git_merge_file_result_free(&result); }};
  if (git_merge_file(&result, inputs.data(), &inputs[1], &inputs[2], nullptr) != 0 ||
      result.automergeable == 0) {
    return std::nullopt;
  }
  return result.len == 0 ? "" : std::string(result.ptr, result.len);
}

// Special files do not travel.
const Entry* present(const Entry* entry) {
  return entry != nullptr && (entry->is_file() || entry->is_symlink() || entry->is_directory()) ? entry
                                                                                                : nullptr;
}

bool is_directory(const Entry* entry) {
  return entry != nullptr && entry->is_directory();
}

bool has_same_contents(const Entry& a, const Entry& b) {
  return (a.mode & S_IFMT) == (b.mode & S_IFMT) && a.object == b.object && a.text == b.text;
}

bool is_same(const Entry* a, const Entry* b) {
  if (a == nullptr || b == nullptr) return a == b;
  return has_same_contents(*a, *b) &&
         (a->is_directory() || (a->mode & kPermissions) == (b->mode & kPermissions));
}

class Merger {
 public:
  // `ours` is the destination's, and `theirs` comes in.
  struct Sides {
    const Entry* base;
    const Entry* ours;
    const Entry* theirs;
    const Entry* first;
  };

  Merger(store::ObjectWriter& writer, const MergeRequest& request) : writer_(writer), request_(request) {
    host_rules_.add(request.ignored);
    included_.add(request.included);
  }

  std::vector<Conflict> take_conflicts() { return std::move(conflicts_); }

  // Makes `merged` the directory `ours` with the changes, and says whether there were any. Makes `shared` the
  // directory `theirs` without the changes that were skipped.
  bool merge_directory(const std::string& path, const Sides& sides, bool is_ignored, Entry& merged,
                       Entry& shared) {
    const Directory base(writer_, sides.base);
    const Directory ours(writer_, sides.ours);
    const Directory theirs(writer_, sides.theirs);
    const Directory first(writer_, sides.first);
    const Directory& host = request_.into_host ? ours : theirs;
    read_rules(host, path, host_rules_);
    read_rules(request_.into_host ? theirs : ours, path, sandbox_rules_);

    store::Edits edits;
    store::Edits held_back;
    Directory::compare(base, theirs, [&](const Entry* before, const Entry* after) {
      const std::string& name = (after != nullptr ? after : before)->name;
      const Sides inner{.base = present(before),
                        .ours = present(ours.find(name)),
                        .theirs = present(after),
                        .first = first.find(name)};
      if (is_same(inner.base, inner.theirs)) return;
      const std::string inner_path = join_path(path, name);
      const bool ignores =
          ignores_path(inner_path, is_directory(after != nullptr ? after : before), is_ignored);
      const bool is_images = inner.base == nullptr && is_same(inner.first, inner.theirs);
      if (is_images || to_lower(name) == ".git" || (request_.into_host && to_lower(name) == ".cubbyignore") ||
          request_.mounts.contains(join_path(request_.directory, inner_path)) ||
          (ignores && host.find(name) == nullptr)) {
        held_back[name] = before != nullptr ? std::optional(*before) : std::nullopt;
        return;
      }
      Entry inner_shared = after != nullptr ? *after : Entry();
      merge_name(inner_path, inner, ignores, merged, edits, inner_shared);
      if (is_directory(after)) held_back[name] = std::move(inner_shared);
    });
    const bool changed = !edits.empty();
    ours.rewrite(writer_, std::move(edits), merged);
    theirs.rewrite(writer_, std::move(held_back), shared);
    return changed;
  }

 private:
  std::string read(const Entry& entry) const {
    std::string data(entry.size, '\0');
    store::read_contents(writer_, entry, [&](std::uint64_t offset, std::string_view part) {
      data.replace(offset, part.size(), part);
    });
    return data;
  }

  void read_rules(const Directory& directory, const std::string& path, tree::IgnoreRules& rules) const {
    for (const char* name : {".gitignore", ".cubbyignore"}) {
      const Entry* file = directory.find(name);
      if (file != nullptr && file->is_file() && file->size <= 1_MiB) rules.add(read(*file), path);
    }
  }

  bool ignores_path(const std::string& path, bool is_dir, bool parent_is_ignored) const {
    for (std::string at = path; at != "."; at = dir_name(at)) {
      if (included_.verdict(at, is_dir || at != path).value_or(false)) return false;
    }
    return parent_is_ignored || host_rules_.verdict(path, is_dir).value_or(false) ||
           sandbox_rules_.verdict(path, is_dir).value_or(false);
  }

  // As an editor would leave it: new, and with the owner of what it replaces or else of its directory.
  static Entry arrival(const Entry& theirs, const Entry& owner) {
    const std::int64_t now = file_clock();
    Entry entry = theirs;
    entry.mode &= S_IFMT | kPermissions;
    entry.uid = owner.uid;
    entry.gid = owner.gid;
    entry.modified_s = static_cast<std::uint64_t>(now / 1'000'000'000);
    entry.modified_ns = static_cast<std::uint32_t>(now % 1'000'000'000);
    entry.link = 0;
    entry.attributes.clear();
    return entry;
  }

  void conflict(const std::string& path, const Sides& sides) {
    const auto deed = [&](const Entry* entry) {
      if (entry == nullptr) return "deleted";
      return sides.base == nullptr ? "added" : "changed";
    };
    conflicts_.push_back({.path = path,
                          .cause = fmt::format("{} on the host and {} in the sandbox",
                                               deed(request_.into_host ? sides.ours : sides.theirs),
                                               deed(request_.into_host ? sides.theirs : sides.ours))});
  }

  void merge_name(const std::string& path, const Sides& sides, bool is_ignored, const Entry& parent,
                  store::Edits& edits, Entry& shared) {
    const auto& [base, ours, theirs, first] = sides;
    const std::string name = base_name(path);
    const Entry& owner = ours != nullptr ? *ours : parent;
    if (theirs != nullptr && theirs->is_directory()) {
      if (!is_directory(ours) && ours != nullptr && !is_same(base, ours)) return conflict(path, sides);
      Entry merged = is_directory(ours) ? owner : arrival(*theirs, owner);
      const bool changed = merge_directory(path, sides, is_ignored, merged, shared);
      if (changed || (!is_directory(ours) && !is_directory(base))) edits[name] = std::move(merged);
    } else if (is_directory(ours) && is_directory(base)) {
      Entry merged = owner;
      const bool changed = merge_directory(path, sides, is_ignored, merged, shared);
      if (merged.object && theirs != nullptr) return conflict(path, sides);
      if (!merged.object) {
        edits[name] = theirs != nullptr ? std::optional(arrival(*theirs, owner)) : std::nullopt;
      } else if (changed) {
        edits[name] = std::move(merged);
      }
    } else if (is_same(base, ours)) {
      edits[name] = theirs != nullptr ? std::optional(arrival(*theirs, owner)) : std::nullopt;
    } else if (!is_same(ours, theirs)) {
      auto merged = merge_file(sides);
      if (!merged) return conflict(path, sides);
      if (!is_same(&*merged, ours)) edits[name] = std::move(merged);
    }
  }

  std::optional<Entry> merge_file(const Sides& sides) {
    for (const Entry* side : {sides.base, sides.ours, sides.theirs}) {
      if (side == nullptr || !side->is_file()) return std::nullopt;
    }
    const auto& [base, ours, theirs, first] = sides;
    Entry merged = arrival(has_same_contents(*base, *ours) ? *theirs : *ours, *ours);
    const mode_t flipped = (base->mode ^ theirs->mode) & kPermissions;
    merged.mode = (ours->mode & ~flipped) | (theirs->mode & flipped);
    if (has_same_contents(*base, *ours) || has_same_contents(*base, *theirs) ||
        has_same_contents(*ours, *theirs)) {
      return merged;
    }
    if (std::max({base->size, ours->size, theirs->size}) > kMaxMergedFile) return std::nullopt;
    const auto text = merge_text(read(*base), read(*ours), read(*theirs));
    if (!text) return std::nullopt;
    store::store_contents(writer_, *text, merged);
    return merged;
  }

  store::ObjectWriter& writer_;
  const MergeRequest& request_;
  tree::IgnoreRules host_rules_;
  tree::IgnoreRules sandbox_rules_;
  tree::IgnoreRules included_;
  std::vector<Conflict> conflicts_;
};

// The directory `into`, with what `from` has at the relative `path`.
Entry graft(store::ObjectWriter& writer, Entry into, const Entry* from, std::string_view path) {
  const auto [first, rest] = cut(path, '/');
  const std::string name(first);
  const Directory own(writer, &into);
  const Directory other(writer, from);
  const Entry* given = other.find(name);
  std::optional<Entry> child = given != nullptr ? std::optional(*given) : std::nullopt;
  if (!rest.empty() && is_directory(own.find(name))) child = graft(writer, *own.find(name), given, rest);
  if (!rest.empty() && !is_directory(own.find(name))) return into;
  own.rewrite(writer, {{name, child}}, into);
  return into;
}

store::Hash base_of(store::ObjectWriter& writer, const MergeRequest& request) {
  Entry root = store::root_of(writer, request.base);
  for (const auto& [path, tree] : request.other_bases) {
    const Entry other = store::root_of(writer, tree);
    root = path.size() <= 1 ? other : graft(writer, root, &other, std::string_view(path).substr(1));
  }
  return store::put_tree(writer, root);
}

store::Hash tree_with(store::ObjectWriter& writer, const Folder& root, const Entry& child) {
  Entry entry = root.own_entry().value_or(Entry());
  root.own().rewrite(writer, {{child.name, child}}, entry);
  return store::put_tree(writer, entry);
}

void check_kinship(const Folder& base, const Folder& host) {
  const std::vector<File> files = base.list();
  const auto kept = std::ranges::count_if(
      files, [&](const File& file) { return file.entry.name == ".git" || host.find(file.entry.name); });
  if (kept * 2 > std::ssize(files) || files.empty()) return;
  fail(Errc::conflict,
       "nothing was changed, because that folder lacks most of what was copied in; is it the same project?");
}

}  // namespace

Merged merge(const Backdrop& backdrop, store::ObjectWriter& writer, const MergeRequest& request) {
  const Folder base(backdrop, base_of(writer, request));
  const Folder host(backdrop, request.host);
  const Folder sandbox(backdrop, request.sandbox);
  const Folder first(backdrop, request.first);
  const std::string name = base_name(request.directory);
  const std::optional<File> top = sandbox.find(name);
  if (request.mounts.contains(request.directory)) {
    fail(Errc::conflict, "{} is a mount, so the host has its files already", request.directory);
  }
  if (!top || !top->entry.is_directory()) {
    fail(Errc::conflict, "the sandbox has no directory {}; `cubby undo` may bring it back",
         request.directory);
  }
  const Folder& ours = request.into_host ? host : sandbox;
  const Folder& theirs = request.into_host ? sandbox : host;
  const Entry* own = ours.own().find(name);
  Entry merged = own != nullptr ? *own : top->entry;
  if (request.checks_kinship) check_kinship(base.enter(name), host.enter(name));
  const Merger::Sides sides{.base = base.own().find(name),
                            .ours = own,
                            .theirs = theirs.own().find(name),
                            .first = first.own().find(name)};
  Entry shared = sides.theirs != nullptr ? *sides.theirs : top->entry;
  Merger merger(writer, request);
  Merged result{.tree = request.into_host ? request.host : request.sandbox};
  if (merger.merge_directory("", sides, /*is_ignored=*/false, merged, shared))
    result.tree = tree_with(writer, ours, merged);
  result.shared = tree_with(writer, Folder(backdrop, {}), shared);
  result.conflicts = merger.take_conflicts();
  return result;
}

}  // namespace cubby::snapshot
// NOLINTEND(misc-no-recursion)
