#include "build/pull.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "build/layers.hpp"
#include "build/ways.hpp"
#include "wire/image_name.hpp"

namespace cubby::build {
namespace {

using image::Blob;
using image::Web;

constexpr std::size_t kParallelDownloads = 3;
constexpr int kMaxNesting = 4;

image::Registry::Options registry_of(const wire::ImageName& name, const ImageSettings& settings,
                                     image::Login login) {
  if (name.registry != wire::kDefaultRegistry) {
    const Url server = Url::parse("https://" + name.registry);
    return {.server = server,
            .may_lack_tls =
                gateway::is_loopback(server.host) || std::ranges::count(settings.insecure, name.registry) > 0,
            .login = std::move(login)};
  }
  if (!settings.mirror)
    return {.server = Url::parse(fmt::format("https://registry-1.{}", name.registry)),
            .login = std::move(login)};
  // The client's login is not for the mirror.
  const auto [user, password] = cut(settings.mirror->credentials, ':');
  return {.server = *settings.mirror,
          .login = {.user = std::string(user), .password = std::string(password)}};
}

class Pull {
 public:
  Pull(Library& library, Order order, wire::ImageName name, image::Login login)
      : library_(library),
        order_(std::move(order)),
        name_(std::move(name)),
        registry_(options(std::move(login))) {}

  Task<ImagePtr> run() {
    const auto read = [this] { read_documents(); };
    co_await threads_.run(read);
    LayerStack stack(library_, order_, description_, layers_.size());
    next_ = co_await stack.claim();
    for (std::size_t layer = 0; layer < layers_.size(); ++layer) {
      layers_[layer].file_name = step_key({order_.owner, stack.key(layer), layers_[layer].blob.digest});
      report(layers_[layer], layer < next_ ? "cached" : "waiting", 0);
    }
    const std::size_t first = next_;
    TaskGroup downloads;
    for (std::size_t count = 0; count < kParallelDownloads; ++count)
      downloads.spawn("downloading layers", download_all());
    const std::exception_ptr failure = co_await attempt(unpack_all(stack, first));
    is_over_ = true;
    co_await downloads.join();
    if (failure) std::rethrow_exception(failure);
    co_return co_await stack.finish(name_.text(), digest_);
  }

 private:
  struct Layer {
    Blob blob;
    std::string file_name;
    Fd file;  // once it is whole
  };

  void keep_going() const {
    order_.feed->keep_going();
    if (is_over_) fail(Errc::unavailable, "another layer has failed");
  }

  image::Registry::Options options(image::Login login) {
    image::Registry::Options options = registry_of(name_, library_.settings(), std::move(login));
    options.repository = name_.repository;
    options.keep_going = [this] { keep_going(); };
    options.on_retry = [this](const std::string& reason) { order_.feed->say(reason); };
    return options;
  }

  Web::Hooks web_hooks() const {
    const bool is_trusted =
        order_.is_admin || (name_.registry == wire::kDefaultRegistry && library_.settings().mirror);
    const auto reach = is_trusted ? gateway::Reach::internal : gateway::Reach::world;
    return {.find_way = [this, reach](const Url& url) { return way_to(url, reach, library_.proxies()); },
            .keep_going = [this] { keep_going(); }};
  }

  void report(const Layer& layer, std::string_view state, std::uint64_t done) const {
    order_.feed->post({.kind = Event::Kind::layer,
                       .text = layer.blob.digest,
                       .state = state,
                       .done = done,
                       .total = layer.blob.size});
  }

  // Blocks.
  void read_documents() {
    Web web(web_hooks());
    std::string text = registry_.manifest(web, name_.digest.empty() ? name_.tag : name_.digest);
    digest_ = "sha256:" + store::Hash::of(text).hex();
    if (!name_.digest.empty()) Blob{.digest = name_.digest}.check(text);
    image::Manifest manifest = image::Manifest::parse(text);
    for (int depth = 0; !manifest.choices.empty(); ++depth) {
      if (depth == kMaxNesting) fail(Errc::too_large, "its indexes are nested too deep");
      const Blob chosen = manifest.choose();
      text = registry_.manifest(web, chosen.digest);
      chosen.check(text);
      manifest = image::Manifest::parse(text);
    }
    description_ = image::Description::parse(registry_.small_blob(web, manifest.config));
    std::uint64_t left = library_.settings().max_size;
    for (const Blob& blob : manifest.layers) {
      if (blob.size > left) {
        fail(Errc::too_large, "its layers are over {}; images.max_size in config.yaml sets that limit",
             format_size(library_.settings().max_size));
      }
      left -= blob.size;
      layers_.push_back({.blob = blob});
    }
  }

  // Blocks. What has come stays in its file, for the next pull to go on from.
  Fd download(Web& web, const Layer& layer) {
    Fd file = open_at(library_.downloads(), layer.file_name, O_RDWR | O_CREAT, 0600);
    check(::flock(file.get(), LOCK_EX), "lock a download");
    in_context("layer " + layer.blob.digest, [&] {
      registry_.download(web, layer.blob, file.get(),
                         [&](std::uint64_t done) { report(layer, "downloading", done); });
    });
    return file;
  }

  Task<> download_all() {
    try {
      Web web(web_hooks());
      while (next_ < layers_.size() && !is_over_) {
        Layer& layer = layers_[next_++];
        layer.file = co_await threads_.run([&] { return download(web, layer); });
        changed_.notify();
      }
    } catch (const std::exception&) {
      if (!failure_) failure_ = std::current_exception();
      changed_.notify();
    }
  }

  Source reader_of(const Layer& layer) const {
    return [this, &layer, done = std::uint64_t{0}](std::span<char> buffer) mutable {
      const std::size_t count = read_some(layer.file.get(), buffer, "a download");
      report(layer, "unpacking", done += count);
      return count;
    };
  }

  Task<> unpack_all(LayerStack& stack, std::size_t first) {
    for (Layer& layer : std::span(layers_).subspan(first)) {
      while (!layer.file && !failure_) co_await changed_.wait();
      if (!layer.file) std::rethrow_exception(failure_);
      const std::function<Source()> open = [&] { return reader_of(layer); };
      try {
        co_await stack.push(open);
      } catch (const Error& error) {
        fail(error.code(), "layer {}: {}", layer.blob.digest, error.what());
      }
      ::unlinkat(library_.downloads(), layer.file_name.c_str(), 0);
      layer.file.reset();
      report(layer, "done", layer.blob.size);
    }
  }

  Library& library_;
  Order order_;
  wire::ImageName name_;
  image::Registry registry_;
  std::string digest_;
  image::Description description_;
  std::vector<Layer> layers_;
  std::size_t next_ = 0;  // to download
  std::exception_ptr failure_;
  std::atomic<bool> is_over_ = false;
  Condition changed_;
  Workers threads_{kParallelDownloads};
};

}  // namespace

Task<ImagePtr> pull(Library& library, Order order, std::string name, image::Login login) {
  const wire::ImageName parsed = wire::ImageName::parse(name);
  Pull work(library, std::move(order), parsed, std::move(login));
  try {
    co_return co_await work.run();
  } catch (const Error& error) {
    fail(error.code(), "cannot pull {}: {}", parsed.text(), error.what());
  }
}

Task<ImagePtr> find_or_pull(Library& library, Order order, std::string name) {
  if (ImagePtr image = library.find(order.owner, name)) co_return image;
  const image::Login none;
  co_return co_await pull(library, std::move(order), std::move(name), none);
}

}  // namespace cubby::build
