#include "store/holdings.hpp"

#include <array>
#include <utility>

#include <fmt/core.h>

namespace cubby::store {

std::map<std::string, std::string> Holdings::all() {
  std::map<std::string, std::string> found;
  database_.run("SELECT * FROM holdings", {}, [&](const Row& row) { found[row.text(0)] = row.text(1); });
  return found;
}

void Holdings::put(const std::string& key, const std::string& record) {
  database_.run("REPLACE INTO holdings VALUES (?, ?)", {key, Blob{record}});
}

void Holdings::remove(const std::string& key) {
  database_.run("DELETE FROM holdings WHERE key = ?", {key});
}

void Holdings::clear() {
  database_.run("DELETE FROM holdings");
}

void Holdings::listen(Listener listener) {
  if (std::exchange(listener_, std::move(listener))) return;
  // Each table, and the subject of its row `@`.
  constexpr auto kSubjects = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"sandboxes", "@.id"},
      {"checkpoints", "@.sandbox"},
      {"jobs", "@.sandbox"},
      {"shares", "@.sandbox"},
      {"environments", "@.id"},
      {"environment_checkpoints", "@.environment"},
      {"mock_changes", "@.environment"},
      {"volumes", "@.id"},
      {"spaces", "@.owner || '/' || @.name"},
      {"keys", "''"},
      {"secrets", "''"},
      {"images", "''"},
      {"templates", "''"},
      {"pools", "''"},
  });
  database_.define("changed", [this](const std::string& subject) { listener_(subject); });
  for (const auto& [table, pattern] : kSubjects) {
    for (const std::string_view event : {"INSERT", "UPDATE", "DELETE"}) {
      std::string subject;
      for (const char letter : pattern) {
        if (letter == '@') subject += event == "DELETE" ? "old" : "new";
        if (letter != '@') subject += letter;
      }
      database_.run_script(
          fmt::format("CREATE TEMP TRIGGER {0}_{1} AFTER {1} ON {0} BEGIN SELECT changed({2}); END", table,
                      event, subject));
    }
  }
}

}  // namespace cubby::store
