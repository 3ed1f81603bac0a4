// A thin owner of one SQLite connection, for use by one thread at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/fd.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace cubby::store {

struct Blob {
  std::string_view bytes;
};
using Value = std::variant<std::nullptr_t, std::int64_t, std::string_view, Blob>;

Value number(auto value) {
  return static_cast<std::int64_t>(value);
}

class Row {
 public:
  explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
  std::int64_t number(int column) const;
  std::uint64_t count(int column) const { return static_cast<std::uint64_t>(number(column)); }
  std::string text(int column) const;
  bool is_null(int column) const;

 private:
  sqlite3_stmt* statement_;
};

class Database {
 public:
  explicit Database(std::string path);

  // Several statements with no parameters.
  void run_script(const std::string& sql);
  // One statement, which is prepared once and kept. `sql` must be a literal.
  void run(const char* sql, const std::vector<Value>& parameters = {},
           const std::function<void(const Row&)>& each_row = {});
  // Undoes the steps if one throws. Within another, it is a part of that one.
  void transaction(const std::function<void()>& steps);
  // Also outlives a crash of the host, with everything before it. It can be within only its like.
  void durable_transaction(const std::function<void()>& steps);
  // A function of one text, for SQL to call. It must not throw. `name` must be a literal.
  void define(const char* name, std::function<void(const std::string&)> function);

 private:
  int expect(int result) const;
  bool is_in_transaction() const;

  struct Close {
    void operator()(sqlite3* connection) const;
    void operator()(sqlite3_stmt* statement) const;
  };
  std::string path_;
  Fd directory_;
  std::map<const char*, std::function<void(const std::string&)>> functions_;
  std::unique_ptr<sqlite3, Close> connection_;
  std::map<const char*, std::unique_ptr<sqlite3_stmt, Close>> statements_;
};

}  // namespace cubby::store
