// COPY, ADD and WORKDIR. They change the tree itself, with no sandbox.
#include <fnmatch.h>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "build/dockerfile/work.hpp"
#include "build/trees.hpp"
#include "build/ways.hpp"
#include "image/unpack.hpp"
#include "store/contents.hpp"
#include "wire/codec.hpp"
#include "wire/image_name.hpp"

namespace cubby::build {
namespace {

using store::Entry;
using store::TreeEditor;

struct Item {
  Entry entry;
  store::Pin holder;  // of what was fetched or written for it
  bool may_unpack = false;
  bool is_root = false;
};

struct Copying {
  std::vector<Item> items;
  std::string destination;
  bool is_into_directory = false;
  std::string owner;
  std::optional<mode_t> mode;
};

Entry new_directory() {
  return {.mode = S_IFDIR | 0755U, .modified_s = to_epoch_ms(wall_now()) / 1000};
}

bool has_wildcard(std::string_view text) {
  return text.find_first_of("*?[") != std::string_view::npos;
}

std::vector<std::string> match_paths(TreeEditor& files, const std::string& pattern) {
  constexpr std::size_t kMaxMatches = 100'000;
  std::vector<std::string> paths{"/"};
  for (const std::string_view part : split(std::string_view(pattern).substr(1), '/')) {
    for (const std::string& parent : std::exchange(paths, {})) {
      TreeEditor::Node* directory = files.find(parent);
      if (directory == nullptr) continue;
      for (const auto& [name, child] : files.children(*directory)) {
        if (::fnmatch(std::string(part).c_str(), name.c_str(), 0) == 0)
          paths.push_back(join_path(parent, name));
      }
      if (paths.size() > kMaxMatches)
        fail(Errc::too_large, "{} matches over {} files", in_quotes(pattern), kMaxMatches);
    }
  }
  return paths;
}

// Blocks.
std::vector<Item> find_items(const store::ObjectSource& objects, const Origin& origin,
                             const std::string& source) {
  TreeEditor files(objects, origin.root(objects));
  const std::string pattern = normal_path("/" + source);
  std::vector<Item> items;
  const bool is_pattern = has_wildcard(pattern) && files.find(pattern) == nullptr;
  for (const std::string& path : is_pattern ? match_paths(files, pattern) : std::vector{pattern}) {
    const TreeEditor::Node* node = files.find(path);
    if (node == nullptr) node = files.find(path, /*follow=*/false);
    if (node == nullptr) continue;
    items.push_back({.entry = node->entry, .is_root = path == "/"});
    items.back().entry.name = path == "/" ? "" : base_name(path);
  }
  if (items.empty() && !is_pattern) {
    fail(Errc::not_found, "there is no {} in {}", in_quotes(source),
         origin.is_context ? "the build's folder, or .dockerignore leaves it out" : "that stage or image");
  }
  return items;
}

// A file that `fill` writes.
Task<Item> make_item(Library& library, Entry entry,
                     std::function<void(store::ContentsWriter&, Entry&)> fill) {
  Item item{.entry = std::move(entry)};
  const Edit write = [&](TreeEditor& files, store::ObjectWriter& writer) {
    store::ContentsWriter contents(writer);
    fill(contents, item.entry);
    contents.finish(item.entry);
    Entry held = item.entry;
    held.name = "file";
    files.put(*files.find("/"), std::move(held));
  };
  item.holder = co_await edit(library.vault(), store::Pin(), write);
  co_return item;
}

Task<Item> write_document(Workplace& place, HereDocument document) {
  const std::string text = document.expands ? place.stage.expand_document(document.text) : document.text;
  Entry entry{.name = document.name, .mode = S_IFREG | 0644U, .modified_s = new_directory().modified_s};
  const auto fill = [&](store::ContentsWriter& contents, Entry& /*entry*/) { contents.add(0, text); };
  co_return co_await make_item(place.library, std::move(entry), fill);
}

Task<Item> download(Workplace& place, Url url, std::string checksum) {
  const std::uint64_t limit = place.library.settings().max_size;
  const auto fill = [&](store::ContentsWriter& contents, Entry& entry) {
    const auto find_way = [&](const Url& next) {
      return way_under(place.settings.network.all_rules(), next, place.library.proxies());
    };
    image::Web web({.find_way = find_way, .keep_going = [&] { place.order.feed->keep_going(); }});
    store::Hasher hasher;
    const image::Web::Response response =
        web.fetch({.url = url,
                   .authorization = url.credentials.empty() ? "" : "Basic " + base64_encode(url.credentials)},
                  [&](const image::Web::Response& /*response*/, std::string_view data) {
                    contents.add(contents.end(), data);
                    hasher.add(data);
                    if (contents.end() > limit)
                      fail(Errc::too_large, "{} is larger than {}", url.text(), format_size(limit));
                  });
    if (!response.is_success()) fail(Errc::unavailable, "{} answered {}", url.text(), response.status);
    if (const std::string found = "sha256:" + hasher.finish().hex(); !checksum.empty() && found != checksum)
      fail(Errc::conflict, "{} has the digest {}, and not {}", url.text(), found, checksum);
    entry.modified_s =
        static_cast<std::uint64_t>(image::parse_http_time(response.header("last-modified")).value_or(0));
  };
  const std::string_view path = cut(url.path, '?').first;
  const std::string last(path.substr(path.rfind('/') + 1));
  Entry entry{.name = percent_decode(last).value_or(last), .mode = S_IFREG | 0600U};
  co_return co_await make_item(place.library, std::move(entry), fill);
}

bool is_url(std::string_view source) {
  return source.starts_with("http://") || source.starts_with("https://");
}

Task<std::vector<Item>> gather(Workplace& place, const Instruction& instruction, std::string source) {
  const bool is_add = instruction.keyword == "ADD";
  const std::string checksum = place.stage.expand(instruction.flag("checksum").value_or(""));
  if (source.starts_with("git@") || source.starts_with("git://") ||
      (is_url(source) && cut(source, '#').first.ends_with(".git")))
    fail(Errc::unsupported, "a git repository cannot be a source; RUN git clone instead");
  if (is_url(source) && !is_add) fail(Errc::invalid_argument, "only ADD takes a URL");
  if (!checksum.empty() && (!is_url(source) || !wire::is_digest(checksum)))
    fail(Errc::invalid_argument, "--checksum takes sha256: and 64 hexadecimal digits, and is for a URL");
  std::vector<Item> items;
  if (is_url(source)) {
    items.push_back(co_await download(place, Url::parse(source), checksum));
    co_return items;
  }
  const Origin& origin = place.origins.at(instruction.flag("from").value_or(""));
  items = co_await place.library.vault().workers().run(
      [&] { return find_items(place.library.vault().objects(), origin, source); });
  for (Item& item : items) item.may_unpack = is_add && item.entry.is_file();
  co_return items;
}

// A bare number stands for the group too.
std::pair<uid_t, gid_t> ids_of(TreeEditor& files, const std::string& owner) {
  if (const auto number = parse_number<uid_t>(owner)) return {*number, *number};
  const guest::Account account = account_in(files, owner);
  return {account.uid, account.gid};
}

class Copier {
 public:
  Copier(const Workplace& place, const Copying& copying, TreeEditor& files, store::ObjectWriter& writer)
      : place_(place), copying_(copying), files_(files), writer_(writer) {
    if (!copying.owner.empty()) ids_ = ids_of(files, copying.owner);
    std::tie(parents_.uid, parents_.gid) = ids_.value_or(std::pair(0, 0));
  }

