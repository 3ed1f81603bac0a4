// Small operations on byte strings.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cubby {

// Keeps empty parts, so there is always at least one.
std::vector<std::string_view> split(std::string_view text, char separator);
// The parts between runs of white space.
std::vector<std::string_view> words(std::string_view text);
// The text before and after the first separator; the second is empty when there is none.
std::pair<std::string_view, std::string_view> cut(std::string_view text, char separator);
std::string_view trim(std::string_view text);
std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::string to_lower(std::string_view text);
// Drops a UTF-8 byte order mark from the front.
std::string_view without_bom(std::string_view text);
// Text as an editor may have saved it, as UTF-8 with plain line ends: it may have a byte order mark, and be
// UTF-16 if so.
std::string plain_text(std::string_view saved);
// "1 file", "2 files".
std::string count_of(std::size_t count, std::string_view noun);

// The whole of `text` as a number, or nothing.
template <typename T>
std::optional<T> parse_number(std::string_view text, int base = 10) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

bool is_utf8(std::string_view text);
// `text` with control characters and invalid UTF-8 escaped, so that it cannot steer a terminal or fake a
// line.
std::string printable(std::string_view text);
// `text` in quotes for an error message, cut short if it is long.
std::string in_quotes(std::string_view text);
// A command as one would type it to a shell.
std::string shell_join(const std::vector<std::string>& argv);

std::string base64_encode(std::string_view data);
std::optional<std::string> base64_decode(std::string_view text);
std::string percent_encode(std::string_view text);
std::optional<std::string> percent_decode(std::string_view text);

}  // namespace cubby
