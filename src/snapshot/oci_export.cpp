#include "snapshot/oci_export.hpp"

#include <zlib.h>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "image/documents.hpp"
#include "snapshot/archive.hpp"

namespace cubby::snapshot {
namespace {

using nlohmann::json;

class Gzip {
 public:
  explicit Gzip(Sink sink) : sink_(std::move(sink)) {
    constexpr int kWithGzipHeader = MAX_WBITS + 16;
    if (deflateInit2(&stream_, 3, Z_DEFLATED, kWithGzipHeader, 8, Z_DEFAULT_STRATEGY) != Z_OK)
      fail(Errc::internal, "cannot start zlib");
  }
  Gzip(const Gzip&) = delete;
  Gzip& operator=(const Gzip&) = delete;
  ~Gzip() { deflateEnd(&stream_); }

  void add(std::string_view data, int flush = Z_NO_FLUSH) {
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(data.data()));
    stream_.avail_in = static_cast<uInt>(data.size());
    do {
      stream_.next_out = reinterpret_cast<Bytef*>(buffer_.data());
      stream_.avail_out = static_cast<uInt>(buffer_.size());
      deflate(&stream_, flush);
      sink_({buffer_.data(), buffer_.size() - stream_.avail_out});
    } while (stream_.avail_out == 0);
  }
  void finish() { add("", Z_FINISH); }

 private:
  Sink sink_;
  z_stream stream_{};
  std::vector<char> buffer_ = std::vector<char>(64_KiB);
};

struct Layer {
  image::Blob blob;
  std::string diff_id;
};

Layer write_layer_to(int file, const Backdrop& backdrop, const store::Hash& tree, const Progress& progress) {
  store::Hasher plain;
  store::Hasher packed;
  std::uint64_t size = 0;
  Gzip gzip([&](std::string_view data) {
    packed.add(data);
    write_at(file, std::exchange(size, size + data.size()), data, "a layer");
  });
  Archiver archiver(
      [&, bytes = std::uint64_t{0}](std::string_view data) mutable {
        progress(bytes += data.size());
        plain.add(data);
        gzip.add(data);
      },
      tree::Fidelity::root);
  const Folder root(backdrop, tree);
  for (const File& top : root.list()) {
    each_file(root, top, [&](const Folder& folder, const File& one) {
      const std::string path = folder.path_of(one.entry.name);
      if (one.entry.name.starts_with(".wh."))
        fail(Errc::unsupported, "an OCI image cannot have {}: such a name marks a deletion", printable(path));
      // The image's only files are the links to those that Cubby supplies.
      if (!one.in_image || one.entry.is_directory()) archiver.add(folder, one, path.substr(1));
    });
  }
  archiver.finish();
  gzip.finish();
  return {.blob = {.digest = "sha256:" + packed.finish().hex(), .size = size},
          .diff_id = "sha256:" + plain.finish().hex()};
}

std::string path_of(const json& descriptor) {
  return fmt::format("blobs/sha256/{}",
                     cut(descriptor.at("digest").get_ref<const std::string&>(), ':').second);
}

json descriptor_of(std::string_view kind, const image::Blob& blob) {
  return {{"mediaType", fmt::format("application/vnd.oci.image.{}", kind)},
          {"digest", blob.digest},
          {"size", blob.size}};
}

json add_document(tree::TarWriter& tar, std::string_view kind, const json& document) {
  const std::string text = document.dump();
  json descriptor =
      descriptor_of(kind, {.digest = "sha256:" + store::Hash::of(text).hex(), .size = text.size()});
  tar.add_text(path_of(descriptor), text);
  return descriptor;
}

}  // namespace

void write_oci_image(const Backdrop& backdrop, const store::Hash& tree, const std::string& name,
                     const std::string& config, int scratch, const Progress& progress, const Sink& sink) {
  const Layer layer = write_layer_to(scratch, backdrop, tree, progress);
  const json layer_descriptor = descriptor_of("layer.v1.tar+gzip", layer.blob);
  const std::uint64_t size = layer.blob.size;

  tree::TarWriter tar(sink);
  tar.add_text("oci-layout", R"({"imageLayoutVersion":"1.0.0"})");
  tar.add({.path = path_of(layer_descriptor), .mode = S_IFREG | 0644, .size = size, .data = {{0, size}}},
          [&](const Sink& contents) {
            for (std::uint64_t at = 0; at < size; at += 1_MiB)
              contents(read_at(scratch, at, 1_MiB, "a layer"));
          });
  const std::string now = format_time(wall_now());
  const json description = add_document(tar, "config.v1+json",
                                        {{"created", now},
                                         {"os", "linux"},
                                         {"architecture", image::architecture()},
                                         {"config", json::parse(config)},
                                         {"rootfs", {{"type", "layers"}, {"diff_ids", {layer.diff_id}}}},
                                         {"history", {{{"created", now}, {"created_by", "cubby export"}}}}});
  json manifest = add_document(tar, "manifest.v1+json",
                               {{"schemaVersion", 2},
                                {"mediaType", "application/vnd.oci.image.manifest.v1+json"},
                                {"config", description},
                                {"layers", json::array({layer_descriptor})}});
  manifest["annotations"] = {{"org.opencontainers.image.ref.name", "latest"}};
  tar.add_text("index.json", json{{"schemaVersion", 2}, {"manifests", json::array({manifest})}}.dump());
  const json for_docker{{"Config", path_of(description)},
                        {"RepoTags", json::array({name + ":latest"})},
                        {"Layers", json::array({path_of(layer_descriptor)})}};
  tar.add_text("manifest.json", json::array({for_docker}).dump());
  tar.finish();
}

}  // namespace cubby::snapshot
