#include "store/checkpoints.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace cubby::store {
namespace {

constexpr auto kKindNames =
    std::to_array<std::string_view>({"create", "fork", "checkpoint", "command", "progress", "files",
                                     "background", "restore", "apply", "sync"});

Checkpoint checkpoint_from(const Row& row) {
  const auto* const kind = std::ranges::find(kKindNames.begin(), kKindNames.end() - 1, row.text(5));
  return {.id = row.text(1),
          .sandbox = row.text(2),
          .parent = row.text(3),
          .previous = row.text(4),
          .kind = static_cast<Checkpoint::Kind>(kind - kKindNames.begin()),
          .label = row.text(6),
          .created_ms = row.count(7),
          .tree = Hash::from_hex(row.text(8)),
          .is_thinned = row.number(9) != 0,
          .image = row.text(10),
          .command = row.text(11),
          .job = row.text(12),
          .exit_code = static_cast<std::uint32_t>(row.number(13)),
          .jobs = row.text(14),
          .files = row.count(15),
          .bytes = row.count(16),
          .stored = row.count(17),
          .folder = row.text(18),
          .shared = Hash::from_hex(row.text(19)),
          .had_company = row.number(20) != 0,
          .state = Hash::from_hex(row.text(21)),
          .key = row.text(22),
          .request = row.text(23),
          .memory = Hash::from_hex(row.text(24)),
          .recording = Hash::from_hex(row.text(25)),
          .position = row.text(26)};
}

Value now() {
  return number(to_epoch_ms(wall_now()));
}

}  // namespace

std::string_view to_string(Checkpoint::Kind kind) {
  return kKindNames.at(static_cast<std::size_t>(kind));
}

std::vector<Checkpoint> Checkpoints::select(const char* sql, const std::vector<Value>& parameters) {
  std::vector<Checkpoint> found;
  database_.run(sql, parameters, [&](const Row& row) { found.push_back(checkpoint_from(row)); });
  return found;
}

std::optional<Checkpoint> Checkpoints::select_one(const char* sql, const std::vector<Value>& parameters) {
  std::vector<Checkpoint> found = select(sql, parameters);
  if (found.empty()) return std::nullopt;
  return std::move(found.front());
}

void Checkpoints::insert(const Checkpoint& checkpoint) {
  database_.run(
      "INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
      "?, ?, ?, ?, ?)",
      {checkpoint.id,
       checkpoint.sandbox,
       checkpoint.parent,
       checkpoint.previous,
       to_string(checkpoint.kind),
       checkpoint.label,
       number(checkpoint.created_ms),
       checkpoint.tree.hex(),
       number(checkpoint.is_thinned),
       checkpoint.image,
       checkpoint.command,
       checkpoint.job,
       number(checkpoint.exit_code),
       checkpoint.jobs,
       number(checkpoint.files),
       number(checkpoint.bytes),
       number(checkpoint.stored),
       checkpoint.folder,
       checkpoint.shared.hex(),
       number(checkpoint.had_company),
       checkpoint.state.hex(),
       checkpoint.key,
       checkpoint.request,
       checkpoint.memory.hex(),
       checkpoint.recording.hex(),
       checkpoint.position});
}

void Checkpoints::adopt(const Checkpoint& checkpoint) {
  if (!find(checkpoint.id)) return insert(checkpoint);
  if (checkpoint.is_thinned) return;
  database_.run(
      R"(UPDATE checkpoints SET thinned = 0, tree = ?, state = ?, shared = ?, memory = ?, recording = ?
         WHERE id = ? AND thinned)",
      {checkpoint.tree.hex(), checkpoint.state.hex(), checkpoint.shared.hex(), checkpoint.memory.hex(),
       checkpoint.recording.hex(), checkpoint.id});
}

void Checkpoints::add_head(const Checkpoint& checkpoint) {
  database_.durable_transaction([&] {
    insert(checkpoint);
    database_.run("UPDATE sandboxes SET head = ?, seen = '' WHERE id = ?",
                  {checkpoint.id, checkpoint.sandbox});
  });
}

void Checkpoints::move(const Checkpoint& head, bool is_new, const std::string& sandbox,
                       const SandboxFiles& files) {
  database_.durable_transaction([&] {
    if (is_new) insert(head);
    // It may have been thinned since it was chosen.
    database_.run("UPDATE checkpoints SET tree = ?, state = ?, thinned = 0 WHERE id = ? AND thinned",
                  {head.tree.hex(), head.state.hex(), head.id});
    database_.run(
        "UPDATE sandboxes SET head = ?, directory = ?, base = ?, seen = '', memory = ?, asleep = 0 WHERE id "
        "= ?",
        {head.id, files.directory, files.base.hex(), files.memory.hex(), sandbox});
  });
}

void Checkpoints::set_seen(const std::string& sandbox, const Hash& tree) {
  database_.run("UPDATE sandboxes SET seen = ? WHERE id = ?", {tree.hex(), sandbox});
}

std::optional<Checkpoint> Checkpoints::find(const std::string& id) {
  return select_one("SELECT * FROM checkpoints WHERE id = ?", {id});
}

std::optional<Checkpoint> Checkpoints::find_label(const std::string& sandbox, const std::string& label) {
  return select_one(
      "SELECT * FROM checkpoints WHERE sandbox = ? AND label = ? AND label != '' ORDER BY number DESC",
      {sandbox, label});
}

std::vector<Checkpoint> Checkpoints::of_job(const std::string& sandbox, const std::string& job) {
  return select("SELECT * FROM checkpoints WHERE sandbox = ? AND job = ? ORDER BY number", {sandbox, job});
}

