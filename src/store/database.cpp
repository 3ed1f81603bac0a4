#include "store/database.hpp"

#include <cstring>
#include <utility>

#include <sqlite3.h>

#include "base/error.hpp"
#include "base/fs.hpp"
#include "base/rollback.hpp"

namespace cubby::store {
namespace {

// SQLite keeps paths in buffers of 512 bytes, which overflow if a VFS allows more, and a home may be deeper.
// So it gets a path through a descriptor, and this VFS, which does not resolve that into the real one.
const char* literal_paths() {
  static sqlite3_vfs vfs = [] {
    sqlite3_vfs copy = *sqlite3_vfs_find(nullptr);
    copy.zName = "literal-paths";
    copy.xFullPathname = [](sqlite3_vfs* /*self*/, const char* path, int size, char* full) {
      if (std::cmp_greater_equal(std::strlen(path), size)) return SQLITE_CANTOPEN;
      std::memcpy(full, path, std::strlen(path) + 1);
      return SQLITE_OK;
    };
    return copy;
  }();
  [[maybe_unused]] static const int once = sqlite3_vfs_register(&vfs, /*makeDflt=*/0);
  return vfs.zName;
}

// SQLite opens no link, and its log must be beside the real file.
std::string followed(std::string path) {
  const auto status = stat_at(AT_FDCWD, path);
  if (status && S_ISLNK(status->st_mode)) return real_path(path);
  return path;
}

}  // namespace

std::int64_t Row::number(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string Row::text(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  if (data == nullptr) return "";
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(statement_, column))};
}

bool Row::is_null(int column) const {
  return sqlite3_column_type(statement_, column) == SQLITE_NULL;
}

void Database::Close::operator()(sqlite3* connection) const {
  sqlite3_close(connection);
}

void Database::Close::operator()(sqlite3_stmt* statement) const {
  sqlite3_finalize(statement);
}

Database::Database(std::string path)
    : path_(followed(std::move(path))), directory_(open_dir(AT_FDCWD, dir_name(path_))) {
  // With the dot, it can open the directory to sync it even where it follows no link.
  const std::string short_path = fd_path(directory_.get()) + "/./" + base_name(path_);
  sqlite3* connection = nullptr;
  const int result = sqlite3_open_v2(short_path.c_str(), &connection,
                                     SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, literal_paths());
  connection_.reset(connection);
  expect(result);
  // Its temporary files would be outside the home, where there may be nothing writable.
  run_script("PRAGMA temp_store = MEMORY");
}

int Database::expect(int result) const {
  if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE) return result;
  Errc code = result == SQLITE_FULL ? Errc::no_space : Errc::internal;
  if (result == SQLITE_CORRUPT || result == SQLITE_NOTADB) code = Errc::damaged;
  fail(code, "{}: {}", path_, sqlite3_errmsg(connection_.get()));
}

void Database::run_script(const std::string& sql) {
  expect(sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Database::run(const char* sql, const std::vector<Value>& parameters,
                   const std::function<void(const Row&)>& each_row) {
  auto& kept = statements_[sql];
  if (!kept) {
    sqlite3_stmt* prepared = nullptr;
    expect(sqlite3_prepare_v3(connection_.get(), sql, -1, SQLITE_PREPARE_PERSISTENT, &prepared, nullptr));
    kept.reset(prepared);
  }
  sqlite3_stmt* statement = kept.get();
  const Rollback reset{[&] {
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
  }};
  for (int index = 0; const Value& value : parameters) {
    ++index;
    if (const auto* number = std::get_if<std::int64_t>(&value)) {
      expect(sqlite3_bind_int64(statement, index, *number));
    } else if (const auto* text = std::get_if<std::string_view>(&value)) {
      expect(sqlite3_bind_text64(statement, index, text->empty() ? "" : text->data(), text->size(),
                                 SQLITE_STATIC, SQLITE_UTF8));
    } else if (const auto* blob = std::get_if<Blob>(&value)) {
      expect(sqlite3_bind_blob64(statement, index, blob->bytes.empty() ? "" : blob->bytes.data(),
                                 blob->bytes.size(), SQLITE_STATIC));
    }
  }
  while (expect(sqlite3_step(statement)) == SQLITE_ROW) {
    if (each_row) each_row(Row(statement));
  }
}

void Database::define(const char* name, std::function<void(const std::string&)> function) {
  auto* kept = &(functions_[name] = std::move(function));
  const auto call = [](sqlite3_context* context, int /*one*/, sqlite3_value** values) {
    const auto* text = reinterpret_cast<const char*>(sqlite3_value_text(*values));
    (*static_cast<decltype(kept)>(sqlite3_user_data(context)))(text != nullptr ? text : "");
  };
  expect(sqlite3_create_function(connection_.get(), name, 1, SQLITE_UTF8, kept, call, nullptr, nullptr));
}

bool Database::is_in_transaction() const {
  return sqlite3_get_autocommit(connection_.get()) == 0;
}

void Database::transaction(const std::function<void()>& steps) {
  if (is_in_transaction()) return steps();
  run("BEGIN IMMEDIATE");
  // SQLite has already rolled back after some errors, a full disk among them.
  const Rollback undo{[&] {
    if (is_in_transaction()) run("ROLLBACK");
  }};
  steps();
  run("COMMIT");
}

void Database::durable_transaction(const std::function<void()>& steps) {
  if (is_in_transaction()) return steps();
  run_script("PRAGMA synchronous = FULL");
  const Rollback relax{[&] { run_script("PRAGMA synchronous = NORMAL"); }};
  transaction(steps);
}

}  // namespace cubby::store
