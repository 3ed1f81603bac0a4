#include "store/catalog.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.hpp"
#include "store/schema.hpp"
#include "wire/codec.hpp"

namespace cubby::store {
namespace {

constexpr auto kStatusNames = std::to_array<std::string_view>(
    {"running", "exited", "signaled", "timed_out", "out_of_memory", "interrupted"});

struct Denials {
  std::vector<Denial> all;
  static auto fields(auto& m) { return std::tie(m.all); }
};

SandboxRecord sandbox_from(const Row& row) {
  return {.id = row.text(0),
          .owner = row.text(1),
          .name = row.text(2),
          .created = WallTime(Millis(row.number(3))),
          .settings = row.text(4),
          .files = {.directory = row.text(5),
                    .base = Hash::from_hex(row.text(6)),
                    .seen = Hash::from_hex(row.text(7)),
                    .memory = Hash::from_hex(row.text(9)),
                    .is_asleep = row.number(10) != 0},
          .head = row.text(8)};
}

JobRecord job_from(const Row& row) {
  const auto* const status = std::ranges::find(kStatusNames.begin(), kStatusNames.end() - 1, row.text(8));
  return {.id = row.text(0),
          .sandbox = row.text(1),
          .number = row.count(2),
          .command = unpack_command(row.text(3)),
          .user = row.text(4),
          .directory = row.text(5),
          .terminal = row.number(6) != 0,
          .started = WallTime(Millis(row.number(7))),
          .service = row.text(16),
          .key = row.text(18),
          .before = row.text(19),
          .status = static_cast<JobStatus>(status - kStatusNames.begin()),
          .exit_code = static_cast<int>(row.number(9)),
          .reason = row.text(10),
          .duration_us = row.count(11),
          .cpu_us = row.count(12),
          .peak_memory = row.count(13),
          .output_bytes = row.count(14),
          .log_bytes = row.count(15),
          .denials = wire::decode<Denials>(row.text(17)).all};
}

}  // namespace

std::string pack_command(const std::vector<std::string>& argv) {
  std::string packed;
  for (const std::string& argument : argv) packed.append(argument).push_back('\0');
  return packed;
}

std::vector<std::string> unpack_command(std::string_view packed) {
  const std::vector<std::string_view> parts = split(packed, '\0');
  return {parts.begin(), parts.end() - 1};
}

std::string_view to_string(JobStatus status) {
  return kStatusNames.at(static_cast<std::size_t>(status));
}

Catalog::Catalog(const std::string& path) : database_(path) {
  // The daemon's is the only connection, and holding the lock spares every statement the calls that take it.
  database_.run_script("PRAGMA locking_mode = EXCLUSIVE");
  migrate(database_, migrations());
  database_.run_script("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON");
}

std::vector<std::string> Catalog::check_integrity() {
  std::vector<std::string> problems;
  database_.run("PRAGMA integrity_check", {}, [&](const Row& row) { problems.push_back(row.text(0)); });
  std::erase(problems, "ok");
  return problems;
}

void Catalog::write(bool durable, const std::function<void()>& steps) {
  if (durable) return database_.durable_transaction(steps);
  database_.transaction(steps);
}

void Catalog::add_sandbox(const SandboxRecord& sandbox, const std::vector<Checkpoint>& history,
                          const std::vector<JobRecord>& journal, bool durable) {
  write(durable, [&] {
    database_.run("INSERT INTO sandboxes VALUES (?, ?, ?, ?, ?, ?, ?, '', ?, ?, ?)",
                  {sandbox.id, sandbox.owner, sandbox.name, number(to_epoch_ms(sandbox.created)),
                   sandbox.settings, sandbox.files.directory, sandbox.files.base.hex(), sandbox.head,
                   sandbox.files.memory.hex(), number(sandbox.files.is_asleep)});
    for (const Checkpoint& checkpoint : history) checkpoints_.insert(checkpoint);
    for (const JobRecord& job : journal) put_job(job);
  });
}

void Catalog::remove_sandbox(const std::string& id, bool durable) {
  write(durable, [&] {
    // Under a trigger, SQLite keeps in memory each page that a statement changes, and jobs have no bound.
    for (bool may_have_jobs = true; std::exchange(may_have_jobs, false);) {
      database_.run(
          "DELETE FROM jobs WHERE rowid IN (SELECT rowid FROM jobs WHERE sandbox = ? LIMIT 256) RETURNING 1",
          {id}, [&](const Row& /*deleted*/) { may_have_jobs = true; });
    }
    database_.run("DELETE FROM sandboxes WHERE id = ?", {id});
  });
}

std::vector<SandboxRecord> Catalog::sandboxes() {
  std::vector<SandboxRecord> found;
  database_.run("SELECT * FROM sandboxes", {}, [&](const Row& row) { found.push_back(sandbox_from(row)); });
  return found;
}

std::optional<SandboxRecord> Catalog::sandbox(const std::string& id) {
  std::optional<SandboxRecord> found;
  database_.run("SELECT * FROM sandboxes WHERE id = ?", {id},
                [&](const Row& row) { found = sandbox_from(row); });
  return found;
}

void Catalog::set_settings(const std::string& sandbox, const std::string& settings) {
  database_.durable_transaction(
      [&] { database_.run("UPDATE sandboxes SET settings = ? WHERE id = ?", {settings, sandbox}); });
}

void Catalog::set_sleep(const std::string& sandbox, const Hash& memory, bool is_asleep) {
  database_.durable_transaction([&] {
    database_.run("UPDATE sandboxes SET memory = ?, asleep = ? WHERE id = ?",
                  {memory.hex(), number(is_asleep), sandbox});
  });
}

void Catalog::reassign(const SandboxRecord& sandbox, bool durable) {
  write(durable, [&] {
    database_.run("UPDATE sandboxes SET name = ?, created = ?, settings = ? WHERE id = ?",
                  {sandbox.name, number(to_epoch_ms(sandbox.created)), sandbox.settings, sandbox.id});
  });
}

void Catalog::rename_job(const std::string& sandbox, const std::string& id, const std::string& new_id) {
  database_.run("UPDATE jobs SET id = ? WHERE id = ? AND sandbox = ?", {new_id, id, sandbox});
}

void Catalog::put_job(const JobRecord& job) {
  database_.run(R"(
      INSERT INTO jobs (id, sandbox, number, command, user, directory, terminal, started, status, exit_code, reason,
                        duration_us, cpu_us, peak_memory, output_bytes, log_bytes, service, denials, key, before)
      SELECT ?1, id, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19, ?20
      FROM sandboxes WHERE id = ?2
      ON CONFLICT (id, sandbox) DO UPDATE SET status = ?9, exit_code = ?10, reason = ?11, duration_us = ?12, cpu_us = ?13,
                                     peak_memory = ?14, output_bytes = ?15, log_bytes = ?16, denials = ?18
      WHERE status = 'running')",
                {job.id,
                 job.sandbox,
                 number(job.number),
                 pack_command(job.command),
                 job.user,
                 job.directory,
                 number(job.terminal),
                 number(to_epoch_ms(job.started)),
                 to_string(job.status),
                 number(job.exit_code),
                 job.reason,
                 number(job.duration_us),
                 number(job.cpu_us),
                 number(job.peak_memory),
                 number(job.output_bytes),
                 number(job.log_bytes),
                 job.service,
                 Blob{wire::encode(Denials{job.denials})},
                 job.key,
                 job.before});
}

