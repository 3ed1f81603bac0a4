#include "image/saved.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "wire/image_name.hpp"

namespace cubby::image {
namespace {

using store::TreeEditor;
using Names = std::vector<std::string>;

constexpr int kMaxNesting = 4;

std::string path_of(const Blob& blob) {
  return fmt::format("blobs/sha256/{}", cut(blob.digest, ':').second);
}

store::Entry file_at(TreeEditor& files, const std::string& path) {
  const TreeEditor::Node* node = files.find(path);
  if (node == nullptr || !node->entry.is_file())
    fail(Errc::invalid_argument, "it lacks its file {}", in_quotes(path));
  return node->entry;
}

std::string read_document(TreeEditor& files, const std::string& path) {
  file_at(files, path);
  return files.read(path, kMaxDocument).value_or("");
}

std::string read_blob(TreeEditor& files, const Blob& blob) {
  std::string bytes = read_document(files, path_of(blob));
  blob.check(bytes);
  return bytes;
}

// A layout may know an image by its tag alone.
bool goes_by(const Names& names, const std::string& wanted) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    try {
      const wire::ImageName own = wire::ImageName::parse(wanted);
      return name == wanted || name == own.tag || wire::ImageName::parse(name).text() == own.text();
    } catch (const Error&) {
      return name == wanted;
    }
  });
}

// Those that have the wanted name, or all if they have only one name between them.
template <typename Candidate>
std::vector<Candidate> narrow(std::vector<Candidate> candidates, const std::string& wanted) {
  const auto is_alike = [&](const Candidate& one) { return one.names == candidates[0].names; };
  if (!candidates.empty() && std::ranges::all_of(candidates, is_alike)) return candidates;
  Names all;
  for (const Candidate& one : candidates)
    all.push_back(one.names.empty() ? "one with no name" : one.names[0]);
  std::erase_if(candidates, [&](const Candidate& one) { return !goes_by(one.names, wanted); });
  if (candidates.empty()) {
    fail(Errc::invalid_argument, "it has {} ({}); choose one with --select", count_of(all.size(), "image"),
         printable(join(all, ", ").substr(0, 1000)));
  }
  return candidates;
}

SavedImage read_layout(TreeEditor& files, const std::string& wanted) {
  Manifest manifest = Manifest::parse(read_document(files, "index.json"));
  if (!manifest.choices.empty()) manifest.choices = narrow(std::move(manifest.choices), wanted);
  for (int depth = 0; !manifest.choices.empty(); ++depth) {
    if (depth == kMaxNesting) fail(Errc::too_large, "its indexes are nested too deep");
    manifest = Manifest::parse(read_blob(files, manifest.choose()));
  }
  SavedImage image{.description = Description::parse(read_blob(files, manifest.config))};
  for (const Blob& layer : manifest.layers) image.layers.push_back(file_at(files, path_of(layer)));
  return image;
}

struct Listed {
  Names names;
  std::string config;
  Names layers;
};

// None if it is some other file of that name, in a root file system.
std::vector<Listed> read_docker_list(TreeEditor& files) {
  std::vector<Listed> listed;
  try {
    read_json(read_document(files, "manifest.json"), "", [&](const nlohmann::json& document) {
      for (const nlohmann::json& one : document) {
        const nlohmann::json tags = one.value("RepoTags", nlohmann::json());
        listed.push_back({.names = tags.is_null() ? Names() : tags.get<Names>(),
                          .config = one.at("Config"),
                          .layers = one.at("Layers")});
      }
    });
  } catch (const Error& error) {
    if (error.code() == Errc::damaged) throw;
    listed.clear();
  }
  return listed;
}

}  // namespace

std::optional<SavedImage> find_saved_image(TreeEditor& files, const std::string& wanted) {
  const std::vector<Listed> listed = read_docker_list(files);
  if (listed.empty())
    return files.find("oci-layout") != nullptr ? std::optional(read_layout(files, wanted)) : std::nullopt;
  const Listed chosen = narrow(listed, wanted).at(0);
  if (chosen.layers.size() > kMaxLayers) fail(Errc::too_large, "an image can have {} layers", kMaxLayers);
  SavedImage image{.description = Description::parse(read_document(files, chosen.config))};
  for (const std::string& path : chosen.layers) image.layers.push_back(file_at(files, path));
  return image;
}

}  // namespace cubby::image
