#include "snapshot/memory_cache.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "base/walk.hpp"
#include "store/contents.hpp"
#include "store/directory.hpp"
#include "tree/mounted_root.hpp"

namespace cubby::snapshot {

using store::Entry;
using store::Hash;

MemoryCache::Draft::Draft(std::string path) : path_(std::move(path)) {
  make_dir(AT_FDCWD, path_, 0755);
  directory_ = open_dir(AT_FDCWD, path_);
}

MemoryCache::Draft::~Draft() {
  try {
    if (directory_) remove_tree(AT_FDCWD, path_);
  } catch (const std::exception& error) {
    log::failure("removing unfinished memory", error);
  }
}

// A copy is called TREE-SIZE.
MemoryCache::MemoryCache(const std::string& directory, store::ObjectStore& objects, std::uint64_t capacity)
    : directory_(join_path(directory, trim(read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id")))),
      objects_(objects),
      capacity_(capacity) {
  make_dirs(AT_FDCWD, directory_, 0700);
  const Fd all = open_dir(AT_FDCWD, directory);
  for (const std::string& name : list_dir(all.get())) {
    if (name != base_name(directory_)) remove_tree(all.get(), name);
  }
  const Fd own = open_dir(AT_FDCWD, directory_);
  for (const std::string& name : list_dir(own.get())) {
    const auto [tree, digits] = cut(name, '-');
    const auto size = parse_number<std::uint64_t>(digits);
    if (!size || tree.size() != 2 * Hash::kSize) {
      remove_tree(own.get(), name);
      continue;
    }
    copies_[Hash::from_hex(tree)] = {.path = std::make_shared<const std::string>(join_path(directory_, name)),
                                     .size = *size};
    size_ += *size;
  }
}

MemoryCache::Draft MemoryCache::draft() const {
  return Draft(join_path(directory_, random_id()));
}

MemoryCache::Stored MemoryCache::store(Draft draft) {
  store::ObjectWriter writer(objects_);
  store::Edits files;
  for (const std::string& name : list_dir(draft.directory())) {
    const Fd file = tree::open_regular(draft.directory(), name);
    if (!file) fail(Errc::internal, "the runtime has left {}, which is no regular file", in_quotes(name));
    Entry entry{.name = name,
                .mode = S_IFREG | 0644U,
                .size = static_cast<std::uint64_t>(stat_fd(file.get()).st_size)};
    store::store_contents(writer, file.get(), entry, [] {});
    files[name] = std::move(entry);
  }
  Entry root{.mode = S_IFDIR | 0755U};
  store::Directory(writer, nullptr).rewrite(writer, std::move(files), root);
  const Hash tree = store::put_tree(writer, root);
  writer.commit();
  Stored stored{.tree = objects_.pin(tree), .gained = writer.stored()};
  adopt(draft, tree);
  make_room();
  return stored;
}

MemoryCache::Lease MemoryCache::adopt(Draft& draft, const Hash& tree) {
  const std::uint64_t size = disk_usage(draft.directory());
  const std::scoped_lock lock(mutex_);
  if (!copies_.contains(tree)) {
    const auto path =
        std::make_shared<const std::string>(fmt::format("{}/{}-{}", directory_, tree.hex(), size));
    check(::rename(draft.path_.c_str(), path->c_str()), "name saved memory");
    draft.directory_.reset();
    copies_[tree] = {.path = path, .size = size};
    size_ += size;
  }
  copies_[tree].used = ++uses_;
  return copies_[tree].path;
}

MemoryCache::Lease MemoryCache::open(const Hash& tree) {
  if (const std::scoped_lock lock(mutex_); copies_.contains(tree)) {
    Copy& copy = copies_[tree];
    copy.used = ++uses_;
    if (exists(AT_FDCWD, *copy.path)) return copy.path;
    size_ -= copy.size;
    copies_.erase(tree);
  }
  Draft fresh = draft();
  const Entry root = store::root_of(objects_, tree);
  const store::Directory listing(objects_, &root);
  for (const Entry* entry : listing.entries()) {
    if (!entry->is_file()) fail(Errc::damaged, "{} is no regular file", in_quotes(entry->name));
    const Fd file = open_at(fresh.directory(), entry->name, O_WRONLY | O_CREAT | O_EXCL, 0644);
    check(::ftruncate(file.get(), static_cast<off_t>(entry->size)), "write saved memory");
    store::read_contents(objects_, *entry, [&](std::uint64_t offset, std::string_view data) {
      write_at(file.get(), offset, data, "saved memory");
    });
  }
  const Lease lease = adopt(fresh, tree);
  make_room();
  return lease;
}

std::string MemoryCache::read(const Hash& tree, const std::string& name) const {
  const Entry root = store::root_of(objects_, tree);
  const store::Directory listing(objects_, &root);
  const Entry* entry = listing.find(name);
  if (entry == nullptr || !entry->is_file() || entry->size > kSmallFileLimit)
    fail(Errc::damaged, "it lacks its file {}", name);
  std::string contents;
  store::read_contents(objects_, *entry,
                       [&](std::uint64_t /*offset*/, std::string_view data) { contents += data; });
  return contents;
}

// Each loses its name first, so that one which is half deleted is never taken for whole.
std::uint64_t MemoryCache::drop_if(const std::function<bool(const Hash&, const Copy&)>& is_unwanted) {
  std::vector<std::string> rubbish;
  std::uint64_t freed = 0;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(copies_, [&](const auto& entry) {
      const Copy& copy = entry.second;
      if (copy.path.use_count() > 1 || !is_unwanted(entry.first, copy)) return false;
      std::ignore =
          ::rename(copy.path->c_str(), rubbish.emplace_back(join_path(directory_, random_id())).c_str());
      size_ -= copy.size;
      freed += copy.size;
      return true;
    });
  }
  for (const std::string& path : rubbish) remove_tree(AT_FDCWD, path);
  return freed;
}

std::uint64_t MemoryCache::drop(const Hash& tree) {
  return drop_if([&](const Hash& name, const Copy& /*copy*/) { return name == tree; });
}

std::uint64_t MemoryCache::keep_only(const std::set<Hash>& wanted) {
  return drop_if([&](const Hash& name, const Copy& /*copy*/) { return !wanted.contains(name); });
}

void MemoryCache::make_room() {
  std::vector<std::pair<std::uint64_t, Hash>> by_age;
  if (const std::scoped_lock lock(mutex_); size_ > capacity_) {
    for (const auto& [tree, copy] : copies_) by_age.emplace_back(copy.used, tree);
  }
  std::ranges::sort(by_age);
  for (const auto& [used, tree] : by_age) {
    if (const std::scoped_lock lock(mutex_); size_ <= capacity_) return;
    drop(tree);
  }
}

}  // namespace cubby::snapshot
