// Each owner's images, and the steps that made them.
//
// An image is a tree with settings. A step is the tree that one layer, instruction or install led to, under a
// key that covers all that went into it. An owner finds only their own of both, so knowing a digest gets
// nobody another's files.
#pragma once

#include <map>

#include "build/feed.hpp"
#include "gateway/proxies.hpp"
#include "sandbox/sandbox.hpp"

namespace cubby::build {

struct ImageSettings {
  std::optional<Url> mirror;          // takes the place of the default registry
  std::vector<std::string> insecure;  // registries that may lack TLS
  std::uint64_t max_size = kMaxSize;  // of one image's files, and of all the images of a key that is no admin
};

struct Image {
  store::ImageRecord record;
  sandbox::ImageUse use;
  store::Pin tree;
};
using ImagePtr = std::shared_ptr<const Image>;

// Who asks for a piece of work.
struct Order {
  std::string owner;
  bool is_admin = false;
  std::shared_ptr<Feed> feed;
};

// A hash of the parts, each of which is taken whole.
std::string step_key(const std::vector<std::string>& parts);

class Library {
 public:
  using SandboxPtr = std::shared_ptr<sandbox::Sandbox>;
  struct Hooks {
    // A throwaway sandbox on that tree, within the owner's rights.
    std::function<Task<SandboxPtr>(std::string owner, sandbox::Settings, store::Hash tree)> open_sandbox;
    std::function<void(const SandboxPtr&)> discard_sandbox;
  };

  Library(const std::string& home, ImageSettings settings, const sandbox::Context& context, Hooks hooks);
  // Call before anything else.
  void load();
  // Calls off all work, and refuses more.
  void stop();

  const ImageSettings& settings() const { return settings_; }
  const Hooks& hooks() const { return hooks_; }
  sandbox::Vault& vault() const { return context_.vault; }
  const gateway::Proxies& proxies() const { return context_.commons.proxies; }
  int downloads() const { return downloads_.get(); }
  // A feed that stop() reaches.
  std::shared_ptr<Feed> new_feed(bool has_reader);

  // Null if there is none. The second throws instead.
  ImagePtr find(const std::string& owner, const std::string& name) const;
  ImagePtr get(const std::string& owner, const std::string& name) const;
  std::vector<ImagePtr> list(const std::string& owner) const;
  // Gives it the name, once it is whole and durable. Of the draft it takes the name, digest, config and
  // steps.
  Task<ImagePtr> add(Order order, store::ImageRecord draft, store::Pin tree);
  // One that another home has made. The caller has its tree pinned.
  Task<> adopt(store::ImageRecord record);
  // Sandboxes that started from it keep their files.
  Task<> remove(ImagePtr image);
  // Makes it ready to mount.
  Task<snapshot::LayerCache::Lease> lay_out(ImagePtr image) const;

  struct Step {
    store::Pin tree;
    std::string basis;
  };
  Task<std::optional<Step>> recall(std::string owner, std::string key) const;
  Task<> remember(std::string owner, std::string key, Step step) const;
  // Held by whoever does a step, so that another who wants it waits and then finds it done.
  Task<std::shared_ptr<void>> turn(std::string owner, std::string key);
  // Of that owner, or of all.
  Task<> forget_steps(std::optional<std::string> owner) const;
  // Forgets old steps, and deletes old unfinished downloads; if `thorough`, all that no image needs.
  Task<> expire(bool thorough) const;

 private:
  using Key = std::pair<std::string, std::string>;  // owner, name

  ImagePtr open(store::ImageRecord record) const;
  void check_room(const Order& order, const store::ImageRecord& record) const;

  ImageSettings settings_;
  const sandbox::Context& context_;
  Hooks hooks_;
  Fd downloads_;
  std::map<Key, ImagePtr> images_;
  std::map<Key, std::weak_ptr<Turnstile>> turnstiles_;
  Turnstile naming_;
  std::vector<std::weak_ptr<Feed>> feeds_;
  bool stopping_ = false;
};

}  // namespace cubby::build
