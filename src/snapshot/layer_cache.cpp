#include "snapshot/layer_cache.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "base/walk.hpp"
#include "snapshot/layer.hpp"

namespace cubby::snapshot {

using store::Hash;

constexpr const char* kSeal = "closed";
// One that was found damaged may still be mounted.
constexpr std::string_view kDamaged = "damaged-";
constexpr std::string_view kRubbish = "rubbish-";
// At most 512 files, or about 4 ms.
constexpr std::uint64_t kQuickToVerify = 2_MiB;
constexpr std::int64_t kSecond = 1'000'000'000;
constexpr std::int64_t kMoment = 10 * kSecond;

LayerCache::LayerCache(std::string directory, store::ObjectStore& store, image::IdRange ids,
                       std::uint64_t capacity)
    : path_(std::move(directory)), store_(store), ids_(ids), capacity_(capacity) {
  make_dirs(AT_FDCWD, path_, 0700);
  directory_ = open_dir(AT_FDCWD, path_);
}

std::string LayerCache::name_of(const Hash& tree, const Layer& layer) {
  return fmt::format("{}.{}.{}", tree.hex(), layer.from.hex(), layer.size);
}

std::string LayerCache::seal() const {
  return fmt::format("{} {}\n", ids_.first, ids_.count);
}

void LayerCache::open(bool in_use) {
  const int dir = directory_.get();
  const bool is_trusted = read_file_if_exists(dir, kSeal) == seal() || in_use;
  if (::unlinkat(dir, kSeal, 0) == 0) check(::fsync(dir), "sync {}", path_);
  const std::scoped_lock lock(mutex_);
  for (const std::string& name : list_dir(dir)) {
    const auto fields = split(name, '.');
    if (fields.size() == 3 && name.find_first_not_of("0123456789abcdef.") == std::string::npos) {
      layers_[Hash::from_hex(fields[0])] = {.from = Hash::from_hex(fields[1]),
                                            .size = parse_number<std::uint64_t>(fields[2]).value_or(0),
                                            .is_inherited = true};
    } else if (!in_use || !name.starts_with(kDamaged)) {
      rubbish_.push_back(name);
    }
  }
  std::vector<Hash> baseless;
  for (const auto& [tree, layer] : layers_) {
    if (const auto below = layers_.find(layer.from); below != layers_.end()) ++below->second.children;
    if (!is_trusted || (layer.from && !layers_.contains(layer.from))) baseless.push_back(tree);
  }
  for (const Hash& tree : baseless) withdraw(tree, kRubbish);
}

void LayerCache::close() {
  if (trees().empty()) return;
  check(::syncfs(directory_.get()), "sync {}", path_);
  write_file(directory_.get(), kSeal, seal());
}

LayerCache::Lease LayerCache::lease(const Hash& tree) {
  if (!tree) return nullptr;
  const std::scoped_lock lock(mutex_);
  const auto place = leased_.insert(tree);
  return {&*place, [this, place](const Hash* /*unused*/) {
            const std::scoped_lock again(mutex_);
            leased_.erase(place);
          }};
}

bool LayerCache::has(const Hash& tree) const {
  const std::scoped_lock lock(mutex_);
  return !tree || layers_.contains(tree);
}

std::vector<std::string> LayerCache::stack(const Hash& tree) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> directories;
  for (Hash at = tree; at;) {
    const auto found = layers_.find(at);
    if (found == layers_.end()) fail(Errc::unavailable, "a layer has just been found damaged; try again");
    found->second.last_use = ++uses_;
    directories.push_back(join_path(path_, name_of(at, found->second)));
    at = found->second.from;
  }
  return directories;
}

LayerCache::Doubts LayerCache::doubts(const Hash& tree) const {
  const std::scoped_lock lock(mutex_);
  Doubts doubts;
  std::uint64_t budget = kQuickToVerify;
  for (auto at = layers_.find(tree); at != layers_.end(); at = layers_.find(at->second.from)) {
    const bool is_quick = at->second.size <= budget;
    if (is_quick) budget -= at->second.size;
    (is_quick || at->second.is_inherited ? doubts.before_mounting : doubts.afterwards).push_back(at->first);
  }
  return doubts;
}

void LayerCache::keep_going() const {
  if (interrupted_) fail(Errc::unavailable, "the daemon is stopping");
}

std::size_t LayerCache::depth_of(Hash tree) const {
  std::size_t depth = 0;
  for (; tree; tree = layers_.at(tree).from) ++depth;
  return depth;
}

void LayerCache::build(const Hash& tree, const Hash& near, bool time_to_merge) {
  const Lease own = lease(tree);
  const Lease below = lease(near);
  const store::Pin pin = store_.pin(near);
  std::unique_lock lock(mutex_);
  built_.wait(lock, [&] { return !building_.contains(tree); });
  if (!tree || layers_.contains(tree)) return;
  Layer layer{.from = layers_.contains(near) ? near : Hash()};
  if (layer.from && (time_to_merge || depth_of(layer.from) >= kMaxDepth)) {
    // Each layer that stays is larger than all above it together, so a file is copied only a few times.
    for (std::uint64_t above = 1_MiB; layer.from;) {
      const Layer& top = layers_.at(layer.from);
      if (top.size > above && depth_of(layer.from) < kMaxDepth) break;
      above += top.size;
      layer.from = top.from;
    }
  }
  building_.insert(tree);
  lock.unlock();

  const Rollback announce{[&] {
    const std::scoped_lock again(mutex_);
    building_.erase(tree);
    built_.notify_all();
  }};
  const std::string draft = new_draft();
  Rollback discard{[&] { remove_tree(AT_FDCWD, draft); }};
  layer.size =
      write_layer(store_, layer.from, tree, open_dir(AT_FDCWD, draft).get(), ids_, [this] { keep_going(); });
  add(draft, tree, layer);
  discard.dismiss();
}

