#include "store/novelty.hpp"

#include "property.hpp"
#include "store/directory.hpp"
#include "store/reach.hpp"
#include "support.hpp"

namespace cubby::store {
namespace {

// Each number decides one name. Trees of few numbers share much, and have a file where another has a
// directory.
Hash tree_of(ObjectStore& store, const std::vector<std::uint8_t>& numbers) {
  ObjectWriter writer(store);
  const auto file = [&](const std::string& name, unsigned kind) {
    Entry entry{.name = name, .mode = S_IFREG | 0644U};
    store_contents(writer, std::string(kind == 0 ? 600'000 : 200, static_cast<char>(kind)), entry);
    return entry;
  };
  Edits top;
  for (const unsigned number : numbers) {
    const std::string name = std::to_string(number % 4);
    const unsigned kind = number / 4 % 8;
    Entry& entry = top[name].emplace(file(name, kind));
    if (kind < 4) continue;
    Edits children;
    for (unsigned at = 0; at < (kind < 6 ? 2 : 300); ++at)
      children[std::to_string(at)] = file(std::to_string(at), at == 1 ? kind : 1);
    entry = {.name = name, .mode = S_IFDIR | 0755U};
    Directory(writer, nullptr).rewrite(writer, std::move(children), entry);
  }
  Entry root = root_of(writer, {});
  Directory(writer, nullptr).rewrite(writer, std::move(top), root);
  const Hash tree = put_tree(writer, root);
  writer.commit();
  return tree;
}

std::unordered_set<Hash> objects_of(const ObjectStore& store, const Hash& tree) {
  Reach reach(store);
  reach.add(tree);
  return reach.objects();
}

TEST(Novelty, AndTheKnownTreeHaveEveryObjectOfTheNewOne) {
  const Scratch scratch;
  ObjectStore store(scratch.path("store"));
  expect_property([&] {
    const auto numbers = rc::gen::container<std::vector<std::uint8_t>>(3, rc::gen::arbitrary<std::uint8_t>());
    const Hash known = tree_of(store, *numbers);
    const Hash tree = tree_of(store, *numbers);
    const std::unordered_set<Hash> wanted = objects_of(store, tree);
    std::unordered_set<Hash> sent = objects_of(store, known);
    Novelty(store, [&](const Hash& object, bool /*is_list*/) {
      RC_ASSERT(wanted.contains(object));
      sent.insert(object);
    }).add(known, tree);
    for (const Hash& object : wanted) RC_ASSERT(sent.contains(object));
  });
}

}  // namespace
}  // namespace cubby::store
