#include "build/layers.hpp"

#include "build/trees.hpp"
#include "image/unpack.hpp"

namespace cubby::build {

LayerStack::LayerStack(Library& library, Order order, const image::Description& description,
                       std::size_t count)
    : library_(library), order_(std::move(order)), description_(description), turns_(count) {
  if (description.diff_ids.size() != count) {
    fail(Errc::invalid_argument, "its manifest has {} layers, and its configuration {}", count,
         description.diff_ids.size());
  }
  for (const std::string& id : description.diff_ids)
    keys_.push_back(step_key({"layer", keys_.empty() ? "" : keys_.back(), id}));
}

Task<> LayerStack::skip_to_last_done() {
  for (std::size_t count = keys_.size(); count > done_; --count) {
    const std::optional<Library::Step> step = co_await library_.recall(order_.owner, keys_[count - 1]);
    if (!step) continue;
    tree_ = step->tree;
    while (done_ < count) turns_[done_++].reset();
  }
}

// A key covers those before it, so any two stacks take the turns that they share in the same order.
Task<std::size_t> LayerStack::claim() {
  for (std::size_t layer = 0; layer < keys_.size(); layer = std::max(layer + 1, done_)) {
    turns_[layer] = co_await library_.turn(order_.owner, keys_[layer]);
    // Nobody can do a later layer while we hold an earlier one that is not done.
    if (layer == done_) co_await skip_to_last_done();
  }
  co_return done_;
}

Task<> LayerStack::push(std::function<Source()> open) {
  const std::uint64_t limit = library_.settings().max_size;
  const Edit unpack = [&](store::TreeEditor& files, store::ObjectWriter& writer) {
    const image::Unpacking how{
        .is_layer = true, .max_bytes = limit, .keep_going = [&] { order_.feed->keep_going(); }};
    const std::string found = image::unpack(open(), files, writer, how);
    if (found != description_.diff_ids[done_]) {
      fail(Errc::invalid_argument, "the wrong digest: it should unpack to {}, and not to {}",
           description_.diff_ids[done_], found);
    }
  };
  library_.vault().on_garbage();
  Library::Step step;
  step.tree = co_await edit(library_.vault(), tree_, unpack);
  co_await measure(library_.vault(), step.tree, limit);
  co_await library_.remember(order_.owner, keys_[done_], step);
  tree_ = step.tree;
  turns_[done_++].reset();
}

Task<ImagePtr> LayerStack::finish(std::string name, std::string digest) {
  store::ImageRecord draft{.name = std::move(name),
                           .digest = std::move(digest),
                           .config = description_.config.json,
                           .steps = keys_};
  co_return co_await library_.add(order_, std::move(draft), tree_);
}

}  // namespace cubby::build
