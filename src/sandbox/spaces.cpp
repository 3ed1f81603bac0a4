#include "sandbox/spaces.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "sandbox/settings.hpp"
#include "store/contents.hpp"

namespace cubby::sandbox {
namespace {

using store::Directory;
using store::Entry;

constexpr std::size_t kMaxSpaces = 10'000;
constexpr std::size_t kMaxDocuments = 10'000;
constexpr std::uint64_t kMaxSpaceSize = 256_MiB;
// A stored format: a file's name is this letter and the key, with that byte for each slash.
constexpr char kLetter = 'k';
constexpr char kSlash = '\x01';
constexpr const char* kVersion = "user.version";

std::string file_name(const std::string& key) {
  check_key(key);
  std::string name = kLetter + key;
  std::ranges::replace(name, '/', kSlash);
  return name;
}

// An import may have supplied the tree.
bool is_document(const Entry* entry) {
  return entry != nullptr && entry->is_file() && entry->name.starts_with(kLetter) &&
         entry->size <= Spaces::kMaxValue && entry->attributes.size() == 1;
}

std::uint64_t version_of(const Entry* entry) {
  if (!is_document(entry)) return 0;
  const std::uint64_t version = parse_number<std::uint64_t>(entry->attributes[0].value).value_or(1);
  return std::clamp<std::uint64_t>(version, 1, Spaces::kMaxVersion / 2);
}

void set_version(Entry& entry, std::uint64_t version) {
  entry.attributes = {{.name = kVersion, .value = std::to_string(version)}};
  const std::uint64_t now = to_epoch_ms(wall_now());
  entry.modified_s = now / 1000;
  entry.modified_ns = static_cast<std::uint32_t>(now % 1000 * 1'000'000);
}

Document describe(const Entry& entry) {
  constexpr std::uint64_t kYear3000 = 32'503'680'000;
  Document document{.key = entry.name.substr(1),
                    .version = version_of(&entry),
                    .size = entry.size,
                    .updated = WallTime(Millis(std::min(entry.modified_s, kYear3000) * 1000 +
                                               entry.modified_ns / 1'000'000))};
  std::ranges::replace(document.key, kSlash, '/');
  return document;
}

Directory documents_of(const store::ObjectSource& objects, const store::Pin& tree) {
  const Entry root = store::root_of(objects, tree.hash());
  return {objects, &root};
}

const Entry& must_find(const Directory& documents, const std::string& space, const std::string& key) {
  const Entry* entry = documents.find(file_name(key));
  if (is_document(entry)) return *entry;
  fail(Errc::not_found, "the space {0} has no document {1}; `cubby state ls {0}` lists them", space,
       in_quotes(key));
}

void compare_version(const Entry* present, const std::string& key, std::optional<std::uint64_t> expected) {
  const std::uint64_t version = version_of(present);
  if (!expected || version == *expected) return;
  if (version == 0)
    fail(Errc::conflict, "{} is not at version {}: it does not exist", in_quotes(key), *expected);
  fail(Errc::conflict, "{} is at version {}, and not {}; read it again", in_quotes(key), version, *expected);
}

void check_room(const Directory& documents, const std::string& name, std::uint64_t size) {
  std::size_t count = 1;
  for (const Entry* other : documents.entries()) {
    if (other->name == name || !is_document(other)) continue;
    ++count;
    size += other->size;
  }
  if (count > kMaxDocuments || size > kMaxSpaceSize) {
    fail(Errc::no_space, "a space can have {} documents, and {} in all; `cubby state rm` makes room",
         kMaxDocuments, format_size(kMaxSpaceSize));
  }
}

}  // namespace

void Spaces::load() {
  for (const store::SpaceRecord& record : catalog_.belongings().spaces()) {
    Space& space = *(spaces_[{record.owner, record.name}] = std::make_shared<Space>());
    space.tree = vault_.objects().pin(record.tree);
    space.floor = record.floor;
  }
}

store::Pin Spaces::tree(const Name& name) const {
  const auto found = spaces_.find(name);
  return found == spaces_.end() ? store::Pin() : found->second->tree;
}

std::vector<std::string> Spaces::names(const std::string& owner) const {
  std::vector<std::string> found;
  for (auto at = spaces_.lower_bound({owner, ""}); at != spaces_.end() && at->first.owner == owner; ++at) {
    if (at->second->tree.hash()) found.push_back(at->first.space);
  }
  return found;
}

Task<std::vector<Document>> Spaces::list(Name name) const {
  check_name(name.space);
  const auto read = [&, held = tree(name)] {
    const Directory documents = documents_of(vault_.objects(), held);
    std::vector<Document> found;
    for (const Entry* entry : documents.entries()) {
      if (is_document(entry)) found.push_back(describe(*entry));
    }
    std::ranges::sort(found, {}, &Document::key);
    return found;
  };
  co_return co_await vault_.workers().run(read);
}

Task<std::pair<Document, std::string>> Spaces::get(Name name, std::string key) const {
  check_name(name.space);
  const auto read = [&, held = tree(name)] {
    const Directory documents = documents_of(vault_.objects(), held);
    const Entry& entry = must_find(documents, name.space, key);
    std::string value(entry.size, '\0');
    store::read_contents(vault_.objects(), entry, [&](std::uint64_t at, std::string_view part) {
      value.replace(at, part.size(), part);
    });
    return std::pair(describe(entry), std::move(value));
  };
  co_return co_await vault_.workers().run(read);
}

Task<Document> Spaces::put(Name name, std::string key, std::string value,
                           std::optional<std::uint64_t> expected) {
  if (value.size() > kMaxValue) fail(Errc::too_large, "a document can have {}", format_size(kMaxValue));
  Entry entry{.name = file_name(key), .mode = S_IFREG | 0600U};
  const Plan plan = [&](const Directory& documents, store::ObjectWriter& writer, std::uint64_t floor) {
    const Entry* present = documents.find(entry.name);
    compare_version(present, key, expected);
    check_room(documents, entry.name, value.size());
    store::store_contents(writer, value, entry);
    set_version(entry, (is_document(present) ? version_of(present) : floor) + 1);
    return store::Edits{{entry.name, entry}};
  };
  const Hold held = co_await hold(std::move(name));
  co_await change(held, plan, nullptr);
  co_return describe(entry);
}

Task<> Spaces::remove(Name name, std::string key, std::optional<std::uint64_t> expected) {
  const Plan plan = [&](const Directory& documents, store::ObjectWriter& /*unused*/,
                        std::uint64_t /*floor*/) {
    const Entry& present = must_find(documents, name.space, key);
    compare_version(&present, key, expected);
    return store::Edits{{present.name, std::nullopt}};
  };
  const Hold held = co_await hold(name);
  co_await change(held, plan, nullptr);
}

Task<> Spaces::rewind(Name name, store::Pin earlier) {
  const Hold held = co_await hold(std::move(name));
  co_await rewind(held, std::move(earlier), nullptr);
}

Task<> Spaces::rewind(const Hold& held, store::Pin earlier, Commit commit) {
  const Plan plan = [&](const Directory& documents, store::ObjectWriter& writer, std::uint64_t floor) {
    store::Edits edits;
    Directory::compare(documents, documents_of(writer, earlier), [&](const Entry* now, const Entry* then) {
      if (!is_document(then)) {
        if (now != nullptr) edits[now->name] = std::nullopt;
        return;
      }
      if (now != nullptr && now->size == then->size && now->text == then->text && now->object == then->object)
        return;
      Entry& entry = edits[then->name].emplace(*then);
      const std::uint64_t last = now != nullptr ? version_of(now) : floor;
      if (version_of(then) <= last) set_version(entry, last + 1);
    });
    return edits;
  };
  co_await change(held, plan, std::move(commit));
}

// An empty space is kept for its floor. When there are too many, one with no name takes the highest of those.
// Returns the floor of a new space.
std::uint64_t Spaces::make_room(const std::string& owner) {
  const auto first = spaces_.try_emplace({owner, ""}, std::make_shared<Space>()).first;
  const auto end = spaces_.lower_bound({owner + '\0', ""});
  const auto is_full = [&] { return std::cmp_greater(std::distance(first, end), kMaxSpaces); };
  std::uint64_t& floor = first->second->floor;
  if (!is_full()) return floor;
  for (auto at = std::next(first); at != end;) {
    const bool is_unused = !at->second->tree.hash() && at->second.use_count() == 1;
    if (is_unused) floor = std::max(floor, at->second->floor);
    at = is_unused ? spaces_.erase(at) : std::next(at);
  }
  if (is_full())
    fail(Errc::no_space, "there are {} spaces already; `cubby state rm` removes one", kMaxSpaces);
  catalog_thread_.post("forgetting empty spaces",
                       [this, owner, floor] { catalog_.belongings().fold_spaces(owner, floor); });
  return floor;
}

Task<Spaces::Hold> Spaces::hold(Name name) {
  check_name(name.space);
  if (!spaces_.contains(name)) {
    const std::uint64_t floor = make_room(name.owner);
    (spaces_[name] = std::make_shared<Space>())->floor = floor;
  }
  Hold held{.name = name, .space = spaces_.at(name)};
  held.turn = co_await held.space->turns.enter();
  co_return held;
}

Task<> Spaces::adopt(store::SpaceRecord record, Commit commit) {
  const Name name{record.owner, record.name};
  const Hold held = co_await hold(name);
  co_await commit(record);
  held.space->tree = vault_.objects().pin(record.tree);
  held.space->floor = record.floor;
  vault_.on_garbage();
}

Task<> Spaces::change(const Hold& held, Plan plan, Commit commit) {
  Space* const space = held.space.get();
  store::SpaceRecord record{.owner = held.name.owner, .name = held.name.space, .floor = space->floor};
  const auto write = [&] {
    store::ObjectWriter writer(vault_.objects());
    Entry root = store::root_of(writer, space->tree.hash());
    const Directory documents(writer, &root);
    store::Edits edits = plan(documents, writer, space->floor);
    if (edits.empty()) return space->tree;
    for (const auto& [file, entry] : edits) {
      if (!entry) record.floor = std::max(record.floor, version_of(documents.find(file)));
    }
    documents.rewrite(writer, std::move(edits), root);
    if (Directory(writer, &root).entries().empty()) return store::Pin();
    const store::Hash hash = store::put_tree(writer, root);
    writer.commit();
    return vault_.objects().pin(hash);
  };
  const store::Pin written = co_await vault_.workers().run(write);
  record.tree = written.hash();
  const auto store = [&] { catalog_.belongings().put_space(record); };
  Task<> committing = commit ? commit(record) : catalog_thread_.run(store);
  co_await std::move(committing);
  space->tree = written;
  space->floor = record.floor;
  vault_.on_garbage();
}

}  // namespace cubby::sandbox
