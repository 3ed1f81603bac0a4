#include "fleet/common_items.hpp"

#include <array>

#include "base/text.hpp"
#include "engine/access.hpp"
#include "engine/environments/mock_service.hpp"
#include "fleet/records.hpp"

namespace cubby::fleet {
namespace {

using Kind = Item::Kind;
using store::Checkpoint;

constexpr const char* kLineage = "lineage";

void add(engine::Engine& engine, Inventory& inventory, Item item) {
  std::erase(item.trees, store::Hash());
  for (const store::Hash& tree : item.trees) inventory.pins.push_back(engine.vault().objects().pin(tree));
  const std::string id = item.id();
  inventory.items[id] = std::move(item);
}

Task<> apply_pool(engine::Engine& engine, Item item) {
  if (!item.record.empty()) {
    std::vector<Checkpoint> lineage;
    const auto read = [&] {
      decode_records(engine.vault().memories().read(item.lineage, kLineage), lineage);
    };
    co_await engine.vault().workers().run(read);
    co_return co_await engine.pools().adopt(decode_record<store::PoolRecord>(item.record),
                                            std::move(lineage));
  }
  for (const engine::Pools::PoolPtr& pool : engine.pools().list(item.names.at(0))) {
    if (pool->record.name == item.names.at(1)) co_await engine.pools().remove(pool);
  }
}

Task<> remove(engine::Engine& engine, Item item) {
  const std::vector<std::string>& names = item.names;
  if (item.kind == Kind::secret && engine.keyring().find(names.at(0), names.at(1)) != nullptr)
    co_await engine::remove_secret(engine, names[0], names[1]);
  if (const auto image = item.kind == Kind::image ? engine.library().find(names.at(0), names.at(1)) : nullptr)
    co_await engine.library().remove(image);
  if (item.kind != Kind::template_tag) co_return;
  std::vector<engine::Template> tags = engine.templates().list(names.at(0), names.at(1));
  std::erase_if(tags, [&](const engine::Template& one) { return one.record.tag != names.at(2); });
  co_await engine.templates().remove(std::move(tags));
}

}  // namespace

std::string Item::id() const {
  return fmt::format("{}-{}", static_cast<int>(kind),
                     store::Hash::of(store::pack_command(names)).hex().substr(0, 32));
}

std::string Item::text() const {
  constexpr std::array kNouns{"certificate authority", "key", "secret", "image", "template", "pool"};
  return fmt::format("the {} {}", kNouns.at(static_cast<std::size_t>(kind)), printable(join(names, " ")));
}

Task<Inventory> credentials_of(engine::Engine& engine) {
  Inventory inventory;
  if (const auto sealed = engine.keyring().sealed_authority()) add(engine, inventory, {.record = *sealed});
  const auto read = [&](store::Catalog& catalog) {
    for (const store::KeyRecord& key : catalog.access().keys())
      add(engine, inventory, {.kind = Kind::key, .names = {key.name}, .record = encode_record(key)});
    for (const store::SecretRecord& secret : catalog.access().secrets())
      add(engine, inventory,
          {.kind = Kind::secret, .names = {secret.owner, secret.name}, .record = encode_record(secret)});
  };
  co_await engine.with_catalog(read);
  co_return inventory;
}

Task<Inventory> assets_of(engine::Engine& engine, bool with_pools) {
  Inventory inventory;
  const auto read = [&](store::Catalog& catalog) {
    for (const store::ImageRecord& one : catalog.images().all())
      add(engine, inventory,
          {.kind = Kind::image,
           .names = {one.owner, one.name},
           .record = encode_record(one),
           .trees = {one.tree}});
    for (const store::TemplateRecord& one : catalog.belongings().templates()) {
      add(engine, inventory,
          {.kind = Kind::template_tag,
           .names = {one.owner, one.name, one.tag},
           .record = encode_record(one),
           .trees = {one.tree, one.memory}});
    }
    for (const store::PoolRecord& one : catalog.belongings().pools()) {
      if (with_pools && sandbox::from_stored(one.settings).volumes.empty())
        add(engine, inventory,
            {.kind = Kind::pool,
             .names = {one.owner, one.name},
             .record = encode_record(one),
             .trees = {one.memory}});
    }
  };
  co_await engine.with_catalog(read);
  co_return inventory;
}

Task<std::vector<store::Pin>> complete(engine::Engine& engine, Item& item) {
  std::vector<store::Pin> pins;
  if (item.kind != Kind::pool) co_return pins;
  std::vector<Checkpoint> lineage;
  const auto read = [&](store::Checkpoints& checkpoints) {
    for (auto at = checkpoints.find(decode_record<store::PoolRecord>(item.record).checkpoint); at;
         at = checkpoints.find(at->parent)) {
      // Only the last is needed whole.
      if (!lineage.empty()) at->tree = at->shared = at->state = at->memory = at->recording = {};
      at->is_thinned = !lineage.empty();
      for (const store::Hash& tree : lineage.emplace_back(*at).trees()) {
        if (tree) pins.push_back(engine.vault().objects().pin(tree));
      }
    }
  };
  co_await engine.vault().query(read);
  if (lineage.empty()) fail(Errc::not_found, "{} has been removed", item.text());
  std::ranges::reverse(lineage);
  const std::map<std::string, std::string> files{{kLineage, encode_records(lineage)}};
  pins.push_back(co_await engine::store_texts(engine.vault(), files));
  item.lineage = pins.back().hash();
  for (const store::Pin& pin : pins) item.trees.push_back(pin.hash());
  co_return pins;
}

Task<> apply(engine::Engine& engine, Item item) {
  if (item.kind == Kind::pool) co_return co_await apply_pool(engine, std::move(item));
  if (item.record.empty()) co_return co_await remove(engine, std::move(item));
  if (item.kind == Kind::authority) engine.keyring().adopt_authority(item.record);
  if (item.kind == Kind::key)
    co_await engine::adopt_key(engine, decode_record<store::KeyRecord>(item.record));
  if (item.kind == Kind::secret)
    co_await engine::adopt_secret(engine, decode_record<store::SecretRecord>(item.record));
  if (item.kind == Kind::image)
    co_await engine.library().adopt(decode_record<store::ImageRecord>(item.record));
  if (item.kind == Kind::template_tag)
    co_await engine.templates().adopt(decode_record<store::TemplateRecord>(item.record));
}

}  // namespace cubby::fleet
