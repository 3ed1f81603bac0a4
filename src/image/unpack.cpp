#include "image/unpack.hpp"

#include <linux/capability.h>

#include <algorithm>
#include <set>

#include <climits>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "image/decompress.hpp"
#include "store/contents.hpp"
#include "tree/tar_reader.hpp"

namespace cubby::image {
namespace {

using store::Entry;
using store::TreeEditor;
using Node = TreeEditor::Node;

constexpr std::string_view kWhiteout = ".wh.";
constexpr std::string_view kOpaque = ".wh..wh..opq";
constexpr std::size_t kMaxAttributes = 64_KiB;
constexpr std::size_t kMaxEarlyLinks = 10'000;
constexpr int kMaxLinkChain = 40;
constexpr std::size_t kBlock = 512;

// As a checkpoint has them: for whichever root the sandbox has.
std::string without_root_id(std::string capabilities) {
  if (capabilities.size() != XATTR_CAPS_SZ_3) return capabilities;
  capabilities.resize(XATTR_CAPS_SZ_2);
  capabilities[3] = VFS_CAP_REVISION_2 >> VFS_CAP_REVISION_SHIFT;
  return capabilities;
}

Entry describe(const tree::TarEntry& header) {
  Entry entry{.mode = header.mode,
              .uid = header.uid,
              .gid = header.gid,
              .modified_s = static_cast<std::uint64_t>(header.modified.tv_sec),
              .modified_ns = static_cast<std::uint32_t>(header.modified.tv_nsec)};
  if (entry.is_symlink()) {
    entry.mode = S_IFLNK | 0777U;
    entry.text = header.symlink;
    if (entry.text.empty() || entry.text.size() >= PATH_MAX)
      fail(Errc::invalid_argument, "its target is not valid");
  }
  std::size_t size = 0;
  for (const auto& [name, value] : header.attributes) {
    if (!tree::is_kept_attribute(name) || (!entry.is_file() && !entry.is_directory())) continue;
    entry.attributes.push_back(
        {.name = name, .value = name == "security.capability" ? without_root_id(value) : value});
    size += name.size() + value.size();
  }
  if (size > kMaxAttributes) fail(Errc::too_large, "its attributes are over {}", format_size(kMaxAttributes));
  return entry;
}

class Unpacker {
 public:
  Unpacker(TreeEditor& tree, store::ObjectWriter& writer, const Unpacking& how)
      : tree_(tree), writer_(writer), how_(how) {}

  void run(const Source& source) {
    tree_.forget_freshness();
    tree::TarReader tar(source);
    while (const auto header = tar.next()) {
      in_context(in_quotes(header->path), [&] { take(*header, tar); });
    }
    // One may lead to another.
    for (int pass = 0; pass < kMaxLinkChain; ++pass) {
      how_.keep_going();
      std::erase_if(early_links_, [&](const auto& early) { return link(early.first, early.second); });
    }
    for (const auto& [path, target] : early_links_) {
      fail(Errc::invalid_argument, "{} is a hard link to {}, which is missing", in_quotes(path),
           in_quotes(target));
    }
  }

 private:
  std::string place_of(const std::string& name) const {
    if (name.size() >= PATH_MAX) fail(Errc::too_large, "the path is longer than {} bytes", PATH_MAX - 1);
    std::ptrdiff_t depth = 0;
    for (const std::string_view part : split(name, '/')) {
      if (!part.empty() && part != ".") depth += part == ".." ? -1 : 1;
      if (depth < 0) fail(Errc::invalid_argument, "{} leads out of the image", in_quotes(name));
    }
    return normal_path(fmt::format("{}/{}", how_.directory, name));
  }

  void take(const tree::TarEntry& header, tree::TarReader& tar) {
    const std::string path = place_of(header.path);
    const std::string name = base_name(path);
    if (how_.is_layer && name.starts_with(kWhiteout)) return white_out(dir_name(path), name);
    // AUFS keeps its own records in such directories.
    if (how_.is_layer && path.starts_with("/.wh..wh.")) return;
    early_links_.erase(path);
    if (!header.hard_link.empty()) {
      const std::string target = place_of(header.hard_link);
      if (!link(path, target)) early_links_[path] = target;
      if (early_links_.size() > kMaxEarlyLinks)
        fail(Errc::too_large, "too many hard links come before their files");
      return;
    }
    Entry entry = describe(header);
    if (how_.adjust) how_.adjust(entry);
    if (path == how_.directory) return entry.is_directory() ? set_top(std::move(entry)) : void();
    entry.name = name;
    Node& directory = tree_.make_directories(dir_name(path));
    if (entry.is_file()) {
      if (header.stored_size() > how_.max_bytes)
        fail(Errc::too_large, "it is larger than the limit of {}", format_size(how_.max_bytes));
      store::ContentsWriter contents(writer_, header.size);
      tar.read([&](std::uint64_t offset, std::string_view data) { contents.add(offset, data); });
      contents.finish(entry);
    } else if (!entry.is_directory() && !entry.is_symlink() && !S_ISFIFO(entry.mode)) {
      if (devices_.size() < kMaxEarlyLinks) devices_.insert(path);
      return tree_.remove(directory, name);
    }
    tree_.put(directory, std::move(entry));
  }

