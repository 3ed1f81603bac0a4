#include "sandbox/vault.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "image/bare_image.hpp"

namespace cubby::sandbox {

using namespace std::chrono_literals;

// Leaves the machine to the command for which a layer was mounted.
constexpr auto kFirstRest = 100ms;

Vault::Vault(const std::string& home, const HistorySettings& settings, isolation::Tiers& tiers,
             image::HostImage& host_image, store::Catalog& catalog, Workers& catalog_thread)
    : settings_(settings),
      tiers_(tiers),
      host_image_(host_image),
      catalog_(catalog),
      catalog_thread_(catalog_thread),
      objects_(home + "/store"),
      layers_(home + "/layers", objects_, host_image.ids(), settings.layer_cache),
      memories_(home + "/memory", objects_, settings.memory_cache),
      watcher_(settings.watches),
      bare_directory_(home + "/images/bare") {}

void Vault::open(bool has_survivors) {
  layers_.open(has_survivors);
  tidy_layers_later();
  if (watcher_.fd() < 0) return;
  events_.emplace(duplicate(watcher_.fd()));
  tasks_.spawn("reading events of files", keep_draining());
}

Task<> Vault::keep_draining() {
  while (events_ && !stopping_) {
    co_await events_->readable();
    watcher_.drain();
    // Waking for each event would slow the writer down.
    if (!stopping_) co_await stopped_.wait_until(Clock::now() + 25ms);
  }
}

Task<> Vault::shut_down() {
  stopping_ = true;
  stopped_.notify();
  if (events_) events_->close();
  layers_.interrupt();
  co_await tasks_.join();
  const auto close = [&] { layers_.close(); };
  if (co_await attempt(background_.run(close)))
    log::info("the layers could not be synced, and will be made again");
}

std::shared_ptr<const image::Image> Vault::image_of(image::Ground ground) {
  if (ground == image::Ground::host) return host_image_.current();
  const std::scoped_lock lock(mutex_);
  if (!bare_image_) bare_image_ = image::open_bare_image(bare_directory_, ids());
  return bare_image_;
}

std::shared_ptr<const Vault::Scenery> Vault::scenery(image::Ground ground) {
  auto image = image_of(ground);
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const Scenery>& scenery = sceneries_[ground];
  if (!scenery || scenery->image != image) {
    scenery = std::make_shared<const Scenery>(Scenery{.image = image, .files = tiers_.mount_image(*image)});
  }
  return scenery;
}

Task<store::Pin> Vault::nearest_layered(std::string ancestor) {
  const auto search = [&](store::Checkpoints& checkpoints) {
    for (auto at = checkpoints.find(ancestor); at; at = checkpoints.find(at->parent)) {
      if (at->tree && layers_.has(at->tree)) return objects_.pin(at->tree);
    }
    return store::Pin();
  };
  co_return co_await query(search);
}

Task<> Vault::make_layers(store::Hash tree, std::string ancestor) {
  if (layers_.has(tree)) co_return;
  const store::Pin near = co_await nearest_layered(std::move(ancestor));
  co_await make_layers_on(tree, near);
}

Task<> Vault::make_layers_on(store::Hash tree, store::Pin near) {
  if (layers_.has(tree)) co_return;
  co_await workers_.run([&] { layers_.build(tree, near.hash(), /*time_to_merge=*/false); });
  tidy_layers_later();
}

Task<std::vector<std::string>> Vault::layers_to_mount(store::Hash tree, std::string ancestor) {
  std::set<store::Hash> verified;
  // The layers that replace a damaged one may lie on others that are in doubt.
  for (bool is_whole = false; !is_whole; is_whole = layers_.has(tree)) {
    co_await make_layers(tree, ancestor);
    std::vector<store::Hash> suspects = layers_.doubts(tree).before_mounting;
    std::erase_if(suspects, [&](const store::Hash& layer) { return !verified.insert(layer).second; });
    const auto verify = [&] {
      for (const store::Hash& layer : suspects) verify_layer(layer, Occasion::before_mounting);
    };
    if (!suspects.empty()) co_await workers_.run(verify);
  }
  for (const store::Hash& layer : layers_.doubts(tree).afterwards) {
    if (verified.contains(layer) || std::ranges::count(unverified_, layer) > 0) continue;
    unverified_.push_back(layer);
    if (!std::exchange(is_verifying_, true)) tasks_.spawn("verifying layers", verify_mounted());
  }
  co_return layers_.stack(tree);
}

std::optional<std::string> Vault::verify_layer(const store::Hash& tree, Occasion occasion) {
  std::optional<snapshot::LayerCache::Damage> damage;
  try {
    damage = layers_.verify(tree, /*in_haste=*/occasion == Occasion::before_mounting);
  } catch (const Error& error) {
    if (error.code() != Errc::damaged) throw;
    log::warn("a layer cannot be verified, because the store is damaged: {}", error.what());
  }
  if (!damage) return std::nullopt;
  damage->was_mounted = occasion == Occasion::after_mounting;
  log::warn("{} was damaged in a cached layer, which is made again from the store", damage->path);
  post_to_loop([this, damage = *damage] { on_damage(damage); });
  return damage->path;
}

// It takes a twentieth of one core at most.
Task<> Vault::verify_mounted() {
  for (Clock::duration rest = kFirstRest;;) {
    co_await stopped_.wait_until(Clock::now() + rest);
    const auto turn = co_await verifying_.enter();
    if (stopping_ || unverified_.empty()) break;
    const store::Hash layer = unverified_.front();
    unverified_.pop_front();
    const auto began = Clock::now();
    try {
      co_await verifier_.run([&] { verify_layer(layer, Occasion::after_mounting); });
    } catch (const Error& error) {
      if (!stopping_) log::failure("verifying a layer", error);
    }
    if (stopping_) break;
    rest = (Clock::now() - began) * 19;
  }
  is_verifying_ = false;
}

Task<Turnstile::Turn> Vault::defer_layers() {
  if (!building_.is_free()) co_return nullptr;
  co_return co_await building_.enter();
}

void Vault::make_layers_later(const store::Checkpoint& checkpoint) {
  wanted_layers_[checkpoint.sandbox] = checkpoint.id;
  tasks_.spawn("making a layer", make_in_background(checkpoint, objects_.pin(checkpoint.tree)));
}

Task<> Vault::make_in_background(store::Checkpoint checkpoint, store::Pin tree) {
  const auto turn = co_await building_.enter();
  // One that has fallen behind makes the newest only.
  const auto wanted = wanted_layers_.find(checkpoint.sandbox);
  if (stopping_ || wanted == wanted_layers_.end() || wanted->second != checkpoint.id) co_return;
  wanted_layers_.erase(wanted);
  const store::Pin near = co_await nearest_layered(checkpoint.parent);
  try {
    co_await background_.run([&] { layers_.build(tree.hash(), near.hash(), /*time_to_merge=*/true); });
  } catch (const Error& error) {
    // Whoever needs it tries again, and gets the error.
    log::info("the layer of checkpoint {} was not made: {}", checkpoint.id, error.what());
  }
  tidy_layers_later();
}

void Vault::tidy_layers_later() {
  background_.post("evicting layers", [this] { layers_.evict(); });
}

}  // namespace cubby::sandbox
