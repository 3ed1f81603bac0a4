#include "store/images.hpp"

namespace cubby::store {

std::vector<ImageRecord> Images::all() {
  std::vector<ImageRecord> found;
  database_.run("SELECT * FROM images", {}, [&](const Row& row) {
    found.push_back({.id = row.text(0),
                     .owner = row.text(1),
                     .name = row.text(2),
                     .digest = row.text(3),
                     .tree = Hash::from_hex(row.text(4)),
                     .config = row.text(5),
                     .user = row.text(6),
                     .size = row.count(7),
                     .created = WallTime(Millis(row.number(8)))});
  });
  for (ImageRecord& image : found) {
    database_.run("SELECT key FROM image_steps WHERE image = ? ORDER BY rowid", {image.id},
                  [&](const Row& row) { image.steps.push_back(row.text(0)); });
  }
  return found;
}

void Images::put(const ImageRecord& image) {
  database_.durable_transaction([&] {
    database_.run("DELETE FROM images WHERE owner = ? AND name = ?", {image.owner, image.name});
    database_.run("INSERT INTO images VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                  {image.id, image.owner, image.name, image.digest, image.tree.hex(), image.config,
                   image.user, number(image.size), number(to_epoch_ms(image.created))});
    for (const std::string& key : image.steps)
      database_.run("INSERT INTO image_steps VALUES (?, ?)", {image.id, key});
  });
}

void Images::remove(const std::string& owner, const std::string& name) {
  database_.durable_transaction(
      [&] { database_.run("DELETE FROM images WHERE owner = ? AND name = ?", {owner, name}); });
}

std::optional<StepRecord> Images::find_step(const std::string& owner, const std::string& key) {
  std::optional<StepRecord> found;
  database_.run("UPDATE steps SET used = ? WHERE owner = ? AND key = ? RETURNING tree, basis",
                {number(to_epoch_ms(wall_now())), owner, key}, [&](const Row& row) {
                  found = {
                      .owner = owner, .key = key, .tree = Hash::from_hex(row.text(0)), .basis = row.text(1)};
                });
  return found;
}

std::vector<Hash> Images::step_trees() {
  std::vector<Hash> trees;
  database_.run("SELECT DISTINCT tree FROM steps", {},
                [&](const Row& row) { trees.push_back(Hash::from_hex(row.text(0))); });
  return trees;
}

void Images::put_step(const StepRecord& step) {
  database_.run("REPLACE INTO steps VALUES (?, ?, ?, ?, ?)",
                {step.owner, step.key, step.tree.hex(), step.basis, number(to_epoch_ms(wall_now()))});
}

void Images::expire_steps(WallTime steps_since, WallTime dependencies_since, const std::string& host) {
  database_.run(R"(
      DELETE FROM steps WHERE CASE basis
        WHEN '' THEN used <= ?1 AND
                     (owner, key) NOT IN (SELECT owner, key FROM image_steps JOIN images ON image = id)
        ELSE used <= ?2 OR (basis != ?3 AND (owner, basis) NOT IN (SELECT owner, tree FROM images)) END)",
                {number(to_epoch_ms(steps_since)), number(to_epoch_ms(dependencies_since)), host});
}

void Images::remove_steps(const std::optional<std::string>& owner) {
  database_.run("DELETE FROM steps WHERE ?1 IS NULL OR owner = ?1", {owner ? Value(*owner) : Value(nullptr)});
}

}  // namespace cubby::store
