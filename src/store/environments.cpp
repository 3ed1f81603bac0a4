#include "store/environments.hpp"

#include "wire/codec.hpp"

namespace cubby::store {

namespace {

EnvironmentRecord environment_from(const Row& row) {
  return {.id = row.text(0),
          .owner = row.text(1),
          .name = row.text(2),
          .created = WallTime(Millis(row.number(3))),
          .plan = row.text(4),
          .documents = Hash::from_hex(row.text(5)),
          .mocks = Hash::from_hex(row.text(6))};
}

}  // namespace

std::optional<EnvironmentRecord> Environments::find(const std::string& id) {
  std::optional<EnvironmentRecord> found;
  database_.run("SELECT * FROM environments WHERE id = ?", {id},
                [&](const Row& row) { found = environment_from(row); });
  return found;
}

std::vector<EnvironmentRecord> Environments::all() {
  std::vector<EnvironmentRecord> found;
  database_.run("SELECT * FROM environments", {},
                [&](const Row& row) { found.push_back(environment_from(row)); });
  return found;
}

void Environments::put(const EnvironmentRecord& record, const std::vector<EnvironmentCheckpoint>& added) {
  database_.durable_transaction([&] {
    database_.run(
        "INSERT INTO environments VALUES (?, ?, ?, ?, ?5, ?, ?7) ON CONFLICT (id) DO UPDATE SET plan = ?5, "
        "mocks = ?7",
        {record.id, record.owner, record.name, number(to_epoch_ms(record.created)), Blob{record.plan},
         record.documents.hex(), record.mocks.hex()});
    for (const EnvironmentCheckpoint& checkpoint : added) {
      database_.run("INSERT INTO environment_checkpoints VALUES (NULL, ?, ?, ?)",
                    {record.id, checkpoint.mocks.hex(), Blob{wire::encode(checkpoint)}});
    }
  });
}

void Environments::remove(const std::string& id) {
  database_.durable_transaction([&] {
    database_.run("DELETE FROM environments WHERE id = ?", {id});
    drop_mock_changes(id);
  });
}

std::vector<EnvironmentCheckpoint> Environments::history(const std::string& id) {
  std::vector<EnvironmentCheckpoint> found;
  database_.run("SELECT record FROM environment_checkpoints WHERE environment = ? ORDER BY number", {id},
                [&](const Row& row) { found.push_back(wire::decode<EnvironmentCheckpoint>(row.text(0))); });
  return found;
}

Environments::Changes Environments::mock_changes(const std::string& id, const std::string& service) {
  Changes changes;
  database_.run("SELECT key, text FROM mock_changes WHERE environment = ? AND service = ?", {id, service},
                [&](const Row& row) {
                  changes[row.text(0)] =
                      row.is_null(1) ? nullptr : std::make_shared<const std::string>(row.text(1));
                });
  return changes;
}

void Environments::add_mock_changes(const std::string& id, const std::string& service,
                                    const Changes& changes) {
  database_.transaction([&] {
    for (const auto& [key, text] : changes)
      database_.run("REPLACE INTO mock_changes VALUES (?, ?, ?, ?)",
                    {id, service, key, text ? Value(*text) : Value(nullptr)});
  });
}

void Environments::drop_mock_changes(const std::string& id) {
  database_.run("DELETE FROM mock_changes WHERE environment = ?", {id});
}

void Environments::drop_stray_changes() {
  database_.run("DELETE FROM mock_changes WHERE environment NOT IN (SELECT id FROM environments)");
}

}  // namespace cubby::store
