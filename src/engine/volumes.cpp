#include "engine/volumes.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/rollback.hpp"
#include "base/text.hpp"
#include "base/walk.hpp"

namespace cubby::engine {
namespace {

using store::VolumeRecord;

constexpr std::size_t kMaxVolumes = 1000;
constexpr std::size_t kMaxName = 100;

void check_name(const std::string& name) {
  if (!name.empty() && name.size() <= kMaxName && name[0] != '-' &&
      to_lower(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") == std::string::npos) {
    return;
  }
  fail(Errc::invalid_argument, "{} cannot name a volume: use 1 to {} letters, digits, '-' and '_'",
       in_quotes(name), kMaxName);
}

}  // namespace

Volumes::Volumes(std::string directory, id_t root, store::Catalog& catalog, Workers& catalog_thread,
                 Workers& cleaners)
    : directory_(std::move(directory)),
      root_(root),
      catalog_(catalog),
      catalog_thread_(catalog_thread),
      cleaners_(cleaners) {}

void Volumes::load() {
  for (const VolumeRecord& volume : catalog_.belongings().volumes()) by_id_[volume.id] = volume;
  for (const std::string& id : list_dir(open_dir(AT_FDCWD, directory_).get())) {
    if (by_id_.contains(id)) continue;
    cleaners_.post("clearing a volume", [path = join_path(directory_, id)] { remove_tree(AT_FDCWD, path); });
  }
}

const VolumeRecord& Volumes::get(const std::string& owner, const std::string& name) const {
  for (const auto& [id, volume] : by_id_) {
    if (volume.owner == owner && volume.name == name) return volume;
  }
  if (const VolumeRecord* volume = with_id(name); volume != nullptr && volume->owner == owner) return *volume;
  fail(Errc::not_found, "there is no volume called {}; `cubby volume create` makes one", in_quotes(name));
}

const VolumeRecord* Volumes::with_id(const std::string& id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : &found->second;
}

std::vector<VolumeRecord> Volumes::list(const std::string& owner) const {
  std::vector<VolumeRecord> found;
  for (const auto& [id, volume] : by_id_) {
    if (volume.owner == owner) found.push_back(volume);
  }
  std::ranges::sort(found, {}, &VolumeRecord::name);
  return found;
}

Fd Volumes::open(const VolumeRecord& volume) const {
  return open_dir(AT_FDCWD, join_path(directory_, volume.id));
}

void Volumes::check_free(const std::string& owner, const std::string& name) const {
  check_name(name);
  const std::vector<VolumeRecord> others = list(owner);
  if (std::ranges::count(others, name, &VolumeRecord::name) > 0)
    fail(Errc::already_exists, "there is already a volume called {}", name);
  if (others.size() >= kMaxVolumes) fail(Errc::no_space, "there are {} volumes already", kMaxVolumes);
}

Task<VolumeRecord> Volumes::create(std::string owner, std::string name) {
  const auto turn = co_await naming_.enter();
  check_free(owner, name);
  const VolumeRecord volume{.id = random_id(), .owner = owner, .name = name, .created = wall_now()};
  const auto make = [&] {
    const Fd all = open_dir(AT_FDCWD, directory_);
    make_dir(all.get(), volume.id, 0700);
    check(::fchownat(all.get(), volume.id.c_str(), root_, root_, 0), "set the owner of volume {}", name);
    check(::fchmodat(all.get(), volume.id.c_str(), 0777, 0), "set the mode of volume {}", name);
    check(::fsync(all.get()), "sync volume {}", name);
    catalog_.belongings().add_volume(volume);
  };
  co_await catalog_thread_.run(make);
  co_return by_id_[volume.id] = volume;
}

Task<> Volumes::adopt(VolumeRecord volume, std::function<void(int directory)> fill,
                      std::function<void()> also) {
  const std::string draft = join_path(directory_, "draft-" + random_id());
  const Rollback discard{
      [&] { cleaners_.post("clearing a volume", [draft] { remove_tree(AT_FDCWD, draft); }); }};
  const auto make = [&] {
    make_dir(AT_FDCWD, draft, 0700);
    const Fd directory = open_dir(AT_FDCWD, draft);
    fill(directory.get());
    check(::syncfs(directory.get()), "sync volume {}", volume.name);
  };
  co_await cleaners_.run(make);
  const auto turn = co_await naming_.enter();
  check_free(volume.owner, volume.name);
  const auto enroll = [&] {
    check(::rename(draft.c_str(), join_path(directory_, volume.id).c_str()), "name volume {}", volume.name);
    check(::fsync(open_dir(AT_FDCWD, directory_).get()), "sync volume {}", volume.name);
    catalog_.together([&] {
      catalog_.belongings().add_volume(volume);
      also();
    });
  };
  co_await catalog_thread_.run(enroll);
  by_id_[volume.id] = volume;
}

Task<> Volumes::remove(VolumeRecord volume) {
  by_id_.erase(volume.id);
  const auto forget = [&] { catalog_.belongings().remove_volume(volume.id); };
  if (const std::exception_ptr failure = co_await attempt(catalog_thread_.run(forget))) {
    by_id_[volume.id] = volume;
    std::rethrow_exception(failure);
  }
  const auto clear = [&] { remove_tree(AT_FDCWD, join_path(directory_, volume.id)); };
  co_await cleaners_.run(clear);
}

}  // namespace cubby::engine
