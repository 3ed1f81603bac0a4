// Stacking an image's layers into a tree, one step for each.
#pragma once

#include "build/library.hpp"

namespace cubby::build {

class LayerStack {
 public:
  LayerStack(Library& library, Order order, const image::Description& description, std::size_t count);

  // Skips the layers that are done already, and waits for whoever is doing the others. Returns the index of
  // the first that is left.
  Task<std::size_t> claim();
  // Puts the next layer on. `open` runs on another thread.
  Task<> push(std::function<Source()> open);
  // Once all are on.
  Task<ImagePtr> finish(std::string name, std::string digest);

  const std::string& key(std::size_t layer) const { return keys_.at(layer); }

 private:
  Task<> skip_to_last_done();

  Library& library_;
  Order order_;
  const image::Description& description_;
  std::vector<std::string> keys_;
  std::vector<std::shared_ptr<void>> turns_;
  std::size_t done_ = 0;
  store::Pin tree_;
};

}  // namespace cubby::build
