#include "build/import.hpp"

#include "base/rollback.hpp"
#include "build/layers.hpp"
#include "build/trees.hpp"
#include "image/saved.hpp"
#include "image/unpack.hpp"
#include "store/contents.hpp"

namespace cubby::build {

// What it is shows only at its end, so all of it goes into a tree first. For a root, that is the image.
Task<ImagePtr> import_image(Library& library, Order order, ImportRequest request) {
  store::ObjectStore& objects = library.vault().objects();
  const Rollback collect{[&] { library.vault().on_garbage(); }};
  store::Pin files;
  std::optional<image::SavedImage> saved;
  const std::function<void(const Source&)> read = [&](const Source& source) {
    store::ObjectWriter writer(objects);
    store::TreeEditor tree(writer, store::Hash());
    image::unpack(source, tree, writer, {.max_bytes = library.settings().max_size, .keep_going = [&] {
                                           order.feed->keep_going();
                                         }});
    if (tree.children(*tree.find("/")).empty()) fail(Errc::invalid_argument, "it has no files");
    saved = image::find_saved_image(tree, request.selected.empty() ? request.name : request.selected);
    const store::Hash hash = tree.finish(writer);
    writer.commit();
    files = objects.pin(hash);
  };
  co_await feed_reader(request.archive, read);
  if (!saved) {
    store::ImageRecord draft{.name = request.name, .config = "{}"};
    co_return co_await library.add(order, std::move(draft), files);
  }

  LayerStack stack(library, order, saved->description, saved->layers.size());
  for (std::size_t layer = co_await stack.claim(); layer < saved->layers.size(); ++layer) {
    const std::function<Source()> open = [&] {
      return store::contents_source(objects, saved->layers[layer]);
    };
    try {
      co_await stack.push(open);
    } catch (const Error& error) {
      fail(error.code(), "layer {}: {}", layer + 1, error.what());
    }
  }
  co_return co_await stack.finish(request.name, "");
}

}  // namespace cubby::build
