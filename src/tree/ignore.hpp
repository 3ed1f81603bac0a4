// Patterns in the syntax of .gitignore.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cubby::tree {

// `*`, `?` and `[...]` stay within one component of the path; a component `**` spans any number.
bool glob_matches(std::string_view pattern, std::string_view path);
// Whether it could match something beneath that directory.
bool glob_reaches_into(std::string_view pattern, std::string_view directory);

// The rules of any number of ignore files. The last rule that matches decides, so add a directory's file
// after those of its ancestors. Paths are relative, with no `.` or `..`.
class IgnoreRules {
 public:
  // `text` is the contents of an ignore file that lies in the directory `base`.
  void add(std::string_view text, std::string_view base = "", bool any_case = false);

  // Whether `path` itself is ignored, or nothing if no rule matches it. Its ancestors are the caller's
  // concern.
  std::optional<bool> verdict(std::string_view path, bool is_directory) const;
  // Whether a rule that spells out a path could match something beneath `directory`.
  bool reaches_into(std::string_view directory) const;

 private:
  struct Rule {
    std::string base;
    std::string pattern;
    bool negated = false;
    bool directories_only = false;
    bool anchored = false;
    bool any_case = false;
  };
  std::vector<Rule> rules_;
};

}  // namespace cubby::tree
