#include "store/schema.hpp"

#include <array>

#include "base/error.hpp"

namespace cubby::store {

std::span<const std::string_view> migrations() {
  // Times are milliseconds since the epoch.
  static constexpr auto kSteps = std::to_array<std::string_view>({R"(
    CREATE TABLE sandboxes (
      id       TEXT PRIMARY KEY,
      owner    TEXT NOT NULL,
      name     TEXT NOT NULL,
      created  INTEGER NOT NULL,
      settings TEXT NOT NULL,      -- JSON
      UNIQUE (owner, name)
    ) STRICT;

    CREATE TABLE jobs (
      id           TEXT PRIMARY KEY,
      sandbox      TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
      number       INTEGER NOT NULL,  -- its place in the sandbox's journal
      command      TEXT NOT NULL,     -- each argument followed by a zero byte
      user         TEXT NOT NULL,
      directory    TEXT NOT NULL,
      terminal     INTEGER NOT NULL,
      started      INTEGER NOT NULL,
      status       TEXT NOT NULL,
      exit_code    INTEGER NOT NULL,
      reason       TEXT NOT NULL,
      duration_us  INTEGER NOT NULL,
      cpu_us       INTEGER NOT NULL,
      peak_memory  INTEGER NOT NULL,
      output_bytes INTEGER NOT NULL,
      log_bytes    INTEGER NOT NULL   -- disk that its kept output takes
    ) STRICT;
    CREATE INDEX jobs_in_order ON jobs (sandbox, number);
    CREATE INDEX jobs_with_logs ON jobs (sandbox, number, log_bytes) WHERE log_bytes > 0;
    CREATE INDEX jobs_running ON jobs (sandbox) WHERE status = 'running';
  )",
                                                                  R"(
    -- Hashes are hexadecimal, and an empty text stands for none. store::Checkpoint explains the columns.
    CREATE TABLE checkpoints (
      number    INTEGER PRIMARY KEY AUTOINCREMENT,
      id        TEXT NOT NULL UNIQUE,
      sandbox   TEXT NOT NULL,  -- may be gone, if a fork inherits this
      parent    TEXT NOT NULL,
      previous  TEXT NOT NULL,
      kind      TEXT NOT NULL,
      label     TEXT NOT NULL,
      created   INTEGER NOT NULL,
      tree      TEXT NOT NULL,
      thinned   INTEGER NOT NULL,
      image     TEXT NOT NULL,
      command   TEXT NOT NULL,
      job       TEXT NOT NULL,
      exit_code INTEGER NOT NULL,
      jobs      TEXT NOT NULL,
      files     INTEGER NOT NULL,
      bytes     INTEGER NOT NULL,
      stored    INTEGER NOT NULL,
      folder    TEXT NOT NULL,
      shared    TEXT NOT NULL,
      company   INTEGER NOT NULL
    ) STRICT;
    CREATE INDEX checkpoints_by_kind ON checkpoints (sandbox, kind);
    CREATE INDEX checkpoints_by_label ON checkpoints (sandbox, label) WHERE label != '';

    CREATE TABLE copies (
      owner TEXT NOT NULL,
      key   TEXT NOT NULL,
      tree  TEXT NOT NULL,
      used  INTEGER NOT NULL,
      PRIMARY KEY (owner, key)
    ) STRICT;

    ALTER TABLE sandboxes ADD directory TEXT NOT NULL DEFAULT '';
    ALTER TABLE sandboxes ADD base TEXT NOT NULL DEFAULT '';
    ALTER TABLE sandboxes ADD seen TEXT NOT NULL DEFAULT '';
    ALTER TABLE sandboxes ADD head TEXT NOT NULL DEFAULT '';
    UPDATE sandboxes SET directory = id, head = id;
    INSERT INTO checkpoints
      SELECT NULL, id, id, '', '', 'create', '', created, '', 0, '', '', '', 0, '', 0, 0, 0, '', '', 0
      FROM sandboxes;
  )",
                                                                  R"(
    -- Lists are packed as commands are. A digest is the SHA-256 of a token.
    CREATE TABLE secrets (
      owner   TEXT NOT NULL,
      name    TEXT NOT NULL,
      hosts   TEXT NOT NULL,
      sealed  BLOB NOT NULL,
      updated INTEGER NOT NULL,
      PRIMARY KEY (owner, name)
    ) STRICT;

    CREATE TABLE keys (
      name          TEXT PRIMARY KEY,
      digest        TEXT NOT NULL,  -- empty once it is revoked
      admin         INTEGER NOT NULL,
      max_sandboxes INTEGER,
      max_memory    INTEGER,
      ceiling       TEXT NOT NULL,
      created       INTEGER NOT NULL
    ) STRICT;

    CREATE TABLE shares (
      sandbox TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
      port    INTEGER NOT NULL,
      digest  TEXT NOT NULL,  -- empty if it is public
      expires INTEGER
    ) STRICT;
    CREATE INDEX shares_by_sandbox ON shares (sandbox);

    CREATE TABLE gates (
      sandbox TEXT PRIMARY KEY REFERENCES sandboxes ON DELETE CASCADE,
      memory  BLOB NOT NULL
    ) STRICT;

    ALTER TABLE jobs ADD service TEXT NOT NULL DEFAULT '';
    ALTER TABLE jobs ADD denials BLOB NOT NULL DEFAULT x'';
    CREATE INDEX jobs_of_services ON jobs (sandbox, service, number) WHERE service != '';
  )",
                                                                  R"(
    CREATE TABLE images (
      id      TEXT PRIMARY KEY,
      owner   TEXT NOT NULL,
      name    TEXT NOT NULL,
      digest  TEXT NOT NULL,
      tree    TEXT NOT NULL,
      config  TEXT NOT NULL,
      user    TEXT NOT NULL,
      size    INTEGER NOT NULL,
      created INTEGER NOT NULL,
      UNIQUE (owner, name)
    ) STRICT;

