// An OpenAPI 3.0 or 3.1 document, ready to be served. It never changes, so threads and forks share it.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>
#include <vector>

#include "mock/patterns.hpp"
#include "mock/values.hpp"

namespace cubby::mock {

struct Operation {
  const Json* definition = nullptr;
  std::vector<const Json*> parameters;  // its own, and those of its path
};

struct Path {
  std::string text;                             // such as /customers/{id}
  std::map<std::string, Operation> operations;  // by method, in capitals
  const Path* parent = nullptr;                 // the nearest that is a prefix of it
  const Path* item = nullptr;                   // the one that adds a parameter to it
  bool is_item = false;                         // it ends in a parameter

  bool has(const std::string& method) const { return operations.contains(method); }
  std::vector<std::string_view> segments() const;
};

struct Match {
  const Path* path = nullptr;
  std::vector<std::string> segments;  // decoded, and without the server's prefix
  std::map<std::string, std::string> parameters;
};

class Spec {
 public:
  // Throws unless it is such a document, all of whose references lead somewhere.
  explicit Spec(std::string_view json);

  // Its schemas are JSON Schema's, where `nullable` means nothing and a reference may have siblings.
  bool is_3_1() const { return is_3_1_; }
  const std::map<std::string, Path>& paths() const { return paths_; }
  const Patterns& patterns() const { return patterns_; }

  // Where its `$ref` leads, if it has one.
  const Json* target_of(const Json& node) const;
  // The end of its chain of references.
  const Json& resolve(const Json& node) const;
  // With or without the path of a server's URL in front.
  // Of paths that differ only in a fragment, it takes the first that has the method.
  Match match(std::string_view path, const std::string& method) const;

 private:
  void link_references();
  void read_paths();
  void read_servers(const Json& holder);
  Match match_exactly(std::string_view path, const std::string& method) const;

  Json document_;
  bool is_3_1_ = false;
  std::unordered_map<const Json*, const Json*> targets_;
  std::map<std::string, Path> paths_;
  std::multimap<std::size_t, std::pair<std::vector<std::string_view>, const Path*>> by_length_;
  std::vector<std::string> prefixes_;
  Patterns patterns_;
};

// Visits each object that has a `$ref`. One in an example or an extension may be mere data.
void for_each_reference(Json& document, const std::function<void(Json& holder, bool is_in_example)>& visit);

}  // namespace cubby::mock
