#include "store/belongings.hpp"

namespace cubby::store {

std::vector<SpaceRecord> Belongings::spaces() {
  std::vector<SpaceRecord> found;
  database_.run("SELECT * FROM spaces", {}, [&](const Row& row) {
    found.push_back({.owner = row.text(0),
                     .name = row.text(1),
                     .tree = Hash::from_hex(row.text(2)),
                     .floor = row.count(3)});
  });
  return found;
}

SpaceRecord Belongings::space(const std::string& owner, const std::string& name) {
  SpaceRecord found{.owner = owner, .name = name};
  database_.run("SELECT tree, floor FROM spaces WHERE owner = ? AND name = ?", {owner, name},
                [&](const Row& row) {
                  found.tree = Hash::from_hex(row.text(0));
                  found.floor = row.count(1);
                });
  return found;
}

void Belongings::put_space(const SpaceRecord& space) {
  database_.durable_transaction([&] {
    database_.run("REPLACE INTO spaces VALUES (?, ?, ?, ?)",
                  {space.owner, space.name, space.tree.hex(), number(space.floor)});
  });
}

void Belongings::fold_spaces(const std::string& owner, std::uint64_t floor) {
  database_.durable_transaction([&] {
    database_.run("DELETE FROM spaces WHERE owner = ? AND tree = '' AND floor <= ?", {owner, number(floor)});
    database_.run("REPLACE INTO spaces VALUES (?, '', '', ?)", {owner, number(floor)});
  });
}

std::vector<VolumeRecord> Belongings::volumes() {
  std::vector<VolumeRecord> found;
  database_.run("SELECT * FROM volumes", {}, [&](const Row& row) {
    found.push_back({.id = row.text(0),
                     .owner = row.text(1),
                     .name = row.text(2),
                     .created = WallTime(Millis(row.number(3)))});
  });
  return found;
}

void Belongings::add_volume(const VolumeRecord& volume) {
  database_.durable_transaction([&] {
    database_.run("INSERT INTO volumes VALUES (?, ?, ?, ?)",
                  {volume.id, volume.owner, volume.name, number(to_epoch_ms(volume.created))});
  });
}

void Belongings::remove_volume(const std::string& id) {
  database_.durable_transaction([&] { database_.run("DELETE FROM volumes WHERE id = ?", {id}); });
}

std::vector<TemplateRecord> Belongings::templates() {
  std::vector<TemplateRecord> found;
  database_.run("SELECT * FROM templates", {}, [&](const Row& row) {
    found.push_back({.owner = row.text(0),
                     .name = row.text(1),
                     .tag = row.text(2),
                     .build = row.text(3),
                     .tree = Hash::from_hex(row.text(4)),
                     .settings = row.text(5),
                     .start = row.text(6),
                     .ready = row.text(7),
                     .source = row.text(8),
                     .created = WallTime(Millis(row.number(9))),
                     .memory = Hash::from_hex(row.text(10))});
  });
  return found;
}

void Belongings::change_templates(const std::vector<TemplateRecord>& removed,
                                  const std::vector<TemplateRecord>& added) {
  database_.durable_transaction([&] {
    for (const TemplateRecord& old : removed) {
      database_.run("DELETE FROM templates WHERE owner = ? AND name = ? AND tag = ?",
                    {old.owner, old.name, old.tag});
    }
    for (const TemplateRecord& it : added) {
      database_.run("REPLACE INTO templates VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    {it.owner, it.name, it.tag, it.build, it.tree.hex(), it.settings, it.start, it.ready,
                     it.source, number(to_epoch_ms(it.created)), it.memory.hex()});
    }
  });
}

std::vector<PoolRecord> Belongings::pools() {
  std::vector<PoolRecord> found;
  database_.run("SELECT * FROM pools", {}, [&](const Row& row) {
    found.push_back({.owner = row.text(0),
                     .name = row.text(1),
                     .source = row.text(2),
                     .checkpoint = row.text(3),
                     .memory = Hash::from_hex(row.text(4)),
                     .settings = row.text(5),
                     .size = row.count(6),
                     .created = WallTime(Millis(row.number(7)))});
  });
  return found;
}

void Belongings::put_pool(const PoolRecord& pool) {
  database_.durable_transaction([&] {
    database_.run("REPLACE INTO pools VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                  {pool.owner, pool.name, pool.source, pool.checkpoint, pool.memory.hex(), pool.settings,
                   number(pool.size), number(to_epoch_ms(pool.created))});
  });
}

void Belongings::remove_pool(const std::string& owner, const std::string& name) {
  database_.durable_transaction(
      [&] { database_.run("DELETE FROM pools WHERE owner = ? AND name = ?", {owner, name}); });
}

}  // namespace cubby::store
