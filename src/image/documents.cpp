#include "image/documents.hpp"

#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/text.hpp"
#include "store/hash.hpp"
#include "wire/image_name.hpp"

namespace cubby::image {
namespace {

using nlohmann::json;

constexpr int kMaxDepth = 64;
constexpr std::size_t kMaxConfig = 1_MiB;

// Go writes null for much that is empty.
template <typename T>
T member(const json& object, const char* key) {
  return object.contains(key) && !object[key].is_null() ? object[key].get<T>() : T();
}

std::string checked_digest(std::string digest) {
  if (!wire::is_digest(digest)) fail(Errc::unsupported, "{} is not a SHA-256 digest", in_quotes(digest));
  return digest;
}

Blob read_blob(const json& descriptor) {
  const Blob blob{.digest = checked_digest(descriptor.at("digest")), .size = descriptor.at("size")};
  if (blob.size > kMaxSize) fail(Errc::invalid_argument, "the size of {} is not valid", blob.digest);
  return blob;
}

Manifest::Choice read_choice(const json& descriptor) {
  Manifest::Choice choice{.blob = read_blob(descriptor)};
  if (const auto platform = member<json>(descriptor, "platform"); !platform.empty()) {
    choice.platform =
        member<std::string>(platform, "os") + "/" + member<std::string>(platform, "architecture");
    choice.variant = member<std::string>(platform, "variant");
  }
  for (const char* key : {"io.containerd.image.name", "org.opencontainers.image.ref.name"}) {
    auto name = member<std::string>(member<json>(descriptor, "annotations"), key);
    if (!name.empty()) choice.names.push_back(std::move(name));
  }
  return choice;
}

Blob read_layer(const json& descriptor) {
  const auto type = member<std::string>(descriptor, "mediaType");
  if (!type.empty() && (type.find(".tar") == std::string::npos || type.ends_with("encrypted"))) {
    fail(Errc::unsupported, "it has a layer of type {}, so it is no image that can be run", in_quotes(type));
  }
  return read_blob(descriptor);
}

std::string own_platform() {
  return fmt::format("linux/{}", architecture());
}

std::vector<std::string> strings_in(const json& object, const char* key) {
  if (object.contains(key) && object[key].is_string()) return {object[key]};
  return member<std::vector<std::string>>(object, key);
}

}  // namespace

std::string_view architecture() {
#ifdef __x86_64__
  return "amd64";
#elif defined(__aarch64__)
  return "arm64";
#else
#error "name this architecture as OCI images do"
#endif
}

void read_json(std::string_view text, std::string_view what, const std::function<void(const json&)>& read) {
  const auto bound = [&](int depth, json::parse_event_t /*event*/, const json& /*value*/) {
    if (depth > kMaxDepth) fail(Errc::too_large, "{} is nested more than {} deep", what, kMaxDepth);
    return true;
  };
  try {
    read(json::parse(text, bound));
  } catch (const json::exception& error) {
    const std::string_view reason = trim(cut(error.what(), ']').second);
    fail(Errc::invalid_argument, "{} is not valid: {}", what, printable(reason.substr(0, 200)));
  }
}

void Blob::check(std::string_view bytes) const {
  if (const std::string found = "sha256:" + store::Hash::of(bytes).hex(); found != digest) {
    fail(Errc::invalid_argument, "the wrong digest: what should be {} is {}", digest, found);
  }
}

Manifest Manifest::parse(std::string_view text) {
  Manifest manifest;
  read_json(text, "the manifest", [&](const json& document) {
    if (document.at("schemaVersion") != 2) {
      fail(Errc::unsupported, "the manifest has an old format; push the image again with a current tool");
    }
    if (document.contains("manifests")) {
      for (const json& one : member<json::array_t>(document, "manifests"))
        manifest.choices.push_back(read_choice(one));
      if (manifest.choices.empty()) fail(Errc::not_found, "the index lists no image");
      return;
    }
    manifest.config = read_blob(document.at("config"));
    for (const json& one : member<json::array_t>(document, "layers"))
      manifest.layers.push_back(read_layer(one));
  });
  if (manifest.layers.size() > kMaxLayers) fail(Errc::too_large, "an image can have {} layers", kMaxLayers);
  return manifest;
}

const Blob& Manifest::choose() const {
  const Choice* best = nullptr;
  std::set<std::string> platforms;
  for (const Choice& choice : choices) {
    if (choice.platform != "unknown/unknown") platforms.insert(choice.platform);
    // The lowest variant runs on every processor of the architecture.
    if (choice.platform == own_platform() && (best == nullptr || choice.variant < best->variant))
      best = &choice;
  }
  if (best != nullptr) return best->blob;
  const auto unmarked = std::ranges::find(choices, "", &Choice::platform);
  if (unmarked != choices.end()) return unmarked->blob;
  fail(Errc::unsupported, "it has no image for {}, only for {}", own_platform(),
       printable(join({platforms.begin(), platforms.end()}, ", ").substr(0, 300)));
}

Config Config::parse(std::string_view text) {
  if (text.size() > kMaxConfig)
    fail(Errc::too_large, "the image's settings are over {}", format_size(kMaxConfig));
  Config config{.json = std::string(text)};
  read_json(text, "the image's configuration", [&](const nlohmann::json& object) {
    if (!object.is_object()) fail(Errc::invalid_argument, "the image's configuration is not an object");
    for (const std::string& entry : strings_in(object, "Env")) {
      const auto [name, value] = cut(entry, '=');
      if (!name.empty() && name.size() < entry.size()) config.env[std::string(name)] = value;
    }
    config.user = member<std::string>(object, "User");
    const auto directory = member<std::string>(object, "WorkingDir");
    if (!directory.empty()) config.directory = normal_path("/" + directory);
    config.entrypoint = strings_in(object, "Entrypoint");
    if (config.entrypoint == std::vector<std::string>{""}) config.entrypoint.clear();
    config.command = strings_in(object, "Cmd");
    for (const auto& [path, empty] : member<json::object_t>(object, "Volumes"))
      config.volumes.push_back(path);
  });
  return config;
}

Description Description::parse(std::string_view text) {
  Description description;
  read_json(text, "the image's configuration", [&](const json& document) {
    const std::string platform =
        member<std::string>(document, "os") + "/" + member<std::string>(document, "architecture");
    if (platform != own_platform() && platform != "/") {
      fail(Errc::unsupported, "it is for {}, and this machine is {}", in_quotes(platform), own_platform());
    }
    description.config = Config::parse(json(member<json::object_t>(document, "config")).dump());
    for (std::string& id : strings_in(document.at("rootfs"), "diff_ids"))
      description.diff_ids.push_back(checked_digest(std::move(id)));
  });
  return description;
}

}  // namespace cubby::image
