// Patterns in the syntax of .dockerignore. Unlike git's, each starts at the top, and an exception can take
// back part of an ignored directory.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cubby::tree {

class DockerIgnore {
 public:
  explicit DockerIgnore(std::string_view text);

  // Paths are relative, with no `.` or `..`.
  bool ignores(std::string_view path) const;
  // Whether an exception could match something beneath that directory.
  bool may_spare_within(std::string_view directory) const;

 private:
  struct Rule {
    std::string pattern;
    bool is_exception = false;
  };
  std::vector<Rule> rules_;
};

}  // namespace cubby::tree