std::string LayerCache::new_draft() {
  const std::string name = "draft-" + random_id();
  make_dir(directory_.get(), name, 0755);
  return join_path(path_, name);
}

void LayerCache::give_up(const std::string& draft) {
  const std::scoped_lock lock(mutex_);
  rubbish_.push_back(base_name(draft));
}

void LayerCache::adopt(const std::string& draft, const Hash& tree, std::uint64_t size) {
  add(draft, tree, {.size = size});
}

void LayerCache::add(const std::string& draft, const Hash& tree, const Layer& layer) {
  const std::scoped_lock lock(mutex_);
  if (layers_.contains(tree) || (layer.from && !layers_.contains(layer.from))) {
    rubbish_.push_back(base_name(draft));
    return;
  }
  check(::renameat(AT_FDCWD, draft.c_str(), directory_.get(), name_of(tree, layer).c_str()), "name a layer");
  (layers_[tree] = layer).last_use = ++uses_;
  if (layer.from) ++layers_.at(layer.from).children;
}

// With the layers that lie on it.
void LayerCache::withdraw(Hash tree, std::string_view prefix) {  // NOLINT(misc-no-recursion): kMaxDepth
  while (layers_.contains(tree) && layers_.at(tree).children > 0) {
    withdraw(std::ranges::find(layers_, tree, [](const auto& entry) { return entry.second.from; })->first,
             prefix);
  }
  const auto found = layers_.find(tree);
  if (found == layers_.end()) return;
  const std::string name = std::string(prefix) + random_id();
  const int result =
      ::renameat(directory_.get(), name_of(tree, found->second).c_str(), directory_.get(), name.c_str());
  if (result < 0 && errno != ENOENT) check(-1, "withdraw a layer");
  if (prefix == kRubbish) rubbish_.push_back(name);
  if (const auto below = layers_.find(found->second.from); below != layers_.end()) --below->second.children;
  layers_.erase(found);
}

std::uint64_t LayerCache::evict(const std::set<Hash>* wanted, bool thorough) {
  std::unique_lock lock(mutex_);
  std::uint64_t total = 0;
  for (const auto& [tree, layer] : layers_) total += layer.size;
  const std::uint64_t before = total;
  const auto is_wanted = [&](Hash tree) {
    while (thorough && wanted->contains(tree) && layers_.at(tree).from) tree = layers_.at(tree).from;
    return wanted->contains(tree);
  };
  for (bool again = wanted != nullptr || total > capacity_; std::exchange(again, false);) {
    std::vector<std::pair<std::uint64_t, Hash>> idle;
    for (const auto& [tree, layer] : layers_) {
      if (layer.children == 0 && !leased_.contains(tree)) idle.emplace_back(layer.last_use, tree);
    }
    std::ranges::sort(idle);
    for (const auto& [last_use, tree] : idle) {
      if (total <= capacity_ && (wanted == nullptr || is_wanted(tree))) continue;
      total -= layers_.at(tree).size;
      withdraw(tree, kRubbish);
      again = true;
    }
  }
  const std::vector<std::string> rubbish = std::exchange(rubbish_, {});
  lock.unlock();
  for (const std::string& name : rubbish) remove_tree(directory_.get(), name);
  return before - total;
}

std::vector<Hash> LayerCache::trees() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Hash> trees;
  trees.reserve(layers_.size());
  for (const auto& [tree, layer] : layers_) trees.push_back(tree);
  return trees;
}

std::optional<LayerCache::Damage> LayerCache::verify(const Hash& tree, bool in_haste) {
  const Lease held = lease(tree);
  std::unique_lock lock(mutex_);
  if (!layers_.contains(tree)) return std::nullopt;
  const Layer layer = layers_.at(tree);
  const Fd dir = open_if_exists(directory_.get(), name_of(tree, layer), O_RDONLY | O_DIRECTORY);
  lock.unlock();
  const std::int64_t now = file_clock();
  const bool is_recent = in_haste && now >= layer.read_at && now - layer.read_at < kMoment;
  // Some file systems keep whole seconds.
  const std::int64_t changed_since = is_recent ? layer.read_at - kSecond : INT64_MIN;
  std::optional<std::string> path = "/";
  try {
    if (dir) path = find_damage(store_, layer.from, tree, dir.get(), changed_since, [this] { keep_going(); });
  } catch (const Error& error) {
    // As a disk or a file system says that it has found damage itself.
    if (error.os_error() != EIO && error.os_error() != EUCLEAN && error.os_error() != EBADMSG) throw;
    path = fmt::format("a file ({})", error.what());
  }

  lock.lock();
  if (!layers_.contains(tree)) return std::nullopt;
  layers_.at(tree).is_inherited = false;
  if (!is_recent) layers_.at(tree).read_at = now;
  if (!path) return std::nullopt;
  Damage damage{.path = *path, .number = ++damages_};
  for (const auto& [other, unused] : layers_) damage.withdrawn.insert(other);
  withdraw(tree, kDamaged);
  std::erase_if(damage.withdrawn, [&](const Hash& other) { return layers_.contains(other); });
  return damage;
}

}  // namespace cubby::snapshot
