#include "snapshot/archive.hpp"

namespace cubby::snapshot {

void Archiver::add(const Folder& folder, const File& file, const std::string& path) {
  const store::Entry& entry = file.entry;
  if (S_ISSOCK(entry.mode)) return;
  tree::TarEntry described{.path = path,
                           .mode = entry.mode,
                           .uid = entry.uid,
                           .gid = entry.gid,
                           .modified = entry.modified(),
                           .size = entry.size};
  if (entry.is_symlink()) described.symlink = entry.text;
  for (const auto& [name, value] : entry.attributes) described.attributes.emplace_back(name, value);
  if (entry.is_file() && entry.link != 0) {
    const auto [first, is_first] = first_names_.try_emplace(entry.link, path);
    if (!is_first) described.hard_link = first->second;
  }
  if (entry.is_file() && !entry.object) described.data = {{0, entry.size}};
  if (entry.is_file()) {
    store::each_extent(folder.backdrop().objects, entry,
                       [&](const store::Extent& extent, std::uint64_t offset) {
                         if (!extent.object) return;
                         if (described.data.empty() || described.data.back().second != offset)
                           described.data.emplace_back(offset, offset);
                         described.data.back().second += extent.size;
                       });
  }
  tar_.add(described, [&](const Sink& sink) { folder.stream(file, sink); });
}

void Archiver::add_tree(const Located& top, const std::string& path) {
  if (!top.file) return;
  const std::size_t skipped = top.name.empty() ? 0 : top.path().size();
  const auto add_one = [&](const Folder& folder, const File& file) {
    add(folder, file, path + folder.path_of(file.entry.name).substr(skipped));
  };
  if (!top.name.empty()) return each_file(top.folder, *top.file, add_one);
  for (const File& file : top.folder.list()) each_file(top.folder, file, add_one);
}

}  // namespace cubby::snapshot