// The walk back from the head ends at the oldest that could be on its way.
std::vector<Checkpoint> Checkpoints::with_key(const std::string& head, const std::string& key) {
  return select(R"(
      WITH RECURSIVE
        makers (sandbox) AS (
          SELECT sandbox FROM checkpoints WHERE id = ?1
          UNION SELECT source.sandbox FROM makers
            CROSS JOIN checkpoints fork ON fork.sandbox = makers.sandbox AND fork.kind = 'fork'
            CROSS JOIN checkpoints source ON source.id = fork.parent),
        oldest (number) AS MATERIALIZED (
          SELECT min(number) FROM makers CROSS JOIN checkpoints USING (sandbox) WHERE key = ?2 AND key != ''),
        line (id) AS (
          SELECT ?1 UNION SELECT parent FROM line CROSS JOIN checkpoints USING (id)
                          WHERE number > (SELECT number FROM oldest))
      SELECT checkpoints.* FROM line CROSS JOIN checkpoints USING (id) WHERE key = ?2 ORDER BY number)",
                {head, key});
}

void Checkpoints::free_key(const std::string& sandbox, const std::string& key, const std::string& job) {
  database_.run("UPDATE checkpoints SET key = '' WHERE sandbox = ? AND key = ? AND key != '' AND job = ?",
                {sandbox, key, job});
}

Checkpoint Checkpoints::origin(const std::string& sandbox) {
  auto found = select_one(R"(SELECT * FROM checkpoints WHERE sandbox = ? AND kind IN ('create', 'fork')
                             ORDER BY number DESC LIMIT 1)",
                          {sandbox});
  if (!found) fail(Errc::not_found, "the sandbox has been removed");
  return std::move(*found);
}

std::vector<Checkpoint> Checkpoints::history(const std::string& sandbox) {
  return select(R"(
      WITH RECURSIVE line (id) AS (
        SELECT id FROM checkpoints WHERE sandbox = ?
        UNION SELECT parent FROM checkpoints JOIN line USING (id))
      SELECT checkpoints.* FROM line CROSS JOIN checkpoints USING (id) ORDER BY number)",
                {sandbox});
}

std::vector<Checkpoint> Checkpoints::own(const std::string& sandbox) {
  return select("SELECT * FROM checkpoints WHERE sandbox = ? ORDER BY number", {sandbox});
}

std::uint64_t Checkpoints::stored_bytes(const std::string& sandbox) {
  std::uint64_t total = 0;
  database_.run("SELECT total(iif(thinned, 0, stored) + 512) FROM checkpoints WHERE sandbox = ?", {sandbox},
                [&](const Row& row) { total = row.count(0); });
  return total;
}

std::vector<std::string> Checkpoints::fork_points() {
  std::vector<std::string> ids;
  database_.run("SELECT parent FROM checkpoints WHERE kind = 'fork' UNION SELECT checkpoint FROM pools", {},
                [&](const Row& row) { ids.push_back(row.text(0)); });
  return ids;
}

void Checkpoints::thin(const std::vector<std::string>& ids) {
  database_.transaction([&] {
    for (const std::string& id : ids) {
      database_.run(R"(UPDATE checkpoints SET tree = '', state = '', thinned = 1
                       WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM sandboxes WHERE head = ?1))",
                    {id});
    }
  });
}

void Checkpoints::remove_orphans() {
  database_.run(R"(
      WITH RECURSIVE inherited (id) AS (
        SELECT parent FROM checkpoints WHERE sandbox IN (SELECT id FROM sandboxes)
        UNION SELECT head FROM sandboxes
        UNION SELECT checkpoint FROM pools
        UNION SELECT parent FROM checkpoints JOIN inherited USING (id))
      DELETE FROM checkpoints WHERE sandbox NOT IN (SELECT id FROM sandboxes) AND id NOT IN inherited)");
}

std::vector<Hash> Checkpoints::roots() {
  database_.run_script("PRAGMA wal_checkpoint(TRUNCATE)");
  std::vector<Hash> trees;
  database_.run(
      R"(SELECT tree FROM checkpoints UNION SELECT shared FROM checkpoints UNION SELECT tree FROM copies
                   UNION SELECT base FROM sandboxes UNION SELECT seen FROM sandboxes
                   UNION SELECT tree FROM images UNION SELECT tree FROM steps
                   UNION SELECT state FROM checkpoints UNION SELECT tree FROM spaces
                   UNION SELECT tree FROM templates UNION SELECT memory FROM templates
                   UNION SELECT memory FROM checkpoints UNION SELECT memory FROM sandboxes
                   UNION SELECT memory FROM pools UNION SELECT documents FROM environments
                   UNION SELECT mocks FROM environments UNION SELECT mocks FROM environment_checkpoints
                   UNION SELECT recording FROM checkpoints)",
      {}, [&](const Row& row) { trees.push_back(Hash::from_hex(row.text(0))); });
  return trees;
}

std::optional<Hash> Checkpoints::find_copy(const std::string& owner, const std::string& key) {
  std::optional<Hash> tree;
  database_.run("UPDATE copies SET used = ? WHERE owner = ? AND key = ? RETURNING tree", {now(), owner, key},
                [&](const Row& row) { tree = Hash::from_hex(row.text(0)); });
  return tree;
}

void Checkpoints::add_copy(const std::string& owner, const std::string& key, const Hash& tree) {
  database_.run("REPLACE INTO copies VALUES (?, ?, ?, ?)", {owner, key, tree.hex(), now()});
}

void Checkpoints::expire_copies(WallTime since, std::size_t count) {
  database_.run(R"(DELETE FROM copies WHERE (owner, key) NOT IN (
                     SELECT owner, key FROM copies WHERE used >= ? ORDER BY used DESC LIMIT ?))",
                {number(to_epoch_ms(since)), number(count)});
}

}  // namespace cubby::store