  void set_top(Entry entry) {
    Entry& top = tree_.make_directories(how_.directory).entry;
    std::tie(entry.name, entry.object, entry.depth, entry.link) =
        std::tie(top.name, top.object, top.depth, top.link);
    top = std::move(entry);
  }

  // False if there is no such target. A link to a device is dropped with it.
  bool link(const std::string& path, const std::string& target) {
    Node* file = tree_.find(target, /*follow=*/false);
    if (file == nullptr) return devices_.contains(target);
    if (file->entry.is_directory() || path == "/")
      fail(Errc::invalid_argument, "a directory cannot have a hard link");
    Entry entry = tree_.another_name(*file, base_name(path));
    tree_.put(tree_.make_directories(dir_name(path)), std::move(entry));
    return true;
  }

  void white_out(const std::string& parent, const std::string& mark) {
    Node* directory = tree_.find(parent);
    if (directory == nullptr || !directory->entry.is_directory()) return;
    if (mark == kOpaque) return drop_all_old(tree_.make_directories(parent));
    drop_old(*directory, mark.substr(kWhiteout.size()));
  }

  // A whiteout spares what its own layer has put there, whichever came first.
  // NOLINTBEGIN(misc-no-recursion): TreeEditor::kMaxDepth bounds it
  void drop_old(Node& directory, const std::string& name) {
    Node* node = tree_.child(directory, name);
    if (node != nullptr && node->is_fresh) return drop_all_old(*node);
    tree_.remove(directory, name);
  }

  void drop_all_old(Node& directory) {
    if (!cleared_.insert(&directory).second) return;
    std::vector<std::string> names;
    for (const auto& [name, child] : tree_.children(directory)) names.push_back(name);
    for (const std::string& name : names) drop_old(directory, name);
  }
  // NOLINTEND(misc-no-recursion)

  TreeEditor& tree_;
  store::ObjectWriter& writer_;
  const Unpacking& how_;
  std::map<std::string, std::string> early_links_;  // their targets, by their paths
  std::set<std::string> devices_;
  // These have nothing old beneath them, and nor has a new node that takes the address of one.
  std::set<const Node*> cleared_;
};

// Some tools end a layer with its last file's last byte, or write nothing for an empty one. A layer that was
// cut short shows by its digest.
Source padded(Source layer) {
  return [layer = std::move(layer), size = std::uint64_t{0}](std::span<char> buffer) mutable {
    std::size_t count = layer(buffer);
    if (count == 0 && (size == 0 || size % kBlock != 0)) {
      count = std::min(buffer.size(), kBlock - size % kBlock);
      std::ranges::fill(buffer.first(count), '\0');
    }
    size += count;
    return count;
  };
}

}  // namespace

std::string unpack(const Source& archive, TreeEditor& tree, store::ObjectWriter& writer,
                   const Unpacking& how) {
  const Source undone = decompressed([&](std::span<char> buffer) {
    how.keep_going();
    return archive(buffer);
  });
  store::Hasher hasher;
  std::uint64_t size = 0;
  Source plain = [&](std::span<char> buffer) {
    how.keep_going();
    const std::size_t count = undone(buffer);
    size += count;
    if (size > how.max_bytes) {
      fail(Errc::too_large, "it unpacks to more than the limit of {}", format_size(how.max_bytes));
    }
    hasher.add({buffer.data(), count});
    return count;
  };
  if (how.is_layer) plain = padded(read_ahead(std::move(plain)));
  Unpacker(tree, writer, how).run(plain);
  std::vector<char> rest(64_KiB);
  while (plain(rest) > 0) continue;
  return "sha256:" + hasher.finish().hex();
}

bool is_archive(const Source& file) {
  try {
    return tree::TarReader(decompressed([&](std::span<char> buffer) { return file(buffer); }))
        .next()
        .has_value();
  } catch (const Error& error) {
    if (error.code() != Errc::invalid_argument) throw;
    return false;
  }
}

}  // namespace cubby::image
