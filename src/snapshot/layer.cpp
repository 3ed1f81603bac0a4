#include "snapshot/layer.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <list>
#include <thread>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "snapshot/attributes.hpp"
#include "snapshot/placer.hpp"

// NOLINTBEGIN(misc-no-recursion): store::kMaxTreeDepth bounds it
namespace cubby::snapshot {
namespace {

using store::Directory;
using store::Entry;

// Past this size, other threads take whole directories.
constexpr std::uint64_t kWorthHelpers = 16_MiB;
constexpr unsigned kMaxThreads = 8;

// None for work in the background, which nobody waits for.
unsigned helpers_allowed() {
  if (::sched_getscheduler(0) != SCHED_OTHER) return 0;
  return std::clamp(std::thread::hardware_concurrency(), 1U, kMaxThreads) - 1;
}

class LayerWriter {
 public:
  LayerWriter(const store::ObjectSource& objects, int dir, image::IdRange ids,
              const std::function<void()>& keep_going)
      : objects_(objects), ids_(ids), keep_going_(keep_going), placer_(root_, ids) {
    root_.parts["/"] = duplicate(dir);
  }

  // Returns the size.
  std::uint64_t write(int dir, const Entry& from, const Entry& to) {
    fill(dir, "", &from, to, /*covered=*/false);
    for (std::future<void>& helper : helpers_) helper.get();
    return size_;
  }

 private:
  // A directory is `covered` if a lower layer has a file or a whiteout in its place, or in that of one above
  // it. The overlay then looks no further down, and would list a whiteout in it as a file.
  void fill(int dir, const std::string& path, const Entry* from, const Entry& to, bool covered) {
    Directory::compare(
        Directory(objects_, from), Directory(objects_, &to),
        [&](const Entry* before, const Entry* after) { place(dir, path, before, after, covered); });
    set_attributes(dir, to, ids_);
  }

  // Only the first thread makes hard links and helpers.
  bool finds_helper(const Entry& directory) {
    if (std::this_thread::get_id() != first_thread_ || size_ < kWorthHelpers || directory.link != 0)
      return false;
    std::erase_if(helpers_, [](std::future<void>& helper) {
      if (helper.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
      std::exchange(helper, {}).get();
      return true;
    });
    return helpers_.size() < max_helpers_;
  }

  void place_directory(int dir, const std::string& path, const Entry* before, const Entry& after,
                       bool covered) {
    make_dir(dir, after.name, 0700);
    Fd child = open_dir(dir, after.name);
    if (!finds_helper(after)) return fill(child.get(), path, before, after, covered);
    const std::optional<Entry> old = before != nullptr ? std::optional(*before) : std::nullopt;
    helpers_.push_back(std::async(std::launch::async, [=, this, child = std::move(child)] {
      fill(child.get(), path, old ? &*old : nullptr, after, covered);
    }));
  }

  void place(int dir, const std::string& parent, const Entry* before, const Entry* after, bool covered) {
    keep_going_();
    const std::string& name = (after != nullptr ? after : before)->name;
    const std::string path = fmt::format("{}/{}", parent, name);
    size_ += kSizeOfAName;
    if (after == nullptr || after->is_deleted()) {
      if (!covered) check(::mknodat(dir, name.c_str(), S_IFCHR, 0), "mark {} as deleted", path);
    } else if (after->is_directory()) {
      place_directory(dir, path, before, *after, covered || (before != nullptr && !before->is_directory()));
    } else {
      placer_.create(dir, name, path, *after, [&](const store::DataVisitor& visit) {
        in_context(path, [&] {
          store::read_contents(objects_, *after, [&](std::uint64_t offset, std::string_view data) {
            keep_going_();
            size_ += data.size();
            visit(offset, data);
          });
        });
      });
    }
  }

  const store::ObjectSource& objects_;
  image::IdRange ids_;
  const std::function<void()>& keep_going_;
  tree::MountedRoot root_;
  Placer placer_;
  std::atomic<std::uint64_t> size_ = 0;
  std::thread::id first_thread_ = std::this_thread::get_id();
  unsigned max_helpers_ = helpers_allowed();
  std::list<std::future<void>> helpers_;  // last, since they use the rest until they are destroyed
};

std::optional<std::string> find_damage(const store::ObjectSource& objects, const Entry* from, const Entry& to,
                                       int dir, std::int64_t changed_since,
                                       const std::function<void()>& keep_going) {
  std::optional<std::string> damaged;
  Directory::compare(
      Directory(objects, from), Directory(objects, &to), [&](const Entry* before, const Entry* after) {
        if (damaged || after == nullptr || after->is_deleted()) return;
        keep_going();
        const auto status = stat_at(dir, after->name);
        if (!status || status->st_mode != after->mode ||
            (after->is_symlink() && read_link(dir, after->name) != after->text) ||
            (after->is_file() && nanoseconds(status->st_ctim) >= changed_since &&
             !store::has_contents(objects, *after, tree::open_regular(dir, after->name).get(), keep_going))) {
          damaged = "/" + after->name;
        } else if (after->is_directory()) {
          damaged = find_damage(objects, before, *after, open_dir(dir, after->name).get(), changed_since,
                                keep_going);
          if (damaged) damaged->insert(0, "/" + after->name);
        }
      });
  return damaged;
}

}  // namespace

std::uint64_t write_layer(const store::ObjectSource& objects, const store::Hash& from, const store::Hash& to,
                          int dir, image::IdRange ids, const std::function<void()>& keep_going) {
  return LayerWriter(objects, dir, ids, keep_going)
      .write(dir, store::root_of(objects, from), store::root_of(objects, to));
}

std::optional<std::string> find_damage(const store::ObjectSource& objects, const store::Hash& from,
                                       const store::Hash& to, int dir, std::int64_t changed_since,
                                       const std::function<void()>& keep_going) {
  const Entry before = store::root_of(objects, from);
  return find_damage(objects, &before, store::root_of(objects, to), dir, changed_since, keep_going);
}

}  // namespace cubby::snapshot
// NOLINTEND(misc-no-recursion)
