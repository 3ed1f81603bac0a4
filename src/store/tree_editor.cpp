#include "store/tree_editor.hpp"

#include <algorithm>
#include <atomic>
#include <deque>

#include <climits>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "store/contents.hpp"

// NOLINTBEGIN(misc-no-recursion): kMaxTreeDepth bounds it
namespace cubby::store {
namespace {

using Node = TreeEditor::Node;

// About two million ordinary names.
constexpr std::uint64_t kMaxMemory = 768_MiB;
// While all editors together have more than the first, none may grow beyond the second.
constexpr std::uint64_t kMaxMemoryOfAll = 2 * kMaxMemory;
constexpr std::uint64_t kAssuredMemory = 16_MiB;
constexpr int kMaxLinks = 40;

std::atomic<std::uint64_t>& memory_of_all() {
  static std::atomic<std::uint64_t> bytes;
  return bytes;
}

void clear_freshness(Node& node) {
  if (!std::exchange(node.is_fresh, false)) return;
  for (auto& [name, child] : node.children) clear_freshness(child);
}

}  // namespace

TreeEditor::~TreeEditor() {
  memory_of_all() -= memory_;
}

void TreeEditor::count(const Entry& entry) {
  std::uint64_t bytes = sizeof(Node) + 64 + 2 * entry.name.size() + entry.text.size();
  for (const auto& [name, value] : entry.attributes) bytes += sizeof(Attribute) + name.size() + value.size();
  memory_ += bytes;
  const std::uint64_t of_all = memory_of_all() += bytes;
  if (of_all > kMaxMemoryOfAll && memory_ > kAssuredMemory)
    fail(Errc::unavailable, "too many large images are being made at once; try again later");
  if (memory_ > kMaxMemory)
    fail(Errc::too_large, "there are too many files: their names and attributes take over {}",
         format_size(kMaxMemory));
}

std::map<std::string, Node>& TreeEditor::children(Node& directory) {
  if (directory.entry.is_directory() && !std::exchange(directory.is_loaded, true)) {
    const Directory listing(objects_, &directory.entry);
    for (const Entry* entry : listing.entries()) {
      count(*entry);
      directory.children.emplace_hint(directory.children.end(), entry->name, Node{.entry = *entry});
    }
  }
  return directory.children;
}

Node* TreeEditor::child(Node& directory, const std::string& name) {
  const auto found = children(directory).find(name);
  return found == directory.children.end() || found->second.entry.is_deleted() ? nullptr : &found->second;
}

std::string TreeEditor::resolve(const std::string& path, bool follow) {
  std::vector<std::string> reached;
  std::vector<Node*> nodes{&root_};
  std::deque<std::string_view> ahead;
  const auto prepend = [&](std::string_view text) {
    const auto parts = split(text, '/');
    ahead.insert(ahead.begin(), parts.begin(), parts.end());
  };
  prepend(path);
  for (int links = 0; !ahead.empty();) {
    std::string name(ahead.front());
    ahead.pop_front();
    if (name == ".." && !reached.empty()) {
      reached.pop_back();
      nodes.pop_back();
    }
    if (name.empty() || name == "." || name == "..") continue;
    auto* const next = nodes.back() != nullptr ? child(*nodes.back(), name) : nullptr;
    if (next != nullptr && next->entry.is_symlink() && (follow || !ahead.empty())) {
      if (++links > kMaxLinks) fail(Errc::invalid_argument, "{} has a loop of links", in_quotes(path));
      if (next->entry.text.starts_with('/')) {
        reached.clear();
        nodes.resize(1);
      }
      prepend(next->entry.text);
      continue;
    }
    if (reached.size() == kMaxDepth)
      fail(Errc::too_large, "{} is more than {} levels deep", in_quotes(path), kMaxDepth);
    reached.push_back(std::move(name));
    nodes.push_back(next);
  }
  return "/" + join(reached, "/");
}

Node* TreeEditor::find(const std::string& path, bool follow) {
  const std::string real = resolve(path, follow);
  Node* node = &root_;
  for (const std::string_view name : split(real, '/')) {
    if (node != nullptr && !name.empty()) node = child(*node, std::string(name));
  }
  return node;
}

std::optional<std::string> TreeEditor::read(const std::string& path, std::size_t limit) {
  const Node* node = find(path);
  if (node == nullptr || !node->entry.is_file()) return std::nullopt;
  if (node->entry.size > limit) fail(Errc::too_large, "{} is larger than {}", path, format_size(limit));
  std::string whole(node->entry.size, '\0');
  read_contents(objects_, node->entry, [&](std::uint64_t offset, std::string_view data) {
    whole.replace(offset, data.size(), data);
  });
  return whole;
}

Node& TreeEditor::make_directories(const std::string& path, const Entry& model) {
  const std::string real = resolve(path, /*follow=*/true);
  Node* node = &root_;
  for (const std::string_view name : split(real, '/')) {
    if (!name.empty()) {
      Node* next = child(*node, std::string(name));
      if (next != nullptr && !next->entry.is_directory()) {
        fail(Errc::invalid_argument, "{} on the way to {} is not a directory", in_quotes(name),
             in_quotes(path));
      }
      if (next == nullptr) {
        Entry entry = model;
        entry.name = name;
        next = &put(*node, std::move(entry));
      }
      node = next;
    }
    node->is_fresh = true;
  }
  return *node;
}

Node& TreeEditor::put(Node& directory, Entry entry) {
  if (entry.name.size() > NAME_MAX || entry.name.find('\0') != std::string::npos)
    fail(Errc::invalid_argument, "{} cannot be a file's name", in_quotes(entry.name));
  count(entry);
  Node& node = children(directory)[entry.name];
  node.is_fresh = true;
  if (node.entry.is_directory() && entry.is_directory()) {
    std::tie(entry.object, entry.depth, entry.link) =
        std::tie(node.entry.object, node.entry.depth, node.entry.link);
  } else {
    has_changed_links_ = has_changed_links_ || node.entry.link != 0 || entry.link != 0;
    node.children.clear();
    node.is_loaded = entry.is_directory();
  }
  node.entry = std::move(entry);
  return node;
}

Entry TreeEditor::another_name(Node& file, std::string name) {
  if (file.entry.link == 0) file.entry.link = last_link_ += 2;
  Entry entry = file.entry;
  entry.name = std::move(name);
  return entry;
}

void TreeEditor::remove(Node& directory, const std::string& name) {
  if (const auto node = children(directory).extract(name))
    has_changed_links_ |= node.mapped().entry.link != 0;
}

struct TreeEditor::Grafting {
  const std::function<void(Entry&)>& adjust;
  // A link's number in the other tree may stand for another file here.
  std::map<std::uint64_t, std::uint64_t> links;
  // What goes through a symbolic link waits its turn: it could replace a directory that is being filled.
  std::deque<std::pair<std::string, Entry>> waiting;
};

void TreeEditor::graft(const std::string& directory, const Entry& source,
                       const std::function<void(Entry&)>& adjust) {
  Grafting grafting{.adjust = adjust, .waiting = {{directory, source}}};
  graft_waiting(grafting);
}

void TreeEditor::graft_contents(const std::string& directory, const Entry& source,
                                const std::function<void(Entry&)>& adjust) {
  Grafting grafting{.adjust = adjust};
  const Directory listing(objects_, &source);
  for (const Entry* entry : listing.entries()) grafting.waiting.emplace_back(directory, *entry);
  graft_waiting(grafting);
}

void TreeEditor::graft_waiting(Grafting& grafting) {
  for (; !grafting.waiting.empty(); grafting.waiting.pop_front()) {
    const auto& [path, entry] = grafting.waiting.front();
    Node& node = make_directories(path);
    graft(resolve(path, /*follow=*/true), node, entry, grafting);
  }
}

void TreeEditor::graft(const std::string& path, Node& directory, Entry source, Grafting& grafting) {
  if (source.is_deleted()) return;
  if (grafting.adjust) grafting.adjust(source);
  if (!source.is_directory()) {
    if (source.link != 0)
      source.link = grafting.links.try_emplace(source.link, last_link_ += 2).first->second;
    put(directory, std::move(source));
    return;
  }
  const Node* old = child(directory, source.name);
  if (old == nullptr && !grafting.adjust && source.link == 0) {
    directory.children[source.name] = {.entry = source, .is_fresh = true};
    return;
  }
  const std::string inner = join_path(path, source.name);
  const Directory listing(objects_, &source);
  const Node* target = old != nullptr && old->entry.is_symlink() ? find(inner) : nullptr;
  if (target != nullptr && target->entry.is_directory()) {
    for (const Entry* entry : listing.entries()) grafting.waiting.emplace_back(inner, *entry);
    return;
  }
  std::tie(source.object, source.depth, source.link) = std::tuple(Hash(), 0, 0);
  Node& node = put(directory, std::move(source));
  for (const Entry* entry : listing.entries()) graft(inner, node, *entry, grafting);
}

void TreeEditor::replace(const std::string& path, std::optional<Entry> source) {
  const std::string real = resolve(path, /*follow=*/false);
  if (real == "/") fail(Errc::invalid_argument, "the root cannot be replaced");
  if (Node* parent = find(dir_name(real))) remove(*parent, base_name(real));
  if (!source) return;
  source->name = base_name(real);
  graft(dir_name(real), *source);
}

void TreeEditor::forget_freshness() {
  clear_freshness(root_);
}

void TreeEditor::each_link(Node& node, const std::string& path,
                           const std::function<void(const std::string&, Entry&)>& visit) {
  if (!node.is_loaded && node.entry.link == 0) return;
  if (!node.entry.is_directory()) return visit(path, node.entry);
  for (auto& [name, child] : children(node)) {
    if (child.is_loaded || child.entry.link != 0) each_link(child, fmt::format("{}/{}", path, name), visit);
  }
}

std::uint64_t TreeEditor::repeated_bytes() {
  std::map<std::pair<std::uint64_t, Hash>, std::uint64_t> sizes;
  std::uint64_t total = 0;
  each_link(root_, "", [&](const std::string& /*path*/, const Entry& entry) {
    const auto [file, is_new] = sizes.try_emplace({entry.link, entry.object});
    std::uint64_t& size = file->second;
    total += size;
    if (!is_new) return;
    each_extent(objects_, entry, [&](const Extent& extent, std::uint64_t /*offset*/) {
      size += extent.object ? extent.size : 0;
    });
  });
  return total;
}

// As a capture of these files would number them.
void TreeEditor::number_links() {
  std::map<std::uint64_t, std::pair<std::string, std::vector<Entry*>>> files;
  each_link(root_, "", [&](const std::string& path, Entry& entry) {
    auto& [paths, entries] = files[entry.link];
    paths += Hash::of(path).bytes();
    entries.push_back(&entry);
  });
  for (const auto& [old, file] : files) {
    const std::uint64_t number = file.second.size() > 1 ? Hash::of(file.first).number() | 1U : 0;
    for (Entry* entry : file.second) entry->link = number;
  }
}

void TreeEditor::store(ObjectWriter& writer, Node& directory) {
  if (!directory.is_loaded) return;
  Edits edits;
  for (auto& [name, child] : directory.children) {
    store(writer, child);
    edits.emplace_hint(edits.end(), name, std::move(child.entry));
  }
  directory.children.clear();
  Directory(objects_, nullptr).rewrite(writer, std::move(edits), directory.entry);
}

Hash TreeEditor::finish(ObjectWriter& writer) {
  if (has_changed_links_ || last_link_ != 0) number_links();
  store(writer, root_);
  root_.entry.name.clear();
  return put_tree(writer, root_.entry);
}

}  // namespace cubby::store
// NOLINTEND(misc-no-recursion)
