#include "build/library.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "base/fs.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "build/trees.hpp"
#include "wire/image_name.hpp"

namespace cubby::build {
namespace {

constexpr std::chrono::days kStepLife(7);
constexpr std::chrono::days kDependencyLife(30);
constexpr std::chrono::days kDownloadLife(1);
constexpr std::size_t kMaxImages = 10'000;

std::size_t common_steps(const store::ImageRecord& a, const store::ImageRecord& b) {
  return static_cast<std::size_t>(std::ranges::mismatch(a.steps, b.steps).in1 - a.steps.begin());
}

// One that is under way is locked.
void delete_downloads(int directory, WallTime before) {
  for (const std::string& name : list_dir(directory)) {
    const Fd file = open_if_exists(directory, name, O_RDONLY);
    if (file && ::flock(file.get(), LOCK_EX | LOCK_NB) == 0 &&
        WallTime(std::chrono::seconds(stat_fd(file.get()).st_mtim.tv_sec)) <= before) {
      ::unlinkat(directory, name.c_str(), 0);
    }
  }
}

}  // namespace

std::string step_key(const std::vector<std::string>& parts) {
  store::Hasher hasher;
  for (const std::string& part : parts) hasher.add(store::Hash::of(part).bytes());
  return hasher.finish().hex();
}

Library::Library(const std::string& home, ImageSettings settings, const sandbox::Context& context,
                 Hooks hooks)
    : settings_(std::move(settings)), context_(context), hooks_(std::move(hooks)) {
  make_dirs(AT_FDCWD, home + "/images/downloads", 0700);
  downloads_ = open_dir(AT_FDCWD, home + "/images/downloads");
}

ImagePtr Library::open(store::ImageRecord record) const {
  Image image{
      .use = {.name = record.name, .config = image::Config::parse(record.config), .user = record.user},
      .tree = vault().objects().pin(record.tree)};
  image.record = std::move(record);
  return std::make_shared<const Image>(std::move(image));
}

void Library::load() {
  for (const store::ImageRecord& record : context_.catalog.images().all())
    images_[{record.owner, record.name}] = open(record);
}

void Library::stop() {
  stopping_ = true;
  for (const std::weak_ptr<Feed>& weak : std::exchange(feeds_, {})) {
    if (const auto feed = weak.lock()) feed->cancel();
  }
}

std::shared_ptr<Feed> Library::new_feed(bool has_reader) {
  if (stopping_) fail(Errc::unavailable, "the daemon is stopping");
  std::erase_if(feeds_, [](const std::weak_ptr<Feed>& feed) { return feed.expired(); });
  const std::shared_ptr<Feed> feed = Feed::make(has_reader);
  feeds_.push_back(feed);
  return feed;
}

ImagePtr Library::find(const std::string& owner, const std::string& name) const {
  const wire::ImageName wanted = wire::ImageName::parse(name);
  if (const auto found = images_.find({owner, wanted.text()}); found != images_.end()) return found->second;
  if (wanted.digest.empty()) return nullptr;
  for (const ImagePtr& image : list(owner)) {
    wire::ImageName own = wire::ImageName::parse(image->record.name);
    own.digest = image->record.digest;
    if (own.text() == wanted.text()) return image;
  }
  return nullptr;
}

ImagePtr Library::get(const std::string& owner, const std::string& name) const {
  if (ImagePtr image = find(owner, name)) return image;
  fail(Errc::not_found, "there is no image called {}; `cubby image ls` lists them", in_quotes(name));
}

std::vector<ImagePtr> Library::list(const std::string& owner) const {
  std::vector<ImagePtr> found;
  for (auto at = images_.lower_bound({owner, ""}); at != images_.end() && at->first.first == owner; ++at)
    found.push_back(at->second);
  return found;
}

void Library::check_room(const Order& order, const store::ImageRecord& record) const {
  const std::vector<ImagePtr> others = list(order.owner);
  if (others.size() >= kMaxImages) fail(Errc::too_large, "an owner can have {} images", kMaxImages);
  std::uint64_t total = record.size;
  for (const ImagePtr& other : others) total += other->record.name == record.name ? 0 : other->record.size;
  if (!order.is_admin && total > settings_.max_size) {
    fail(Errc::no_space, "the key's images would take {}, and the limit is {}; `cubby image rm` makes room",
         format_size(total), format_size(settings_.max_size));
  }
}

Task<ImagePtr> Library::add(Order order, store::ImageRecord draft, store::Pin tree) {
  const image::Config config = image::Config::parse(draft.config);
  sandbox::check_changeable({.image = sandbox::ImageUse{.config = config}});
  const auto finish = [&](store::TreeEditor& files, store::ObjectWriter& /*writer*/) {
    settle(files);
    if (!config.directory.empty()) files.make_directories(config.directory);
    for (const std::string& path : config.volumes) files.make_directories(path);
    // No other image may lie on this one, which hides the files that Cubby supplies.
    if (!files.find("/etc", /*follow=*/false)->entry.is_directory()) draft.steps.clear();
    draft.user = user_to_run_as(files, config.user);
  };
  const store::Pin settled = co_await edit(vault(), tree, finish);
  draft.size = co_await measure(vault(), settled, settings_.max_size);
  draft.id = random_id();
  draft.owner = order.owner;
  draft.tree = settled.hash();
  draft.created = wall_now();
  check_room(order, draft);
  const ImagePtr image = open(std::move(draft));
  // What a file system refuses shows now, and not at the first start.
  const auto layers = co_await lay_out(image);

  const auto turn = co_await naming_.enter();
  order.feed->keep_going();
  context_.check_owner(order.owner);
  check_room(order, image->record);
  co_await context_.catalog_thread.run([&] { context_.catalog.images().put(image->record); });
  if (std::exchange(images_[{order.owner, image->record.name}], image)) vault().on_garbage();
  co_return image;
}

Task<> Library::adopt(store::ImageRecord record) {
  const ImagePtr image = open(std::move(record));
  const auto turn = co_await naming_.enter();
  co_await context_.catalog_thread.run([&] { context_.catalog.images().put(image->record); });
  if (std::exchange(images_[{image->record.owner, image->record.name}], image)) vault().on_garbage();
}

Task<> Library::remove(ImagePtr image) {
  const auto turn = co_await naming_.enter();
  const store::ImageRecord& record = image->record;
  co_await context_.catalog_thread.run([&] { context_.catalog.images().remove(record.owner, record.name); });
  images_.erase({record.owner, record.name});
  vault().on_garbage();
}

// Its layer lies on that of the image with which it has most steps in common, and holds only what differs.
Task<snapshot::LayerCache::Lease> Library::lay_out(ImagePtr image) const {
  snapshot::LayerCache& layers = vault().layers();
  snapshot::LayerCache::Lease lease = layers.lease(image->record.tree);
  if (layers.has(image->record.tree)) co_return lease;
  store::Pin near;
  std::pair<std::size_t, std::ptrdiff_t> best(1, PTRDIFF_MIN);
  for (const ImagePtr& other : list(image->record.owner)) {
    const std::pair closeness(common_steps(image->record, other->record), -std::ssize(other->record.steps));
    if (closeness > best && layers.has(other->record.tree))
      std::tie(best, near) = std::tie(closeness, other->tree);
  }
  co_await vault().make_layers_on(image->record.tree, near);
  co_return lease;
}

Task<std::optional<Library::Step>> Library::recall(std::string owner, std::string key) const {
  std::optional<Step> step;
  const auto find_and_pin = [&] {
    if (const auto found = context_.catalog.images().find_step(owner, key))
      step = {.tree = vault().objects().pin(found->tree), .basis = found->basis};
  };
  co_await context_.catalog_thread.run(find_and_pin);
  co_return step;
}

Task<> Library::remember(std::string owner, std::string key, Step step) const {
  const store::StepRecord record{.owner = owner, .key = key, .tree = step.tree.hash(), .basis = step.basis};
  co_await context_.catalog_thread.run([&] { context_.catalog.images().put_step(record); });
}

Task<std::shared_ptr<void>> Library::turn(std::string owner, std::string key) {
  struct Held {
    std::shared_ptr<Turnstile> turnstile;
    Turnstile::Turn turn;
  };
  std::erase_if(turnstiles_, [](const auto& entry) { return entry.second.expired(); });
  const auto held = std::make_shared<Held>();
  std::weak_ptr<Turnstile>& shared = turnstiles_[{owner, key}];
  shared = held->turnstile = shared.expired() ? std::make_shared<Turnstile>() : shared.lock();
  held->turn = co_await held->turnstile->enter();
  co_return held;
}

Task<> Library::forget_steps(std::optional<std::string> owner) const {
  co_await context_.catalog_thread.run([&] { context_.catalog.images().remove_steps(owner); });
}

Task<> Library::expire(bool thorough) const {
  const WallTime now = wall_now();
  const auto tidy = [&] {
    delete_downloads(downloads(), thorough ? now : now - kDownloadLife);
    return vault().image_of(image::Ground::host)->fingerprint;
  };
  const std::string host = co_await vault().workers().run(tidy);
  const auto forget = [&] {
    context_.catalog.images().expire_steps(thorough ? now : now - kStepLife, now - kDependencyLife, host);
  };
  co_await context_.catalog_thread.run(forget);
}

}  // namespace cubby::build
