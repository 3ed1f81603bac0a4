#include "store/access.hpp"

namespace cubby::store {
namespace {

Value number_or_null(const std::optional<std::uint64_t>& value) {
  return value ? number(*value) : nullptr;
}

std::optional<std::uint64_t> count_or_nothing(const Row& row, int column) {
  return row.is_null(column) ? std::nullopt : std::optional(row.count(column));
}

}  // namespace

std::vector<SecretRecord> Access::secrets() {
  std::vector<SecretRecord> found;
  database_.run("SELECT * FROM secrets", {}, [&](const Row& row) {
    found.push_back({.owner = row.text(0),
                     .name = row.text(1),
                     .hosts = unpack_command(row.text(2)),
                     .sealed = row.text(3),
                     .updated = WallTime(Millis(row.number(4))),
                     .created = WallTime(Millis(row.number(5))),
                     .version = row.count(6),
                     .note = row.text(7)});
  });
  return found;
}

void Access::put_secret(const SecretRecord& secret) {
  database_.durable_transaction([&] {
    database_.run("INSERT OR REPLACE INTO secrets VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                  {secret.owner, secret.name, pack_command(secret.hosts), Blob{secret.sealed},
                   number(to_epoch_ms(secret.updated)), number(to_epoch_ms(secret.created)),
                   number(secret.version), secret.note});
  });
}

void Access::remove_secret(const std::string& owner, const std::string& name) {
  database_.durable_transaction(
      [&] { database_.run("DELETE FROM secrets WHERE owner = ? AND name = ?", {owner, name}); });
}

std::vector<KeyRecord> Access::keys() {
  std::vector<KeyRecord> found;
  database_.run("SELECT * FROM keys", {}, [&](const Row& row) {
    found.push_back({.name = row.text(0),
                     .digest = row.text(1),
                     .is_admin = row.number(2) != 0,
                     .max_sandboxes = count_or_nothing(row, 3),
                     .max_memory = count_or_nothing(row, 4),
                     .ceiling = unpack_command(row.text(5)),
                     .created = WallTime(Millis(row.number(6))),
                     .is_local = row.number(7) != 0});
  });
  return found;
}

void Access::put_key(const KeyRecord& key) {
  database_.durable_transaction([&] {
    database_.run("INSERT OR REPLACE INTO keys VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                  {key.name, key.digest, number(key.is_admin), number_or_null(key.max_sandboxes),
                   number_or_null(key.max_memory), pack_command(key.ceiling),
                   number(to_epoch_ms(key.created)), number(key.is_local)});
  });
}

std::vector<ShareRecord> Access::shares(const std::string& sandbox) {
  std::vector<ShareRecord> found;
  database_.run("SELECT * FROM shares WHERE sandbox = ? ORDER BY rowid", {sandbox}, [&](const Row& row) {
    found.push_back(
        {.sandbox = sandbox, .port = static_cast<std::uint16_t>(row.number(1)), .digest = row.text(2)});
    if (!row.is_null(3)) found.back().expiry = WallTime(Millis(row.number(3)));
  });
  return found;
}

void Access::set_shares(const std::string& sandbox, const std::vector<ShareRecord>& shares) {
  database_.durable_transaction([&] {
    database_.run("DELETE FROM shares WHERE sandbox = ?", {sandbox});
    for (const ShareRecord& share : shares) {
      database_.run("INSERT INTO shares SELECT id, ?, ?, ? FROM sandboxes WHERE id = ?",
                    {number(share.port), share.digest,
                     share.expiry ? number(to_epoch_ms(*share.expiry)) : nullptr, sandbox});
    }
  });
}

std::string Access::gate_memory(const std::string& sandbox) {
  std::string memory;
  database_.run("SELECT memory FROM gates WHERE sandbox = ?", {sandbox},
                [&](const Row& row) { memory = row.text(0); });
  return memory;
}

void Access::set_gate_memory(const std::string& sandbox, const std::string& memory) {
  database_.run("INSERT OR REPLACE INTO gates SELECT id, ? FROM sandboxes WHERE id = ?",
                {Blob{memory}, sandbox});
}

}  // namespace cubby::store