    CREATE TABLE steps (
      owner TEXT NOT NULL,
      key   TEXT NOT NULL,
      tree  TEXT NOT NULL,
      basis TEXT NOT NULL,
      used  INTEGER NOT NULL,
      PRIMARY KEY (owner, key)
    ) STRICT;

    CREATE TABLE image_steps (
      image TEXT NOT NULL REFERENCES images ON DELETE CASCADE,
      key   TEXT NOT NULL
    ) STRICT;
    CREATE INDEX steps_by_image ON image_steps (image);
  )",
                                                                  R"(
    CREATE TABLE spaces (
      owner TEXT NOT NULL,
      name  TEXT NOT NULL,
      tree  TEXT NOT NULL,
      floor INTEGER NOT NULL,
      PRIMARY KEY (owner, name)
    ) STRICT;

    CREATE TABLE volumes (
      id      TEXT PRIMARY KEY,
      owner   TEXT NOT NULL,
      name    TEXT NOT NULL,
      created INTEGER NOT NULL,
      UNIQUE (owner, name)
    ) STRICT;

    CREATE TABLE templates (
      owner    TEXT NOT NULL,
      name     TEXT NOT NULL,
      tag      TEXT NOT NULL,
      build    TEXT NOT NULL,
      tree     TEXT NOT NULL,
      settings TEXT NOT NULL,
      start    TEXT NOT NULL,
      ready    TEXT NOT NULL,
      source   TEXT NOT NULL,
      created  INTEGER NOT NULL,
      PRIMARY KEY (owner, name, tag)
    ) STRICT;

    ALTER TABLE checkpoints ADD state TEXT NOT NULL DEFAULT '';
    ALTER TABLE checkpoints ADD key TEXT NOT NULL DEFAULT '';
    ALTER TABLE checkpoints ADD request TEXT NOT NULL DEFAULT '';
    CREATE INDEX checkpoints_by_key ON checkpoints (sandbox, key) WHERE key != '';
    ALTER TABLE jobs ADD key TEXT NOT NULL DEFAULT '';
    ALTER TABLE jobs ADD before TEXT NOT NULL DEFAULT '';
    ALTER TABLE keys ADD local INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE secrets ADD created INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE secrets ADD version INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE secrets ADD note TEXT NOT NULL DEFAULT '';
    UPDATE secrets SET created = updated;
  )",
                                                                  R"(
    CREATE TABLE pools (
      owner      TEXT NOT NULL,
      name       TEXT NOT NULL,
      source     TEXT NOT NULL,
      checkpoint TEXT NOT NULL,
      memory     TEXT NOT NULL,
      settings   TEXT NOT NULL,
      size       INTEGER NOT NULL,
      created    INTEGER NOT NULL,
      PRIMARY KEY (owner, name)
    ) STRICT;
    ALTER TABLE checkpoints ADD memory TEXT NOT NULL DEFAULT '';
    ALTER TABLE templates ADD memory TEXT NOT NULL DEFAULT '';
    ALTER TABLE sandboxes ADD memory TEXT NOT NULL DEFAULT '';
    ALTER TABLE sandboxes ADD asleep INTEGER NOT NULL DEFAULT 0;

    -- A job that is running goes on in each fork that has its memory, under the same id.
    CREATE TABLE new_jobs (
      id           TEXT NOT NULL,
      sandbox      TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
      number       INTEGER NOT NULL,
      command      TEXT NOT NULL,
      user         TEXT NOT NULL,
      directory    TEXT NOT NULL,
      terminal     INTEGER NOT NULL,
      started      INTEGER NOT NULL,
      status       TEXT NOT NULL,
      exit_code    INTEGER NOT NULL,
      reason       TEXT NOT NULL,
      duration_us  INTEGER NOT NULL,
      cpu_us       INTEGER NOT NULL,
      peak_memory  INTEGER NOT NULL,
      output_bytes INTEGER NOT NULL,
      log_bytes    INTEGER NOT NULL,
      service      TEXT NOT NULL,
      denials      BLOB NOT NULL,
      key          TEXT NOT NULL,
      before       TEXT NOT NULL,
      PRIMARY KEY (id, sandbox)
    ) STRICT;
    INSERT INTO new_jobs SELECT * FROM jobs;
    DROP TABLE jobs;
    ALTER TABLE new_jobs RENAME TO jobs;
    CREATE INDEX jobs_in_order ON jobs (sandbox, number);
    CREATE INDEX jobs_with_logs ON jobs (sandbox, number, log_bytes) WHERE log_bytes > 0;
    CREATE INDEX jobs_running ON jobs (sandbox) WHERE status = 'running';
    CREATE INDEX jobs_of_services ON jobs (sandbox, service, number) WHERE service != '';
  )",
                                                                  R"(
    CREATE TABLE environments (
      id        TEXT PRIMARY KEY,
      owner     TEXT NOT NULL,
      name      TEXT NOT NULL,
      created   INTEGER NOT NULL,
      plan      BLOB NOT NULL,
      documents TEXT NOT NULL,
      mocks     TEXT NOT NULL,
      UNIQUE (owner, name)
    ) STRICT;
    CREATE TABLE environment_checkpoints (
      number      INTEGER PRIMARY KEY,
      environment TEXT NOT NULL REFERENCES environments ON DELETE CASCADE,
      mocks       TEXT NOT NULL,
      record      BLOB NOT NULL
    ) STRICT;
    CREATE INDEX checkpoints_of_environments ON environment_checkpoints (environment, number);
    -- A mock is in use before its environment is whole, and so in the catalog.
    CREATE TABLE mock_changes (
      environment TEXT NOT NULL,
      service     TEXT NOT NULL,
      key         TEXT NOT NULL,
      text        TEXT,
      PRIMARY KEY (environment, service, key)
    ) STRICT;
  )",
                                                                  R"(
    ALTER TABLE checkpoints ADD recording TEXT NOT NULL DEFAULT '';
    ALTER TABLE checkpoints ADD position TEXT NOT NULL DEFAULT '';
  )",
                                                                  R"(
    CREATE TABLE holdings (key TEXT PRIMARY KEY, record BLOB NOT NULL) STRICT;
  )"});
  return kSteps;
}

void migrate(Database& database, std::span<const std::string_view> steps) {
  std::size_t version = 0;
  database.run("PRAGMA user_version", {},
               [&](const Row& row) { version = static_cast<std::size_t>(row.number(0)); });
  if (version > steps.size()) {
    fail(Errc::version_mismatch,
         "the catalog has format {}, from a newer Cubby, and this one reads up to {}; upgrade Cubby", version,
         steps.size());
  }
  for (; version < steps.size(); ++version) {
    database.transaction([&] {
      database.run_script(fmt::format("{}; PRAGMA user_version = {}", steps[version], version + 1));
    });
  }
}

}  // namespace cubby::store
