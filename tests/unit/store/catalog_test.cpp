#include "store/catalog.hpp"

#include <algorithm>
#include <array>

#include <sqlite3.h>

#include "base/fs.hpp"
#include "store/schema.hpp"
#include "support.hpp"

namespace cubby::store {
namespace {

std::int64_t number_from(Database& database, const char* sql) {
  std::int64_t number = -1;
  database.run(sql, {}, [&](const Row& row) { number = row.number(0); });
  return number;
}

TEST(Database, OpensAtAPathOfAnyLength) {
  const Scratch scratch;
  std::string directory = scratch.path("deep");
  while (directory.size() < 3000) directory += "/" + std::string(200, 'd');
  make_dirs(AT_FDCWD, directory, 0700);
  {
    Database database(directory + "/db");
    database.run_script("PRAGMA journal_mode = WAL; CREATE TABLE t (a)");
    database.durable_transaction([&] { database.run("INSERT INTO t VALUES (7)"); });
    EXPECT_TRUE(exists(AT_FDCWD, directory + "/db-wal"));
  }
  EXPECT_FALSE(exists(AT_FDCWD, directory + "/db-wal"));
  Database database(directory + "/db");
  EXPECT_EQ(number_from(database, "SELECT a FROM t"), 7);
}

TEST(Database, FollowsALinkAndKeepsItsLogBesideTheRealFile) {
  const Scratch scratch;
  make_dirs(AT_FDCWD, scratch.path("elsewhere"), 0700);
  Database(scratch.path("elsewhere/real")).run_script("PRAGMA journal_mode = WAL; CREATE TABLE t (a)");
  ASSERT_EQ(::symlink("elsewhere/real", scratch.path("db").c_str()), 0);
  Database database(scratch.path("db"));
  database.run("INSERT INTO t VALUES (7)");
  EXPECT_TRUE(exists(AT_FDCWD, scratch.path("elsewhere/real-wal")));
}

// No sanitizer looks inside SQLite.
TEST(Database, LeavesTheStackAloneWhenItOpensATemporaryFile) {
  const Scratch scratch;
  Database database(scratch.path("db"));
  std::array<volatile char, 8192> above;
  std::ranges::fill(above, 'x');
  database.run_script(R"(PRAGMA temp_store = FILE; PRAGMA temp.cache_size = 1;
                         CREATE TEMP TABLE t (a); INSERT INTO t VALUES (randomblob(1000000)))");
  EXPECT_EQ(std::ranges::count(above, 'x'), std::ssize(above));
}

TEST(Migrations, ApplyOnlyWhatIsMissingAndAFailedOneChangesNothing) {
  const Scratch scratch;
  Database database(scratch.path("db"));
  std::vector<std::string_view> steps{"CREATE TABLE t (a); INSERT INTO t VALUES (1)"};
  migrate(database, steps);
  steps.emplace_back("UPDATE t SET a = a + 1");
  steps.emplace_back("UPDATE t SET a = 99; nonsense");
  EXPECT_THROW(migrate(database, steps), Error);
  EXPECT_EQ(number_from(database, "PRAGMA user_version"), 2);
  EXPECT_EQ(number_from(database, "SELECT a FROM t"), 2);
  EXPECT_THAT(error_of([&] { migrate(database, std::span(steps).first(1)); }), HasSubstr("newer Cubby"));
}

TEST(Migrations, GiveASandboxOfVersion1ItsFirstCheckpointAndKeepItsDirectory) {
  const Scratch scratch;
  {
    Database database(scratch.path("db"));
    migrate(database, migrations().first(1));
    database.run("INSERT INTO sandboxes VALUES ('id', 'owner', 'name', 5, '{}')");
  }
  Catalog catalog(scratch.path("db"));
  const SandboxRecord sandbox = catalog.sandboxes().at(0);
  EXPECT_EQ(sandbox.files.directory, "id");
  EXPECT_EQ(catalog.checkpoints().origin("id").id, sandbox.head);
}

TEST(Migrations, DateASecretOfVersion4ByItsLastChange) {
  const Scratch scratch;
  Database database(scratch.path("db"));
  migrate(database, migrations().first(4));
  database.run("INSERT INTO secrets VALUES ('owner', 'name', 'hosts', x'00', 7)");
  migrate(database, migrations());
  EXPECT_EQ(number_from(database, "SELECT created FROM secrets WHERE version = 1"), 7);
}

class Jobs : public testing::Test {
 protected:
  Jobs() {
    for (const char* id : {"one", "two"}) {
      catalog.add_sandbox({.id = id, .owner = "owner", .name = id}, {}, {}, false);
    }
  }
  Scratch scratch;
  Catalog catalog{scratch.path("db")};
};

TEST_F(Jobs, KeepTheirArgumentsExactlyAndTheirFirstResult) {
  JobRecord job{.id = "j", .sandbox = "one", .number = 1, .command = {"a b", "", "\xFF'"}};
  catalog.put_job(job);
  job.status = JobStatus::timed_out;
  catalog.put_job(job);
  job.status = JobStatus::running;
  catalog.put_job(job);
  const JobRecord stored = catalog.jobs("one", 0, 9).at(0);
  EXPECT_EQ(stored.command, job.command);
  EXPECT_EQ(stored.status, JobStatus::timed_out);
}

TEST_F(Jobs, CannotBeAlteredFromAnotherSandboxAndGoWithTheirOwn) {
  catalog.put_job({.id = "j", .sandbox = "one", .number = 1});
  catalog.put_job({.id = "j", .sandbox = "two", .number = 1, .status = JobStatus::exited});
  EXPECT_EQ(catalog.running_jobs("one").size(), 1U);
  EXPECT_EQ(catalog.jobs("two", 0, 9).at(0).status, JobStatus::exited);
  catalog.remove_sandbox("one", true);
  catalog.put_job({.id = "late", .sandbox = "one", .number = 2});
  EXPECT_TRUE(catalog.jobs("one", 0, 9).empty());
}

TEST_F(Jobs, AreNotAllHeldInMemoryAsTheirSandboxIsRemoved) {
  catalog.holdings().listen([](const std::string& /*subject*/) {});
  catalog.together([&] {
    for (std::uint64_t number = 1; number <= 8000; ++number) {
      catalog.put_job({.id = std::to_string(number),
                       .sandbox = "one",
                       .number = number,
                       .command = {std::string(3000, 'x')}});
    }
  });
  catalog.put_job({.id = "j", .sandbox = "two", .number = 1});
  const std::int64_t before = sqlite3_memory_used();
  ASSERT_GT(before, 0);
  sqlite3_memory_highwater(/*resetFlag=*/1);
  catalog.remove_sandbox("one", false);
  EXPECT_LT(sqlite3_memory_highwater(/*resetFlag=*/0) - before, 8 << 20);
  EXPECT_TRUE(catalog.jobs("one", 0, 9).empty());
  EXPECT_EQ(catalog.jobs("two", 0, 9).size(), 1U);
}

TEST_F(Jobs, ShedTheOldestLogsFirst) {
  for (std::uint64_t number = 1; number <= 4; ++number) {
    catalog.put_job({.id = std::to_string(number), .sandbox = "one", .number = number, .log_bytes = 10});
  }
  EXPECT_THAT(catalog.shed_logs("one", 25), testing::UnorderedElementsAre("1", "2"));
  EXPECT_TRUE(catalog.shed_logs("one", 25).empty());
}

}  // namespace
}  // namespace cubby::store
