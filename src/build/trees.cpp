#include "build/trees.hpp"

#include "base/fs.hpp"
#include "base/text.hpp"
#include "image/bare_image.hpp"
#include "snapshot/layer.hpp"
#include "store/reach.hpp"

namespace cubby::build {

using store::TreeEditor;

Task<store::Pin> edit(sandbox::Vault& vault, store::Pin tree, Edit change) {
  const auto work = [&] {
    store::ObjectWriter writer(vault.objects());
    TreeEditor files(writer, tree.hash());
    change(files, writer);
    const store::Hash result = files.finish(writer);
    writer.commit();
    return vault.objects().pin(result);
  };
  Workers thread(1);
  co_return co_await thread.run(work);
}

Task<std::uint64_t> measure(sandbox::Vault& vault, store::Pin tree, std::uint64_t max_bytes) {
  const auto check_size = [&](std::uint64_t bytes, std::uint64_t names) {
    if (bytes <= max_bytes && bytes < kMaxSize && names <= (max_bytes - bytes) / snapshot::kSizeOfAName)
      return;
    fail(Errc::too_large, "its files take more than {}; images.max_size in config.yaml sets that limit",
         format_size(max_bytes));
  };
  const auto add_up = [&] {
    const store::Reach::Summary summary = store::Reach(vault.objects()).add(tree.hash());
    check_size(summary.bytes == kMaxSize ? kMaxSize : 0, summary.entries);
    const std::uint64_t bytes = summary.bytes - TreeEditor(vault.objects(), tree.hash()).repeated_bytes();
    check_size(bytes, summary.entries);
    return bytes;
  };
  co_return co_await vault.workers().run(add_up);
}

void settle(TreeEditor& files) {
  const auto is_deleted = [](const auto& child) { return child.second.entry.is_deleted(); };
  TreeEditor::Node& root = *files.find("/");
  std::erase_if(files.children(root), is_deleted);
  // A layer may lie on that of a tree which has one of these. Its lack would then hide the bare image's.
  for (const auto& [name, mode] : image::kBareDirectories) {
    if (files.child(root, name) == nullptr) files.put(root, {.name = name, .mode = S_IFDIR | mode});
  }
  TreeEditor::Node* etc = files.find("/etc");
  if (etc == nullptr || !etc->entry.is_directory()) return;
  for (const char* name : image::kSuppliedInEtc) {
    files.remove(*etc, name);
    // The bare image's /etc does not show through a link.
    if (etc != files.child(root, "etc"))
      files.put(*etc, {.name = name, .mode = S_IFLNK | 0777U, .text = join_path(image::kSuppliedDir, name)});
  }
}

guest::Account account_in(TreeEditor& files, const std::string& user) {
  return guest::find_account(user, files.read("/etc/passwd", kSmallFileLimit).value_or(""),
                             files.read("/etc/group", kSmallFileLimit).value_or(""));
}

std::string user_to_run_as(TreeEditor& files, const std::string& user) {
  return parse_number<uid_t>(user) && account_in(files, user).name == user ? user + ":0" : user;
}

}  // namespace cubby::build
