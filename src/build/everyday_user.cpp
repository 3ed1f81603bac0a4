#include "build/everyday_user.hpp"

#include <array>
#include <set>

#include "base/fs.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "build/trees.hpp"
#include "store/contents.hpp"

namespace cubby::build {
namespace {

using store::Entry;
using store::TreeEditor;

constexpr std::uint32_t kFirstId = 1000;
constexpr std::array kLocalDirectories{"", "/bin", "/include", "/lib", "/share", "/src"};

class Furnisher {
 public:
  Furnisher(TreeEditor& files, store::ObjectWriter& writer) : files_(files), writer_(writer) {}

  void put_file(const std::string& path, std::string_view contents, std::uint32_t mode) {
    Entry entry{.name = base_name(path), .mode = S_IFREG | mode};
    store::store_contents(writer_, contents, entry);
    files_.put(files_.make_directories(dir_name(path)), std::move(entry));
  }

  void add_tools(bool has_sudo, bool lacks_python) {
    for (const char* name : kLocalDirectories)
      files_.make_directories(std::string("/usr/local") + name).entry.mode = S_IFDIR | 0777U;
    // Ours hands over to the image's wherever that can work.
    if (has_sudo) put_file("/etc/sudoers.d/user", "user ALL=(ALL:ALL) NOPASSWD: ALL\n", 0440);
    put_file("/usr/local/bin/sudo", read_file(AT_FDCWD, sibling_program("cubby-guest"), 256_MiB), 04755);
    if (lacks_python) {
      files_.put(*files_.find("/usr/local/bin"),
                 {.name = "python", .mode = S_IFLNK | 0777U, .text = "/usr/bin/python3"});
    }
  }

  void add_account(bool single_id) {
    const std::uint32_t gid =
        find_or_add("/etc/group", [](std::uint32_t id) { return fmt::format("{}:", id); });
    const std::uint32_t uid = find_or_add("/etc/passwd", [&](std::uint32_t id) {
      return fmt::format("{}:{}::{}:/bin/bash", id, gid, kEverydayHome);
    });
    if (const TreeEditor::Node* shadow = files_.find("/etc/shadow"); shadow != nullptr)
      find_or_add("/etc/shadow", [](std::uint32_t /*id*/) { return "1::::::"; }, "*");
    if (files_.find(kEverydayHome) != nullptr) return;
    const auto hand_over = [&](Entry& entry) {
      entry.uid = single_id ? 0 : uid;
      entry.gid = single_id ? 0 : gid;
    };
    hand_over(files_.make_directories(kEverydayHome).entry);
    if (const TreeEditor::Node* skeleton = files_.find("/etc/skel");
        skeleton != nullptr && skeleton->entry.is_directory())
      files_.graft_contents(kEverydayHome, Entry(skeleton->entry), hand_over);
  }

 private:
  // Returns the number in the user's row of that table. `rest` makes what follows the password in a new one.
  std::uint32_t find_or_add(const std::string& path, const std::function<std::string(std::uint32_t)>& rest,
                            std::string_view password = "x") {
    std::string table = files_.read(path, kSmallFileLimit).value_or("");
    std::set<std::uint32_t> taken;
    for (const std::string_view line : split(table, '\n')) {
      const auto row = split(line, ':');
      const std::uint32_t id = row.size() > 2 ? parse_number<std::uint32_t>(row[2]).value_or(0) : 0;
      if (row[0] == kEverydayUser) return id;
      taken.insert(id);
    }
    std::uint32_t id = kFirstId;
    while (taken.contains(id)) ++id;
    if (!table.empty() && !table.ends_with('\n')) table += '\n';
    table += fmt::format("{}:{}:{}\n", kEverydayUser, password, rest(id));
    const TreeEditor::Node* old = files_.find(path);
    put_file(path, table, old != nullptr ? old->entry.mode & 0777U : 0644);
    return id;
  }

  TreeEditor& files_;
  store::ObjectWriter& writer_;
};

}  // namespace

Task<store::Pin> add_everyday_user(sandbox::Vault& vault, ImagePtr image, bool single_id) {
  const Edit furnish = [&](TreeEditor& files, store::ObjectWriter& writer) {
    const auto has = [&](const char* path) {
      return image ? files.find(path) != nullptr : exists(AT_FDCWD, path);
    };
    Furnisher furnisher(files, writer);
    // The host image has the account already.
    if (image) furnisher.add_account(single_id);
    furnisher.add_tools(image && has("/usr/bin/sudo") && !single_id,
                        has("/usr/bin/python3") && !has("/usr/bin/python") && !has("/usr/local/bin/python"));
  };
  const store::Pin start = image ? image->tree : store::Pin();
  co_return co_await edit(vault, start, furnish);
}

}  // namespace cubby::build
