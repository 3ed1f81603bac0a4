#include "blueprint/variables.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

// NOLINTBEGIN(misc-no-recursion): kMaxNesting bounds it
namespace cubby::blueprint {
namespace {

constexpr std::size_t kMaxNesting = 8;
constexpr std::size_t kMaxFilled = 1_MiB;
constexpr std::string_view kNameCharacters =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";

// Of the brace that closes the `${` with which `text` begins.
std::size_t closing_place(std::string_view text) {
  std::size_t depth = 0;
  for (std::size_t at = 1; at < text.size(); ++at) {
    if (text[at] == '{' && ++depth > kMaxNesting)
      fail(Errc::invalid_argument, "{} is nested too deeply", in_quotes(text));
    if (text[at] == '}' && --depth == 0) return at;
  }
  fail(Errc::invalid_argument, "{} lacks its closing brace", in_quotes(text));
}

std::string value_of(std::string_view inside, const LookUp& look_up) {
  const std::string name(inside.substr(0, inside.find_first_not_of(kNameCharacters)));
  std::string_view rest = inside.substr(name.size());
  const bool needs_text = rest.starts_with(':');
  if (needs_text) rest.remove_prefix(1);
  if (name.empty() || !(name == inside || rest.starts_with('-') || rest.starts_with('?'))) {
    fail(Errc::invalid_argument,
         "{} is not ${{NAME}} or ${{NAME:-DEFAULT}}; for the shell to see it, begin it with $${{",
         in_quotes(fmt::format("${{{}}}", inside)));
  }
  const std::optional<std::string> value = look_up(name);
  if (value && !(needs_text && value->empty())) return *value;
  if (rest.starts_with('-')) return fill_in(rest.substr(1), look_up);
  if (rest.size() > 1)
    fail(Errc::invalid_argument, "the variable {} is not set: {}", name, printable(rest.substr(1)));
  fail(
      Errc::invalid_argument,
      "the variable {0} is not set; set it, write ${{{0}:-DEFAULT}}, or leave it to the shell with $${{{0}}}",
      name);
}

}  // namespace

std::string fill_in(std::string_view text, const LookUp& look_up) {
  std::string filled;
  while (!text.empty()) {
    std::size_t taken = 1;
    if (text.starts_with("$${")) {
      filled += "${";
      taken = 3;
    } else if (text.starts_with("${")) {
      taken = closing_place(text) + 1;
      filled += value_of(text.substr(2, taken - 3), look_up);
    } else {
      filled += text[0];
    }
    text.remove_prefix(taken);
    if (filled.size() > kMaxFilled)
      fail(Errc::too_large, "filled in, it is over {}", format_size(kMaxFilled));
  }
  return filled;
}

}  // namespace cubby::blueprint
// NOLINTEND(misc-no-recursion)