  void copy(const Item& item) {
    place_.order.feed->keep_going();
    if (item.entry.is_directory()) return copy_contents(item);
    if (item.may_unpack && image::is_archive(store::contents_source(writer_, item.entry)))
      return unpack(item.entry);
    const TreeEditor::Node* there = files_.find(copying_.destination);
    const bool is_into = copying_.is_into_directory || (there != nullptr && there->entry.is_directory());
    if (!is_into && copying_.items.size() > 1)
      fail(Errc::invalid_argument, "with several sources, the destination must end in /");
    const std::string& name = item.entry.name;
    if (is_into && (name.empty() || name == "." || name == ".." || name.find('/') != std::string::npos))
      fail(Errc::invalid_argument, "the source gives no file name, so the destination must");
    const std::string path = is_into ? join_path(copying_.destination, name)
                                     : files_.resolve(copying_.destination, /*follow=*/true);
    Entry entry = item.entry;
    entry.name = base_name(path);
    files_.make_directories(dir_name(path), parents_);
    files_.graft(dir_name(path), entry, adjuster());
  }

 private:
  std::function<void(Entry&)> adjuster() const {
    if (!ids_ && !copying_.mode) return nullptr;
    return [this](Entry& entry) {
      if (ids_) std::tie(entry.uid, entry.gid) = *ids_;
      if (copying_.mode && !entry.is_symlink()) entry.mode = (entry.mode & S_IFMT) | *copying_.mode;
    };
  }

  void copy_contents(const Item& item) {
    const bool is_new = files_.find(copying_.destination) == nullptr;
    Entry& top = files_.make_directories(copying_.destination, parents_).entry;
    if (is_new && !item.is_root)
      std::tie(top.mode, top.uid, top.gid) = std::tie(item.entry.mode, item.entry.uid, item.entry.gid);
    if (const auto adjust = adjuster(); adjust && is_new) adjust(top);
    files_.graft_contents(copying_.destination, item.entry, adjuster());
  }

  void unpack(const Entry& archive) {
    files_.make_directories(copying_.destination, parents_);
    image::unpack(store::contents_source(writer_, archive), files_, writer_,
                  {.directory = copying_.destination,
                   .max_bytes = place_.library.settings().max_size,
                   .adjust = adjuster(),
                   .keep_going = [this] { place_.order.feed->keep_going(); }});
  }

