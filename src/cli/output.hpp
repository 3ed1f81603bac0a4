// Results go to stdout, and everything else to stderr.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace cubby::cli {

using Json = nlohmann::ordered_json;

void print(std::string_view text);
void print_to_stderr(std::string_view text) noexcept;
// One line on stderr, with our name in front and control characters escaped.
void say(std::string_view message) noexcept;

void print_json(const Json& value);
// All of `value`, or else a line with one field of it.
void print_result(const Json& value, bool as_json, const char* field);
// Columns are aligned, and control characters escaped, since cells may come from a sandbox.
using Row = std::vector<std::string>;
void print_table(const std::vector<Row>& rows);
// An array, as it is or as a table.
void print_list(const Json& list, bool as_json, const Row& heading,
                const std::function<Row(const Json&)>& row_of);
// An array, as it is or as a line with the name of each.
void print_names(const Json& list, bool as_json);
// A time of the API, to the second.
std::string short_time(const Json& time);
// `text` in an ANSI colour, if stdout is a terminal and NO_COLOR is not set.
std::string coloured(std::string_view text, int colour);

}  // namespace cubby::cli
