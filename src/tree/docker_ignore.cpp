#include "tree/docker_ignore.hpp"

#include <algorithm>
#include <ranges>

#include "base/fs.hpp"
#include "base/text.hpp"
#include "tree/ignore.hpp"

namespace cubby::tree {
namespace {

// `**.log` spans directories too.
std::string with_whole_stars(std::string_view pattern) {
  std::vector<std::string> parts;
  for (const std::string_view part : split(pattern, '/')) {
    const bool spans = part.starts_with("**") && part != "**";
    if (spans) parts.emplace_back("**");
    parts.emplace_back(part.substr(spans ? 1 : 0));
  }
  return join(parts, "/");
}

bool matches_it_or_above(std::string_view pattern, std::string_view path) {
  for (std::size_t end = path.find('/'); end != std::string_view::npos; end = path.find('/', end + 1)) {
    if (glob_matches(pattern, path.substr(0, end))) return true;
  }
  return glob_matches(pattern, path);
}

}  // namespace

DockerIgnore::DockerIgnore(std::string_view text) {
  const std::string plain = plain_text(text);
  for (std::string_view line : split(plain, '\n')) {
    if (line.starts_with('#')) continue;
    line = trim(line);
    const bool is_exception = line.starts_with('!');
    const std::string pattern =
        normal_path("/" + std::string(trim(line.substr(is_exception ? 1 : 0)))).substr(1);
    if (!pattern.empty())
      rules_.push_back({.pattern = with_whole_stars(pattern), .is_exception = is_exception});
  }
}

bool DockerIgnore::ignores(std::string_view path) const {
  for (const Rule& rule : rules_ | std::views::reverse) {
    if (matches_it_or_above(rule.pattern, path)) return !rule.is_exception;
  }
  return false;
}

bool DockerIgnore::may_spare_within(std::string_view directory) const {
  return std::ranges::any_of(rules_, [&](const Rule& rule) {
    return rule.is_exception && glob_reaches_into(rule.pattern, directory);
  });
}

}  // namespace cubby::tree
