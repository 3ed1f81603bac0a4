#include "cli/output.hpp"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace cubby::cli {

void print(std::string_view text) {
  write_all(STDOUT_FILENO, text, "to stdout");
}

void print_to_stderr(std::string_view text) noexcept {
  try {
    write_all(STDERR_FILENO, text, "to stderr");
  } catch (const std::exception&) {
    return;  // there is nowhere left to report it
  }
}

void say(std::string_view message) noexcept {
  print_to_stderr(fmt::format("cubby: {}\n", printable(message)));
}

void print_json(const Json& value) {
  print(value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

void print_names(const Json& list, bool as_json) {
  if (as_json) return print_json(list);
  for (const Json& one : list) print(one.at("name").get<std::string>() + "\n");
}

void print_result(const Json& value, bool as_json, const char* field) {
  if (as_json) return print_json(value);
  print(value.at(field).get<std::string>() + "\n");
}

void print_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], printable(row[i]).size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      text += i + 1 < row.size() ? fmt::format("{:<{}}  ", printable(row[i]), widths[i])
                                 : printable(row[i]) + "\n";
    }
  }
  print(text);
}

void print_list(const Json& list, bool as_json, const Row& heading,
                const std::function<Row(const Json&)>& row_of) {
  if (as_json) return print_json(list);
  std::vector<Row> rows{heading};
  for (const Json& element : list) rows.push_back(row_of(element));
  print_table(rows);
}

std::string short_time(const Json& time) {
  return time.get<std::string>().substr(0, 19) + "Z";
}

std::string coloured(std::string_view text, int colour) {
  if (::isatty(STDOUT_FILENO) == 0 || env_var("NO_COLOR") || env_var("TERM") == "dumb") {
    return std::string(text);
  }
  return fmt::format("\x1b[{}m{}\x1b[0m", colour, text);
}

}  // namespace cubby::cli
