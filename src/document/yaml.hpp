// A YAML document as a tree that remembers where each value stood.
//
// An alias shares its anchor's node, and the limits count it as a copy. So whatever walks the tree does
// bounded work, at a bounded depth.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"

namespace cubby::document {

constexpr std::size_t kMaxDepth = 128;

// Both count from 1.
struct Place {
  std::size_t line = 0;
  std::size_t column = 0;
  auto operator<=>(const Place&) const = default;
};

Place place_at(std::string_view text, std::size_t offset);

class SyntaxError : public Error {
 public:
  SyntaxError(Place place, const std::string& message)
      : Error(Errc::invalid_argument, message), place_(place) {}
  Place place() const { return place_; }

 private:
  Place place_;
};

struct Node;
using NodePtr = std::shared_ptr<const Node>;

struct Node {
  enum class Kind : std::uint8_t { scalar, list, mapping };

  Kind kind = Kind::scalar;
  Place place;
  std::string text;
  bool is_plain = false;  // it had no quotes, and so may stand for a number, a boolean or null
  std::vector<NodePtr> items;
  // In their order. Keys are scalars, and may repeat. What a `<<` key merges in comes last.
  std::vector<std::pair<NodePtr, NodePtr>> members;

  bool is_null() const;
};

// Never null: an empty text is a null scalar. `max_weight` bounds the bytes of text, with a few for each
// value.
NodePtr parse_yaml(std::string_view text, std::size_t max_weight);

}  // namespace cubby::document