  const Workplace& place_;
  const Copying& copying_;
  TreeEditor& files_;
  store::ObjectWriter& writer_;
  std::optional<std::pair<uid_t, gid_t>> ids_;
  Entry parents_ = new_directory();
};

bool is_supplied(const std::string& path) {
  return is_within(path, "/run") ||
         (dir_name(path) == "/etc" && std::ranges::count(image::kSuppliedInEtc, base_name(path)) > 0);
}

// NOLINTNEXTLINE(misc-no-recursion): store::kMaxTreeDepth bounds it
void add_to_digest(const store::ObjectSource& objects, Entry entry, store::Hasher& hasher) {
  const store::Directory listing(objects, &entry);
  std::tie(entry.modified_s, entry.modified_ns) = std::pair(0, 0);
  if (entry.is_directory()) std::tie(entry.object, entry.depth) = std::pair(store::Hash(), 0);
  hasher.add(store::Hash::of(wire::encode(entry)).bytes());
  for (const Entry* child : listing.entries()) add_to_digest(objects, *child, hasher);
  hasher.add(store::Hash::of("").bytes());
}

}  // namespace

Entry Origin::root(const store::ObjectSource& objects) const {
  TreeEditor files(objects, tree.hash());
  const TreeEditor::Node* node = files.find(top);
  return node != nullptr ? node->entry : Entry{.mode = S_IFDIR | 0755U};
}

std::string Origin::digest_of(const store::ObjectSource& objects, const Entry& entry) {
  store::Hasher hasher;
  add_to_digest(objects, entry, hasher);
  return hasher.finish().hex();
}

Task<Work> plan_copy(Workplace& place, const Instruction& instruction) {
  const Stage& stage = place.stage;
  std::vector<std::string> sources = stage.arguments_of(instruction);
  if (sources.size() < 2)
    fail(Errc::invalid_argument, "it takes one or more sources, and then a destination");
  const std::string destination = sources.back();
  sources.pop_back();
  const auto copying = std::make_shared<Copying>();
  copying->destination = stage.absolute(destination);
  copying->is_into_directory = destination.ends_with('/') || base_name(destination) == ".";
  if (is_supplied(copying->destination))
    place.order.feed->say(fmt::format("  no sandbox will have these files, since Cubby supplies {}",
                                      in_quotes(copying->destination)));
  copying->owner = stage.expand(instruction.flag("chown").value_or(""));
  const std::string mode = stage.expand(instruction.flag("chmod").value_or(""));
  if (!mode.empty()) copying->mode = parse_number<mode_t>(mode, 8);
  if (!mode.empty() && copying->mode.value_or(~0U) > 07777U)
    fail(Errc::invalid_argument, "--chmod takes an octal mode, such as 755");

  auto document = instruction.documents.begin();
  for (auto source = sources.begin(); source != sources.end(); ++source) {
    if (source->starts_with("<<") && document != instruction.documents.end()) {
      if ((*source == "<<" || *source == "<<-") && source + 1 != sources.end()) ++source;
      copying->items.push_back(co_await write_document(place, *document++));
      continue;
    }
    place.order.feed->keep_going();
    const std::vector<Item> found = co_await gather(place, instruction, *source);
    copying->items.insert(copying->items.end(), found.begin(), found.end());
    if (copying->items.size() > 100'000) fail(Errc::too_large, "it has over 100000 sources");
  }

  Work work{.facts = {instruction.keyword, copying->destination, copying->is_into_directory ? "into" : "as",
                      copying->owner, mode}};
  const auto add_digests = [&] {
    for (const Item& item : copying->items) {
      place.order.feed->keep_going();
      work.facts.push_back(Origin::digest_of(place.library.vault().objects(), item.entry) +
                           (item.may_unpack ? "+" : ""));
    }
  };
  co_await place.library.vault().workers().run(add_digests);
  work.make = [&place, copying] {
    return edit(place.library.vault(), place.tree,
                [&place, copying](TreeEditor& files, store::ObjectWriter& writer) {
                  Copier copier(place, *copying, files, writer);
                  for (const Item& item : copying->items) copier.copy(item);
                  settle(files);
                });
  };
  co_return work;
}

Work plan_directory(Workplace& place) {
  const std::string path = place.stage.absolute(".");
  const std::string user = place.stage.user();
  const Edit make = [path, user](TreeEditor& files, store::ObjectWriter& /*writer*/) {
    if (const TreeEditor::Node* there = files.find(path); there != nullptr && there->entry.is_directory())
      return;
    Entry model = new_directory();
    if (!user.empty()) std::tie(model.uid, model.gid) = ids_of(files, user);
    files.make_directories(path, model);
  };
  return {.facts = {"WORKDIR", path, user},
          .make = [&place, make] { return edit(place.library.vault(), place.tree, make); }};
}

}  // namespace cubby::build