std::vector<JobRecord> Catalog::select_jobs(const char* sql, const std::vector<Value>& parameters) {
  std::vector<JobRecord> found;
  database_.run(sql, parameters, [&](const Row& row) { found.push_back(job_from(row)); });
  return found;
}

std::optional<JobRecord> Catalog::job(const std::string& sandbox, const std::string& id) {
  std::vector<JobRecord> found =
      select_jobs("SELECT * FROM jobs WHERE id = ? AND sandbox = ?", {id, sandbox});
  if (found.empty()) return std::nullopt;
  return std::move(found.front());
}

std::vector<JobRecord> Catalog::jobs(const std::string& sandbox, std::uint64_t after, std::size_t limit) {
  return select_jobs("SELECT * FROM jobs WHERE sandbox = ? AND number > ? ORDER BY number LIMIT ?",
                     {sandbox, number(after), number(limit)});
}

std::vector<JobRecord> Catalog::running_jobs(const std::string& sandbox) {
  return select_jobs("SELECT * FROM jobs INDEXED BY jobs_running WHERE sandbox = ? AND status = 'running'",
                     {sandbox});
}

std::string Catalog::last_job_of(const std::string& sandbox, const std::string& service) {
  std::string id;
  database_.run(
      "SELECT id FROM jobs WHERE sandbox = ? AND service = ? AND service != '' ORDER BY number DESC LIMIT 1",
      {sandbox, service}, [&](const Row& row) { id = row.text(0); });
  return id;
}

std::uint64_t Catalog::last_job_number(const std::string& sandbox) {
  std::uint64_t last = 0;
  database_.run("SELECT max(number) FROM jobs WHERE sandbox = ?", {sandbox},
                [&](const Row& row) { last = static_cast<std::uint64_t>(row.number(0)); });
  return last;
}

std::vector<std::string> Catalog::shed_logs(const std::string& sandbox, std::uint64_t budget) {
  std::vector<std::string> shed;
  database_.run(R"(
      UPDATE jobs SET log_bytes = 0 WHERE rowid IN (
        SELECT rowid FROM (SELECT rowid, sum(log_bytes) OVER (ORDER BY number DESC) AS with_newer
                           FROM jobs WHERE sandbox = ? AND log_bytes > 0)
        WHERE with_newer > ?)
      RETURNING id)",
                {sandbox, number(budget)}, [&](const Row& row) { shed.push_back(row.text(0)); });
  return shed;
}

}  // namespace cubby::store
