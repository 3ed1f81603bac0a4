#include "tree/ignore.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <ranges>

#include "base/fs.hpp"
#include "base/text.hpp"

namespace cubby::tree {
namespace {

bool component_matches(std::string_view pattern, std::string_view name) {
  if (pattern.find_first_of("*?[\\") == std::string_view::npos) return pattern == name;
  return ::fnmatch(std::string(pattern).c_str(), std::string(name).c_str(), 0) == 0;
}

std::string_view without_trailing_spaces(std::string_view line) {
  if (line.ends_with('\r')) line.remove_suffix(1);
  while (line.ends_with(' ') && !line.ends_with("\\ ")) line.remove_suffix(1);
  return line;
}

}  // namespace

bool glob_matches(std::string_view pattern, std::string_view path) {
  std::vector<std::string_view> globs = split(pattern, '/');
  const std::vector<std::string_view> names = split(path, '/');
  // A final `**` matches what is inside a directory, not the directory.
  if (globs.back() == "**") globs.emplace_back("*");

  // Only the latest `**` is ever retried, which keeps the match quadratic at worst.
  std::size_t glob = 0;
  std::size_t name = 0;
  std::optional<std::pair<std::size_t, std::size_t>> retry_from;
  while (name < names.size()) {
    if (glob < globs.size() && globs[glob] == "**") {
      retry_from = {++glob, name};
    } else if (glob < globs.size() && component_matches(globs[glob], names[name])) {
      ++glob;
      ++name;
    } else if (retry_from) {
      glob = retry_from->first;
      name = ++retry_from->second;
    } else {
      return false;
    }
  }
  return glob == globs.size();
}

bool glob_reaches_into(std::string_view pattern, std::string_view directory) {
  const std::vector<std::string_view> names = split(directory, '/');
  const std::vector<std::string_view> globs = split(pattern, '/');
  for (std::size_t i = 0; i < names.size() && i < globs.size(); ++i) {
    if (globs[i] == "**") return true;
    if (!component_matches(globs[i], names[i])) return false;
  }
  return globs.size() > names.size();
}

void IgnoreRules::add(std::string_view text, std::string_view base, bool any_case) {
  const char line_end = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  for (std::string_view line : split(without_bom(text), line_end)) {
    line = without_trailing_spaces(line);
    if (line.starts_with('#')) continue;
    Rule rule{.base = std::string(base), .negated = line.starts_with('!'), .any_case = any_case};
    if (rule.negated) line.remove_prefix(1);
    rule.directories_only = line.ends_with('/');
    if (rule.directories_only) line.remove_suffix(1);
    rule.anchored = line.find('/') != std::string_view::npos;
    if (line.starts_with('/')) line.remove_prefix(1);
    rule.pattern = any_case ? to_lower(line) : line;
    if (!line.empty()) rules_.push_back(std::move(rule));
  }
}

std::optional<bool> IgnoreRules::verdict(std::string_view path, bool is_directory) const {
  const std::string lowered = to_lower(path);
  for (const Rule& rule : rules_ | std::views::reverse) {
    if (rule.directories_only && !is_directory) continue;
    if (!rule.base.empty() && (path == rule.base || !is_within(path, rule.base))) continue;
    const std::string_view spelled = rule.any_case ? lowered : path;
    const std::string_view relative = spelled.substr(rule.base.empty() ? 0 : rule.base.size() + 1);
    const std::string_view name = spelled.substr(spelled.rfind('/') + 1);
    if (rule.anchored ? glob_matches(rule.pattern, relative) : component_matches(rule.pattern, name)) {
      return !rule.negated;
    }
  }
  return std::nullopt;
}

bool IgnoreRules::reaches_into(std::string_view directory) const {
  return std::ranges::any_of(rules_, [&](const Rule& rule) {
    return rule.anchored && glob_reaches_into(join_path(rule.base, rule.pattern), directory);
  });
}

}  // namespace cubby::tree
