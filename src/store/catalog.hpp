// The index of sandboxes, their jobs and their checkpoints. Every call blocks, and one thread makes them all.
//
// Every change outlives a crash of the daemon. One that is `durable` outlives a crash of the host as well,
// and so does everything before it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/access.hpp"
#include "store/belongings.hpp"
#include "store/checkpoints.hpp"
#include "store/environments.hpp"
#include "store/holdings.hpp"
#include "store/images.hpp"

namespace cubby::store {

class Catalog {
 public:
  explicit Catalog(const std::string& path);

  Checkpoints& checkpoints() { return checkpoints_; }
  Access& access() { return access_; }
  Images& images() { return images_; }
  Belongings& belongings() { return belongings_; }
  Environments& environments() { return environments_; }
  Holdings& holdings() { return holdings_; }
  // Makes the changes that `steps` makes one durable change.
  void together(const std::function<void()>& steps) { database_.durable_transaction(steps); }
  // What SQLite finds wrong with its own pages.
  std::vector<std::string> check_integrity();

  // With its first checkpoints, and any jobs that it brings along.
  void add_sandbox(const SandboxRecord& sandbox, const std::vector<Checkpoint>& history,
                   const std::vector<JobRecord>& journal, bool durable);
  // With its jobs. Its checkpoints become orphans.
  void remove_sandbox(const std::string& id, bool durable);
  std::vector<SandboxRecord> sandboxes();
  std::optional<SandboxRecord> sandbox(const std::string& id);
  // These two are durable.
  void set_settings(const std::string& sandbox, const std::string& settings);
  void set_sleep(const std::string& sandbox, const Hash& memory, bool is_asleep);
  // Its name, its settings and the time of its creation.
  void reassign(const SandboxRecord& sandbox, bool durable);

  // Adds the job, or updates its outcome. Does nothing once its sandbox has been removed.
  void put_job(const JobRecord& job);
  std::optional<JobRecord> job(const std::string& sandbox, const std::string& id);
  // Oldest first, starting after the job with the number `after`.
  std::vector<JobRecord> jobs(const std::string& sandbox, std::uint64_t after, std::size_t limit);
  void rename_job(const std::string& sandbox, const std::string& id, const std::string& new_id);
  std::vector<JobRecord> running_jobs(const std::string& sandbox);
  // Its id; empty if the service has never run.
  std::string last_job_of(const std::string& sandbox, const std::string& service);
  std::uint64_t last_job_number(const std::string& sandbox);

  // Forgets the oldest output logs of ended jobs until the rest fit in `budget`, and returns those jobs' ids.
  std::vector<std::string> shed_logs(const std::string& sandbox, std::uint64_t budget);

 private:
  void write(bool durable, const std::function<void()>& steps);
  std::vector<JobRecord> select_jobs(const char* sql, const std::vector<Value>& parameters);

  Database database_;
  Checkpoints checkpoints_{database_};
  Access access_{database_};
  Images images_{database_};
  Belongings belongings_{database_};
  Environments environments_{database_};
  Holdings holdings_{database_};
};

}  // namespace cubby::store
